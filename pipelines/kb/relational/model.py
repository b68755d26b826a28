"""The representations of a table, from its cells as text to its resolved schema."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.kb.typed.schema import Kind

LINE = ""
"""The column of a raw table that holds each row's line or row number. Every other column has a name."""
IGNORED = "ignored"
DATE_TYPES = ("date", "date day first", "date month first")
NUMBER_TYPES = ("number", "number with decimal comma")
COLUMN_TYPES = ("text", *NUMBER_TYPES, *DATE_TYPES, "boolean", IGNORED)
MAX_COLUMNS = 2000
MAX_ROWS = 2**31 - 1


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    table: str
    references: tuple[str, ...]
    """The columns of `table`. If empty, they are its key."""


@dataclass(frozen=True)
class TableSchema:
    """What a database declares, a user specifies or the build resolves for a table. None means unspecified."""

    key: tuple[str, ...] | None = None
    """Empty if the table is keyed by row number."""
    label: tuple[str, ...] | None = None
    foreign_keys: tuple[ForeignKey, ...] | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    """One of `COLUMN_TYPES` by column name."""


class Origin(NamedTuple):
    """Consecutive rows of a table that come from one file."""

    file: str
    layout: str
    row_count: int


class RawTable(NamedTuple):
    name: str
    cells: pa.Table
    """`LINE`, then a column of trimmed strings for each column of the source."""
    origins: tuple[Origin, ...]
    declared: TableSchema = TableSchema()


class Column(NamedTuple):
    """A dictionary-encoded column."""

    values: pa.Array
    """The distinct values in ascending order."""
    codes: np.ndarray
    """For each row, its int32 index into `values`, or -1 for null."""

    @property
    def kind(self) -> Kind:
        data_type = self.values.type
        if pa.types.is_large_string(data_type):
            return "text"
        return "boolean" if data_type == pa.bool_() else "date" if pa.types.is_timestamp(data_type) else "number"

    @property
    def is_unique(self) -> bool:
        """Whether each row has a value, and no two rows have the same."""
        return len(self.values) == len(self.codes)

    def count_filled(self) -> int:
        return int(np.count_nonzero(self.codes >= 0))


class Table(NamedTuple):
    """A table of typed columns."""

    name: str
    columns: Mapping[str, Column]
    """Without the ignored columns."""
    unparsed: Mapping[str, Column]
    """For a typed column, the text of the cells that are not of its type, if there are any."""
    types: Mapping[str, str]
    lines: np.ndarray
    origins: tuple[Origin, ...]
    declared: TableSchema
    name_columns: tuple[str, ...] = ()
    """The columns whose names and values suggest that they name the rows."""

    @property
    def row_count(self) -> int:
        return len(self.lines)


def locate_rows(origins: tuple[Origin, ...], rows: np.ndarray) -> list[Origin]:
    """Return the origin of each of `rows`."""
    ends = np.cumsum([origin.row_count for origin in origins])
    return [origins[index] for index in ends.searchsorted(rows, "right").tolist()]


def describe_row(table: RawTable | Table, row: int) -> str:
    """Return the file and line of the row at index `row`, for a message."""
    file, layout, _ = locate_rows(table.origins, np.array([row]))[0]
    line = table.cells[LINE][row].as_py() if isinstance(table, RawTable) else table.lines[row]
    if layout in ("sqlite", "workbook"):
        return f"{file}, {'table' if layout == 'sqlite' else 'sheet'} {table.name!r}, row {line}"
    return f"{file}, {'row' if layout == 'parquet' else 'line'} {line}"


def require_names(description: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise `InputError` unless all `names`, which `--schema` gives as a `description`, are `known`."""
    if (name := next((name for name in names if name not in known), None)) is not None:
        choices = difflib.get_close_matches(name, known, 1) or list(known)[:20]
        raise InputError(f"--schema names {name!r}, which is no {description}; choose from {', '.join(choices)}")
