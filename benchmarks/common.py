"""Shared by the benchmarks: data paths, timing, and Markdown tables."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil

REPOSITORY = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("HOPGRAPH_DATA", REPOSITORY.parent / "shared" / "data"))
WORK = Path(os.environ.get("HOPGRAPH_BENCH_WORK", REPOSITORY / "benchmarks" / "work"))
COMMAND = str(Path(sys.executable).with_name("hopgraph"))


class MissingResource(SystemExit):
    """A data file or model is unavailable. A script exits with this message, and the speed benchmark skips the row."""


def get_data_path(path: str) -> Path:
    if not (DATA / path).exists():
        raise MissingResource(f"{path} is not in $HOPGRAPH_DATA; see docs/benchmarks.md")
    return DATA / path


def run_json_command(*arguments: object) -> tuple[dict[str, Any], float]:
    """Run hopgraph with `arguments`, and return its JSON output and its wall time in seconds."""
    start_time = time.perf_counter()
    output = subprocess.run([COMMAND, *map(str, arguments), "--json"], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output), time.perf_counter() - start_time


def sum_resident_bytes(processes: Iterable[psutil.Process]) -> int:
    """Return the total resident memory of `processes`. Shared pages count in each process."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def list_descendants(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def build_metaqa(hops: int) -> Path:
    questions = get_data_path(f"metaqa/{hops}-hop")
    files = [
        "--kb",
        get_data_path("metaqa/kb.txt"),
        "--train",
        questions / "qa_dev.txt",
        "--test",
        questions / "qa_test.txt",
    ]
    run_json_command("build", "kb", *files, "--hops", hops, "--out", WORK / f"metaqa{hops}", "--overwrite")
    return WORK / f"metaqa{hops}"


def build_drop() -> tuple[Path, float]:
    """Return the data set, which later benchmarks reuse, and the duration of its build in seconds."""
    files = [
        "--train",
        get_data_path("drop/drop_train_subset.json.gz"),
        "--test",
        get_data_path("drop/drop_dev_subset.json.gz"),
    ]
    return WORK / "drop", run_json_command("build", "numeric", *files, "--out", WORK / "drop", "--overwrite")[1]


def build_hotpot() -> tuple[Path, float]:
    train, test = (
        get_data_path(f"hotpotqa/hotpot_{name}.subset.json.gz") for name in ("train_v1.1", "dev_distractor_v1")
    )
    arguments = ["--train", train, "--test", test, "--out", WORK / "hotpot", "--overwrite"]
    return WORK / "hotpot", run_json_command("build", "multihop", *arguments)[1]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
