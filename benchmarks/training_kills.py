"""`kill -9` at random moments of a training on two Ray workers. It must end with the weights of an uninterrupted one.

python -m benchmarks.training_kills [KILLS] [SEED]
"""

import contextlib
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import safetensors.numpy

from benchmarks.common import COMMAND, WORK, print_table, run_json_command
from hopgraph.demo.samples.kb import write_sample

DIRECTORY = WORK / "training-kills"
COMMAND_PATTERNS = {
    "worker": "RayTrainWorker",
    "launcher": "isolation import serve",
    "command": COMMAND,
    "raylet": "raylet/raylet",
}
TIMEOUT_SECONDS = 300

_seen: set[psutil.Process] = set()


def iterate_descendants() -> Iterator[psutil.Process]:
    """Yield the running processes that were ever descendants of this one, which includes orphans."""
    _seen.update(psutil.Process().children(recursive=True))
    for process in list(_seen):
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def find_process(role: str) -> psutil.Process | None:
    for process in iterate_descendants():
        with contextlib.suppress(psutil.Error):
            if COMMAND_PATTERNS[role] in " ".join(process.cmdline()[:4]):
                return process
    return None


def wait_until(description: str, condition: Callable[[], object], seconds: float = TIMEOUT_SECONDS) -> float:
    start_time = time.monotonic()
    while not condition():
        remaining_processes = list(iterate_descendants())
        if time.monotonic() - start_time > seconds:
            names = [" ".join(process.cmdline())[:150] for process in remaining_processes]
            for process in remaining_processes:
                process.kill()
            sys.exit(f"FAILED: {description} did not happen in {seconds} s. Running: {names}")
        time.sleep(0.1)
    return time.monotonic() - start_time


def list_training_arguments(run: Path, kills: int) -> list[str]:
    options = ["--workers=2", f"--epochs={8 + 4 * kills}", "--checkpoint-minutes=0.002"]
    return ["train", str(DIRECTORY / "data"), "--out", str(run), *options]


def kill_once(arguments: list[str], role: str, early: bool, rng: random.Random) -> list[object]:
    last = DIRECTORY / "killed" / "last.safetensors"
    process = subprocess.Popen([COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def wait_for_checkpoint() -> float:
        wait_until("a checkpoint", lambda: last.exists() or process.poll() is not None)
        before = last.stat().st_mtime_ns
        return wait_until("a checkpoint", lambda: last.stat().st_mtime_ns != before or process.poll() is not None)

    wait_until(f"the start of the {role}", lambda: find_process(role) or process.poll() is not None)
    if not early:
        wait_for_checkpoint()
    kill_time = time.monotonic() + rng.uniform(0, 3 if early else 0.5)
    wait_until("the moment", lambda: time.monotonic() > kill_time)
    if process.poll() is not None or not (target := find_process(role)):
        sys.exit(f"FAILED: the command ended before its kill: {process.communicate()[1]}")
    target.kill()
    outcome = "killed"
    if role == "worker":
        wait_until("the end of the workers", lambda: not find_process("worker"))
        seconds = wait_for_checkpoint()
        if process.poll() is not None:
            sys.exit(f"FAILED: the worker was not replaced: {process.communicate()[1]}")
        outcome = f"training again after {seconds:.0f} s; then the command was killed"
        process.kill()
    seconds = wait_until("the end of every process", lambda: not list(iterate_descendants()), 120)
    errors = process.communicate()[1]
    if "Traceback" in errors:
        sys.exit(f"FAILED: {errors}")
    outcome = errors.splitlines()[-1][:90] if process.returncode > 0 else outcome
    return [role, "start-up" if early else "training", outcome, f"{seconds:.1f} s"]


def main(kills: int = 20, seed: int = 0) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    sample, rng = write_sample(DIRECTORY), random.Random(seed)
    run_json_command("build", "kb", "--kb", sample["kb"], "--train", sample["train"], "--out", DIRECTORY / "data")
    arguments, roles = list_training_arguments(DIRECTORY / "killed", kills), list(COMMAND_PATTERNS)
    rows = (kill_once(arguments, roles[(seed + n) % len(roles)], n % 3 == 2, rng) for n in range(kills))
    print_table(["killed", "during", "outcome", "no process left after"], rows)
    weights = []
    for run in (DIRECTORY / "killed", DIRECTORY / "uninterrupted"):
        run_json_command(*list_training_arguments(run, kills))
        weights.append(
            {name: array.tobytes() for name, array in safetensors.numpy.load_file(run / "last.safetensors").items()}
        )
    if weights[0] != weights[1]:
        sys.exit("FAILED: the weights differ from those of an uninterrupted run")
    print(f"\nAfter {kills} kills, the weights and the optimiser's state are those of an uninterrupted run.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
