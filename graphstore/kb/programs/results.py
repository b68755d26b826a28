"""The result of a program, and its conversion to answers."""

import datetime
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.kb.typed.schema import Kind
from graphstore.kb.typed.text import fold_texts

type Cell = str | int | float | bool | datetime.datetime | None


class Column(NamedTuple):
    kind: Kind
    values: pa.Array
    """An entity's value is its label."""
    domain: int | None = None
    """The domain of `nodes`, or None if the values are computed."""
    nodes: np.ndarray | None = None
    """-1 for a missing value."""


class Result(NamedTuple):
    """Distinct rows, in the order of the ranking and then of the root nodes."""

    columns: tuple[Column, ...]

    @property
    def row_count(self) -> int:
        return len(self.columns[0].values)

    def list_rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.values.to_pylist() for column in self.columns), strict=True))

    def list_answers(self) -> list[str]:
        """Return each row as text, with commas between its cells."""
        return [", ".join(map(format_cell, row)) for row in self.list_rows()]


def format_cell(cell: Cell) -> str:
    """Spell `cell` with no unit, separator or rounding, other than of the floating-point error of a sum."""
    match cell:
        case None:
            return ""
        case bool():
            return "yes" if cell else "no"
        case float():
            return np.format_float_positional(cell + 0.0, 15, fractional=False, trim="-")
        case datetime.datetime():
            return cell.isoformat(" ").removesuffix(" 00:00:00")
    return str(cell)


def normalize_answers(answers: Iterable[str]) -> list[str]:
    """Return the keys under which `answers` are compared: numbers have two decimals, and text is folded."""
    keys = fold_texts(pa.array(answers, pa.string())).to_pylist()
    for index, key in enumerate(keys):
        if key.lstrip("-").replace(".", "", 1).isdecimal() and "." in key and not key.startswith("--"):
            keys[index] = format_cell(round(float(key), 2))
    return keys
