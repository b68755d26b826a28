"""Builds of each kind at any size, for the benchmarks of bytes and faults. Files are in line formats."""

import contextlib
import gzip
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks import generated
from benchmarks.common import COMMAND, WORK, get_data_path
from tests.builds import format_flags
from tests.helpers import format_json_lines, write_file

DIRECTORY = WORK / "builds"
Build = tuple[str, dict[str, Any]]


def create_kb_build(questions: int) -> Build:
    lines = get_data_path("metaqa/3-hop/qa_dev.txt").read_text().splitlines(keepends=True)
    file = write_file(DIRECTORY / f"kb-{questions}.txt", "".join(itertools.islice(itertools.cycle(lines), questions)))
    return "kb", {"kb": get_data_path("metaqa/kb.txt"), "train": file, "hops": 3}


def create_numeric_build(questions: int, ner: str = "rules", **options: Any) -> Build:
    """Beyond DROP's own number, questions come again with a passage that differs by one sentence."""
    passages = json.loads(gzip.decompress(get_data_path("drop/drop_train_subset.json.gz").read_bytes())).values()
    records = (
        {
            "passage": passage["passage"] + " More." * copy,
            "question": pair["question"] + "?" * copy,
            "answers": [pair["answer"]["number"] or pair["answer"]["spans"] or "none"],
        }
        for copy in itertools.count()
        for passage in passages
        for pair in passage["qa_pairs"]
    )
    file = write_file(DIRECTORY / f"numeric-{questions}.jsonl", format_json_lines(itertools.islice(records, questions)))
    return "numeric", {"train": file, "ner": ner, **options}


def create_multihop_build(questions: int) -> Build:
    examples = json.loads(gzip.decompress(get_data_path("hotpotqa/hotpot_train_v1.1.subset.json.gz").read_bytes()))
    records = (record | {"_id": str(number)} for number, record in zip(range(questions), itertools.cycle(examples)))
    return "multihop", {"train": write_file(DIRECTORY / f"multihop-{questions}.jsonl", format_json_lines(records))}


def create_corpus_build(paragraphs: int) -> Build:
    pages = list(generated.paragraphs(paragraphs))
    records = [{"question": record["text"][0]} for record in pages[::16]]
    return "multihop", {
        "corpus": write_file(DIRECTORY / f"corpus-{paragraphs}.jsonl", format_json_lines(pages)),
        "lexical_only": True,
        "train": write_file(DIRECTORY / f"corpus-questions-{paragraphs}.jsonl", format_json_lines(records)),
    }


def clear_directory(name: str) -> Path:
    shutil.rmtree(DIRECTORY / name, ignore_errors=True)
    return DIRECTORY / name


@contextlib.contextmanager
def start_build(build: Build, out: object, *arguments: object, hash_seed: int = 0) -> Iterator[psutil.Popen]:
    task, keywords = build
    command = [COMMAND, "build", task, *format_flags(keywords), "--out", str(out), *map(str, arguments)]
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "OMP_NUM_THREADS": "1"}
    with psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def run_build(build: Build, out: object, *arguments: object, hash_seed: int = 0) -> None:
    with start_build(build, out, *arguments, hash_seed=hash_seed) as process:
        errors = process.communicate()[1]
    if process.returncode:
        sys.exit(errors)


def kill_random_process(command: psutil.Popen, rng: random.Random) -> tuple[str, list[psutil.Process]]:
    """Kill the command, its launcher or a worker. Return its role, and all processes of the build."""
    processes = [command]
    with contextlib.suppress(psutil.NoSuchProcess):
        processes += command.children(recursive=True)
    index = rng.randrange(len(processes))
    with contextlib.suppress(psutil.NoSuchProcess):
        processes[index].send_signal(signal.SIGKILL)
    return ("command", "launcher", "worker")[min(index, 2)], processes
