"""Converting a raw table to typed columns, one column at a time."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.errors import InputError, format_excerpt
from pipelines.kb.relational.columns import AMBIGUOUS_NULLS, NULLS, TypedColumn, type_column
from pipelines.kb.relational.model import (
    COLUMN_TYPES,
    DATE_TYPES,
    IGNORED,
    LINE,
    Column,
    RawTable,
    Table,
    TableSchema,
    describe_row,
    require_names,
)
from pipelines.kb.relational.numbers import parse_numbers
from pipelines.kb.relational.subtotals import are_close, find_subtotals
from pipelines.readers.cells import SEPARATORS

_TOTAL_LABEL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|average|mean)\b.{0,20}", re.IGNORECASE)
_MAX_FOOTER_ROWS = 5
_SHEET_LAYOUTS = ("workbook", *SEPARATORS)
_GENERATED_NAME = re.compile(r"column \d+|Unnamed: \d+|__index_level_0__")


def _is_aggregate(name: str, cells: pa.ChunkedArray, may_be_mean: bool) -> bool:
    """Whether the last of `cells` is the sum or the mean of the others, to its precision."""
    column = type_column(name, cells).column
    if column.kind != "number" or column.codes[-1] < 0:
        return False
    numbers, [last] = np.split(column.values.to_numpy()[column.codes[column.codes >= 0]].astype(float), [-1])
    aggregates = [numbers.sum(), numbers.mean()][: 1 + may_be_mean] if len(numbers) > 1 and last else []
    return bool(are_close(np.array(aggregates), last).any())


def _is_footer(cells: pa.Table) -> bool:
    """Whether the last row of `cells` is a total, or a remark below an empty row."""
    names, lines = cells.column_names[1:], cells[LINE][-2:].to_pylist()
    row = {name: cell for name in names if (cell := cells[name][-1].as_py())}
    texts = pa.array(row.values(), pa.large_string())
    is_number = np.asarray(pc.or_(parse_numbers(texts).is_valid(), parse_numbers(texts, True).is_valid()))
    words = texts.filter(~is_number).to_pylist()
    if len(row) == 1 and words and len(names) > 2 and lines[1] > lines[0] + 1 and " " in words[0]:
        return True
    if words and not (len(words) == 1 and _TOTAL_LABEL.fullmatch(words[0])):
        return False
    if not words and (names[0] in row or cells[names[0]][-2].as_py() in (None, "")):
        return False
    if words and words[0].lower().rstrip("s:") in ("total", "grand total") and len(row) < len(names) - 1:
        return True
    return any(_is_aggregate(name, cells[name], bool(words)) for name, flag in zip(row, is_number, strict=True) if flag)


def _remove_footer(table: RawTable, notes: list[str]) -> RawTable:
    """Remove the totals and remarks below a sheet or a text file."""
    if table.origins[-1].layout not in _SHEET_LAYOUTS:
        return table
    row_count = len(table.cells)
    for index in range(max(row_count - _MAX_FOOTER_ROWS, 2), row_count):
        cells = table.cells[: index + 1]
        if _is_footer(cells) and all(_is_short_or_total(table.cells, row) for row in range(index + 1, row_count)):
            notes += [
                f"{describe_row(table, row)}: a total or a remark below the table is no entity"
                for row in range(index, row_count)
            ]
            return table._replace(cells=table.cells[:index])
    return table


def _remove_subtotals(table: RawTable, notes: list[str]) -> RawTable:
    """Remove the rows that add up other rows from each sheet or text file of `table`."""
    is_total, origins, start = np.zeros(len(table.cells), bool), [], 0
    for origin in table.origins:
        cells = table.cells.slice(start, origin.row_count).drop_columns([LINE])
        rows = start + (find_subtotals(cells) if origin.layout in _SHEET_LAYOUTS else np.arange(0))
        if len(rows):
            others = f", nor are {len(rows) - 1:,} later ones" * (len(rows) > 1)
            notes.append(f"{describe_row(table, int(rows[0]))}: a total of the rows above it is no entity{others}")
        is_total[rows] = True
        origins.append(origin._replace(row_count=origin.row_count - len(rows)))
        start += origin.row_count
    return table._replace(cells=table.cells.filter(~is_total), origins=tuple(origins)) if is_total.any() else table


def _remove_units(table: RawTable, notes: list[str]) -> RawTable:
    """Remove a first row that has no digit, starts with an empty cell, and has text only above numbers."""
    if table.origins[0].layout not in _SHEET_LAYOUTS or table.origins[0].row_count < 2:
        return table
    first, second = ([column[row].as_py() or "" for column in table.cells.columns[1:]] for row in (0, 1))
    units = [(cell, below) for cell, below in zip(first, second, strict=True) if cell not in (*NULLS, *AMBIGUOUS_NULLS)]
    if (
        first[0]
        or not second[0]
        or not units
        or any(re.search(r"\d", cell) or not re.search(r"\d", below) for cell, below in units)
    ):
        return table
    notes.append(f"{describe_row(table, 0)}: the units below the header are no entity")
    origin = table.origins[0]._replace(row_count=table.origins[0].row_count - 1)
    return table._replace(cells=table.cells[1:], origins=(origin, *table.origins[1:]))


def _is_short_or_total(cells: pa.Table, row: int) -> bool:
    filled = [cell for column in cells.columns[1:] if (cell := column[row].as_py())]
    return len(filled) == 1 or any(map(_TOTAL_LABEL.fullmatch, filled[:1]))


def _resolve_ambiguity(
    table: RawTable, name: str, typed: TypedColumn, proven_types: set[str], default_date_type: str | None
) -> str | None:
    """Return the type that the other columns prove for the ambiguous column `name`, or None for the default one."""
    assert typed.ambiguous_cell
    (row, cell), is_date = typed.ambiguous_cell, typed.type in DATE_TYPES
    if not is_date and "," not in cell and table.origins[0].layout not in SEPARATORS:
        return None  # The readers of typed cells write a decimal point.
    if len(candidates := {typed.type, typed.other_type} & proven_types) == 1:
        return candidates.pop()
    if is_date and default_date_type:
        return default_date_type
    if not is_date and not candidates and table.origins[0].layout != "semicolon":
        return None
    ambiguity = "the day or the month comes first" if is_date else "the decimal mark is a point or a comma"
    raise InputError(
        f"{describe_row(table, row)}: nothing in the column {name!r} shows whether {ambiguity} in {cell!r}; pass "
        f"--schema a file with the line {table.name!r}: {{columns: {{{name!r}: {typed.type}}}}}, or with "
        f"{typed.other_type}"
    )


def _proves_type(typed: TypedColumn) -> bool:
    """Whether the column decides the date order or decimal mark for the other columns of its table."""
    return not typed.other_type and (typed.type != "number" or typed.column.values.type == pa.float64())


def _is_padding(name: str, column: Column) -> bool:
    """Whether the column has no `name` of its own, and is empty or numbers the rows, as pandas' index does."""
    is_index = column.is_unique and column.values.type == pa.int64() and column.values[:1].to_pylist() in ([0], [1])
    return bool(_GENERATED_NAME.fullmatch(name)) and (is_index or not len(column.values))


def get_column_key(position: int, column_type: str) -> str:
    return f"{position:04d}-{COLUMN_TYPES.index(column_type)}"


def type_table(
    table: RawTable,
    specified: TableSchema,
    notes: list[str],
    store_column: Callable[[str, Column], Column] = lambda key, column: column,
    default_date_type: str | None = None,
) -> Table:
    """Return `table` with typed columns.

    Args:
        table: The cells as text.
        specified: The user's schema of the table, whose types replace inference.
        notes: Receives a line for each decision that the user should check.
        store_column: Called with a unique key and each finished column, to move it out of memory.
        default_date_type: The type of a column whose date order is ambiguous. If None, such a column is refused.
    """
    table = _remove_footer(_remove_subtotals(_remove_units(table, notes), notes), notes)
    results: dict[str, TypedColumn] = {}

    def convert_column(name: str, column_type: str | None) -> None:
        typed = type_column(name, table.cells[name], column_type)
        key = get_column_key(names.index(name), typed.type)
        if column_type and typed.unparsed and typed.unparsed.count_filled() > typed.column.count_filled():
            row = int(np.argmax(typed.unparsed.codes >= 0))
            raise InputError(
                f"{describe_row(table, row)}: --schema gives the column {name!r} the type {column_type!r}, and most "
                f"cells do not have it, such as {format_excerpt(table.cells[name][row].as_py(), 40)}"
            )
        unparsed = typed.unparsed and store_column(f"{key}-unparsed", typed.unparsed)
        results[name] = typed._replace(column=store_column(key, typed.column), unparsed=unparsed)

    names = table.cells.column_names[1:]
    require_names(f"column of {table.name!r}", specified.types, names)
    for name in names:
        if specified.types.get(name) != IGNORED:
            convert_column(name, specified.types.get(name))
        if name not in specified.types and _is_padding(name, results[name].column):
            del results[name]
    proven_types = {typed.type for typed in results.values() if _proves_type(typed)}
    for name, typed in results.items():
        if typed.ambiguous_cell:
            column_type = _resolve_ambiguity(table, name, typed, proven_types, default_date_type)
            if column_type == typed.other_type:
                convert_column(name, column_type)
            elif not column_type and "," in (cell := typed.ambiguous_cell[1]):
                notes.append(f"{table.name}.{name}: the comma in {cell!r} is read as a thousands separator")
        if typed.note:
            notes.append(f"{table.name}.{name}: {typed.note}")
        if typed.unparsed:
            row = int(np.argmax(typed.unparsed.codes >= 0))
            notes.append(
                f"{table.name}.{name}: {typed.unparsed.count_filled():,} cells that are no {typed.column.kind} are "
                f"kept in the column {name + ' text'!r}, such as {format_excerpt(table.cells[name][row].as_py(), 40)} "
                f"in {describe_row(table, row)}"
            )
    return Table(
        table.name,
        {name: typed.column for name, typed in results.items() if typed.type != IGNORED},
        {name: typed.unparsed for name, typed in results.items() if typed.unparsed},
        {name: results[name].type if name in results else IGNORED for name in names},
        table.cells[LINE].to_numpy(),
        table.origins,
        table.declared,
    )
