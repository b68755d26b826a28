"""Reads Spider's questions with their databases."""

import gzip
import json
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphstore.kb.programs.results import Cell, format_cell, normalize_answers
from pipelines.kb.relational.in_memory import RelationalDatabase, load_database

type RowSet = frozenset[tuple[str, ...]]


class SpiderQuestion(NamedTuple):
    question: str
    sql: str
    rows: list[list[Cell]]


def create_row_set(rows: Iterable[Sequence[Cell]]) -> RowSet:
    """Return `rows` without their order, the order of their cells, or rows of nulls."""
    texts = ([format_cell(cell).removesuffix(" 00:00:00") for cell in row] for row in rows)
    return frozenset(tuple(sorted(normalize_answers(row))) for row in texts if any(row))


def read_spider(directory: Path, split: str) -> Iterator[tuple[str, RelationalDatabase, list[SpiderQuestion]]]:
    """Yield the name, the typed KB and the questions of each database of `split` in `directory`."""
    questions = defaultdict(list)
    with gzip.open(directory / f"{split}.jsonl.gz", "rt", encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            questions[record["db"]].append(SpiderQuestion(record["question"], record["sql"], record["rows"]))
    with tempfile.TemporaryDirectory() as scratch_directory, tarfile.open(directory / "databases.tar.gz") as archive:
        archive.extractall(scratch_directory, filter="data")
        for name in sorted(questions):
            yield name, load_database(Path(scratch_directory, f"{name}.sqlite")), questions[name]
