"""The time of a build with `--reuse` against a fresh one: `python -m benchmarks.build_reuse [SCALE [BUILD...]]`.

The last 1% of the questions are missing from the reused data set. Exits with 1 if the two builds differ in any byte.
"""

import shutil
import sys
import time

from benchmarks import build_inputs as inputs
from benchmarks.common import print_table
from tests.builds import read_stored_files
from tests.helpers import write_file

BUILDS = {
    "kb": lambda scale: inputs.create_kb_build(int(50_000 * scale)),
    "corpus": lambda scale: inputs.create_corpus_build(int(200_000 * scale)),
}


def time_build(build: inputs.Build, name: str, *arguments: object) -> float:
    start_time = time.perf_counter()
    inputs.run_build(build, inputs.clear_directory(name), *arguments)
    return time.perf_counter() - start_time


def compare_builds(name: str, scale: float) -> list[str]:
    task, keywords = build = BUILDS[name](scale)
    lines = keywords["train"].read_text().splitlines(keepends=True)
    earlier = write_file(inputs.DIRECTORY / "earlier" / keywords["train"].name, "".join(lines[: -len(lines) // 100]))
    time_build((task, keywords | {"train": earlier}), "source")
    fresh_seconds = time_build(build, "fresh")
    reuse_seconds = time_build(build, "reused", "--reuse", inputs.DIRECTORY / "source")
    if read_stored_files(inputs.DIRECTORY / "fresh") != read_stored_files(inputs.DIRECTORY / "reused"):
        sys.exit(f"{name}: the build with --reuse differs from the fresh one")
    return [name, f"{fresh_seconds:.1f}", f"{reuse_seconds:.1f}", f"{fresh_seconds / reuse_seconds:.1f}"]


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    rows = (compare_builds(name, scale) for name in sys.argv[2:] or BUILDS)
    print_table(["build", "fresh, s", "`--reuse`, s", "speedup"], rows)
    shutil.rmtree(inputs.DIRECTORY)
