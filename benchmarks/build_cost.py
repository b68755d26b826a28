"""The time, memory and disk space of one `build` command."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import COMMAND, list_descendants

COST_HEADER = ("time", "anonymous memory", "staged", "data set")
_SAMPLING_INTERVAL_SECONDS, _DISK_SAMPLING_INTERVAL_SECONDS = 0.2, 5


class BuildCost(NamedTuple):
    seconds: float
    peak_anonymous_bytes: int
    """Summed over all processes. It excludes the page cache, and so memory-mapped files."""
    staged_bytes: int
    """The peak size of the output directory, less its final size."""
    dataset_bytes: int

    def format_cells(self) -> list[str]:
        return [f"{self.seconds:.1f} s", *(f"{size / 1e9:.2f} GB" for size in self[1:])]


def _read_anonymous_bytes(process: psutil.Process) -> int:
    with contextlib.suppress(OSError):
        if match := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0


def _sum_file_sizes(directory: Path) -> int:
    total = 0
    for parent, _, names in directory.walk():
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += (parent / name).stat().st_size
    return total


def measure_build(output_directory: Path, *arguments: object) -> BuildCost:
    """Run `hopgraph build` with `arguments` into an empty `output_directory`, with an empty cache beside it."""
    for directory in (output_directory, cache_directory := output_directory.with_name("cache")):
        shutil.rmtree(directory, ignore_errors=True)
    command = list(map(str, [COMMAND, "build", *arguments, "--out", output_directory]))
    environment = os.environ | {"HOPGRAPH_CACHE": str(cache_directory)}
    peak_memory = peak_size = 0
    start_time = next_disk_sample = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            peak_memory = max(peak_memory, sum(map(_read_anonymous_bytes, [process, *list_descendants(process)])))
            if time.perf_counter() >= next_disk_sample:
                peak_size = max(peak_size, _sum_file_sizes(output_directory))
                next_disk_sample += _DISK_SAMPLING_INTERVAL_SECONDS
            time.sleep(_SAMPLING_INTERVAL_SECONDS)
    if process.returncode:
        sys.exit(process.returncode)
    seconds, dataset_bytes = time.perf_counter() - start_time, _sum_file_sizes(output_directory)
    return BuildCost(seconds, peak_memory, max(peak_size - dataset_bytes, 0), dataset_bytes)
