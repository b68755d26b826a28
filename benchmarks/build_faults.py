"""Builds under `kill -9`, in a race for one S3 directory, and on a full disk.

Usage: `python -m benchmarks.build_faults [KILLS]`.

A violated guarantee ends the script with an assertion. The full disk is a small tmpfs, and needs `unshare -rm`.
"""

import collections
import random
import shutil
import subprocess
import sys
import time

import hopgraph
from benchmarks import build_inputs as inputs
from benchmarks.common import COMMAND, print_table
from tests.builds import format_flags, read_stored_files
from tests.helpers import is_running, wait_until, write_file
from tests.servers import object_store

WORKERS = ("--workers", 2)


def build_reference(build: inputs.Build) -> tuple[dict[str, bytes], float]:
    out, start_time = inputs.clear_directory("out"), time.perf_counter()
    inputs.run_build(build, out, *WORKERS)
    return read_stored_files(out), time.perf_counter() - start_time


def check_whole_or_absent(out: object) -> None:
    try:
        assert hopgraph.verify(out) == []
    except hopgraph.InputError as error:
        assert "unfinished" in str(error) or "not a data set" in str(error), error


def check_kills(name: str, build: inputs.Build, count: int, rng: random.Random) -> list[str]:
    (expected, seconds), victims = build_reference(build), collections.Counter()
    while victims.total() < count:
        with inputs.start_build(build, out := inputs.clear_directory("out"), *WORKERS) as command:
            time.sleep(rng.uniform(0.1, 1) * seconds)
            victim, processes = inputs.kill_random_process(command, rng)
            errors = command.communicate(timeout=60)[1]
        assert "Traceback" not in errors, errors
        wait_until(lambda processes=processes: not any(map(is_running, processes)), 30)
        check_whole_or_absent(out)
        if command.returncode:  # Otherwise the build was quicker than the kill.
            victims[victim] += 1
            inputs.run_build(build, out, *WORKERS)
            assert read_stored_files(out) == expected
    summary = ", ".join(f"{victim} {times}" for victim, times in sorted(victims.items()))
    return [
        f"`kill -9` in `{name}`",
        f"{count} ({summary})",
        "no hang, no process left, the rerun's bytes are the same",
    ]


def check_killed_rebuilds(count: int, rng: random.Random) -> list[str]:
    task, keywords = inputs.create_kb_build(5000)
    builds = [(task, keywords | {"hops": hops}) for hops in (2, 3)]
    (old_files, _), (new_files, seconds) = map(build_reference, builds)
    outcomes: collections.Counter[str] = collections.Counter()
    for _ in range(count):
        out = inputs.clear_directory("out")
        for path, content in old_files.items():
            write_file(out / path, content)
        with inputs.start_build(builds[1], out, "--overwrite", *WORKERS) as command:
            time.sleep(rng.uniform(0.1, 1) * seconds)
            _, processes = inputs.kill_random_process(command, rng)
            command.communicate(timeout=60)
        wait_until(lambda processes=processes: not any(map(is_running, processes)), 30)
        check_whole_or_absent(out)
        files = {path: content for path, content in read_stored_files(out).items() if not path.startswith(".")}
        outcomes["old data set" if files == old_files else "new data set" if files == new_files else "in commit"] += 1
        inputs.run_build(builds[1], out, "--overwrite", *WORKERS)
        assert read_stored_files(out) == new_files
    return ["`kill -9` in `--overwrite`", str(count), ", ".join(f"{n} {what}" for what, n in outcomes.items())]


def check_races(count: int, rng: random.Random) -> list[str]:
    task, keywords = inputs.create_kb_build(5000)
    builds = [(task, keywords | {"hops": hops}) for hops in (2, 3)]
    (first, seconds), (second, _) = map(build_reference, builds)
    outcomes: collections.Counter[str] = collections.Counter()
    with object_store("s3") as store:
        for _ in range(count):
            out = store.create_directory_uri()
            with inputs.start_build(builds[0], out, "--overwrite", "--workers", 1) as one:
                time.sleep(rng.random() * seconds / 2)
                with inputs.start_build(builds[1], out, "--overwrite", "--workers", 1) as other:
                    errors = [command.communicate(timeout=300)[1] for command in (one, other)]
            assert not any("Traceback" in text for text in errors), errors
            files = {path: content for path, content in read_stored_files(out).items() if not path.startswith(".")}
            assert "manifest.json" not in files or files in (first, second)
            outcomes["one whole data set" if "manifest.json" in files else "no data set"] += 1
            outcomes["told that the directory was taken over"] += any("took over" in text for text in errors)
    return ["two builds into one S3 directory", str(count), ", ".join(f"{n} {what}" for what, n in outcomes.items())]


def check_full_disks() -> list[str]:
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        return ["a full disk", "0", "not run: `unshare -rm` is not allowed here"]
    (task, keywords), disk, sizes = inputs.create_kb_build(5000), inputs.clear_directory("disk"), ("1m", "6m", "12m")
    disk.mkdir()
    # The temporary directory is on the full disk too. The second attempt has enough space.
    script = """d=$1; size=$2; shift 2; mount -t tmpfs -o size=$size none "$d" && export TMPDIR=$d || exit 3
        "$@" && exit 4; test -e "$d/out/manifest.json" && exit 5
        mount -o remount,size=1g "$d" && "$@" && "$1" verify "$d/out"
    """
    for size in sizes:
        command = [COMMAND, "build", task, *format_flags(keywords), "--out", disk / "out"]
        result = subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", disk, size, *command], capture_output=True)
        errors = result.stderr.decode()
        assert not result.returncode and "No space left on device" in errors and "Traceback" not in errors, result
    return ["a full disk", str(len(sizes)), "one line of error, no manifest, and the rerun finishes"]


def list_rows(count: int):
    rng = random.Random(0)
    builds = {
        "kb": inputs.create_kb_build(12_000),
        "numeric": inputs.create_numeric_build(4200),
        "multihop --corpus": inputs.create_corpus_build(9000),
    }
    for number, (name, build) in enumerate(builds.items()):
        yield check_kills(name, build, len(range(number, count, len(builds))), rng)
    yield check_killed_rebuilds(max(count // 5, 1), rng)
    yield check_races(max(count // 5, 1), rng)
    yield check_full_disks()


if __name__ == "__main__":
    print_table(["fault", "times", "outcome"], list_rows(int(sys.argv[1]) if sys.argv[1:] else 20))
    shutil.rmtree(inputs.DIRECTORY)
