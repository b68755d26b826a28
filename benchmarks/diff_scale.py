"""The time and memory of `diff` between builds of a generated power-law KB.

`python -m benchmarks.diff_scale [TRIPLES]`; the default is 20 million. The builds take much longer than the diffs.
"""

import contextlib
import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import hopgraph
from benchmarks.common import COMMAND, WORK, print_table
from benchmarks.generated import Triples, power_law_triples, write_questions, write_triples

DIRECTORY = WORK / "diff-scale"
TRIPLES_PER_QUESTION = 200


def build_dataset(name: str, triples: Triples, questions: Path) -> Path:
    kb = write_triples(DIRECTORY / "kb.tsv", triples)
    hopgraph.build("kb", kb=kb, train=questions, hops=2, max_fanout=25, out=DIRECTORY / name, overwrite=True)
    return DIRECTORY / name


def edit_triples(triples: Triples, edit_count: int) -> Triples:
    """Give `edit_count` triples a new entity as their tail, which shifts the row indices of the other entities."""
    heads, relations, tails = triples
    tails = tails.copy()
    tails[np.random.default_rng(0).choice(len(tails), edit_count, replace=False)] = -1 - np.arange(edit_count)
    return heads, relations, tails


def measure_diff(before: Path, after: Path) -> list[str]:
    """Return the changed fact and question counts, the time, and the peak memory without and with mapped files."""
    private_bytes, resident_bytes, start_time = 0, 0, time.perf_counter()
    with (
        (DIRECTORY / "diff.json").open("w") as output,
        psutil.Popen([COMMAND, "diff", before, after, "--json"], stdout=output) as process,
    ):
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                private_bytes = max(private_bytes, memory.rss - memory.shared)
                resident_bytes = max(resident_bytes, memory.rss)
            time.sleep(0.02)
    seconds, result = time.perf_counter() - start_time, json.loads((DIRECTORY / "diff.json").read_text())
    counts = result["sources"]["facts"]["changed"], len(result["splits"]["train"]["changed"])
    sizes = (f"{size / 1e9:.2f} GB" for size in (private_bytes, resident_bytes))
    return [*(f"{count:,}" for count in counts), f"{seconds:.1f} s", *sizes]


def main(triple_count: int = 20_000_000) -> None:
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    triples = power_law_triples(triple_count)
    questions = write_questions(DIRECTORY / "questions.txt", triples, triple_count // TRIPLES_PER_QUESTION)
    before = build_dataset("before", triples, questions)
    rows = (
        [f"{triple_count:,}", *measure_diff(before, after)]
        for edit_count in (0, 1, triple_count // 100)
        for after in [build_dataset("after", edit_triples(triples, edit_count), questions) if edit_count else before]
    )
    print_table(["triples", "changed facts", "changed questions", "`diff`", "memory", "with mapped files"], rows)
    shutil.rmtree(DIRECTORY)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
