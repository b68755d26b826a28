"""Reading the rows of a table of separated values, checked against its header. Every cell is text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import get_offsets
from graphstore.errors import InputError, format_excerpt
from graphstore.io.text_files import MalformedRecordError
from pipelines.readers.cells import SEPARATORS, trim_cells
from pipelines.readers.columns import Columns, normalize_column_name
from pipelines.readers.detection.later_headers import find_later_headers
from pipelines.readers.inputs import FileSplit, InputFormat
from pipelines.readers.rows import LineBlock, ParsedRows, mark_containing, parse_rows, read_indexed_lines

SQL_NULL = "\\N"

type NumberedRow = tuple[int, dict[str, str] | MalformedRecordError]


@dataclass(frozen=True)
class TableFormat(InputFormat):
    names: tuple[str, ...] = ()
    """The column names: the header's cells or, without a header, the fields' names."""
    fields: Columns | None = None
    """The fields to find among `names`. None where the user declared the columns by number."""
    keys: tuple[str, ...] = ()
    """In a wide table, the normalized values of `--key`. The first is this table's key column."""


class TableBatch(NamedTuple):
    """The valid rows of a block, as indices of shape [row_count, column_count] into `cells`."""

    cells: pa.Array
    cell_indices: np.ndarray
    line_numbers: np.ndarray
    errors: dict[int, str]
    """By line number, the cause of each malformed row."""


def get_filled_mask(cells: pa.Array) -> np.ndarray:
    """Return for each cell whether it has a value."""
    is_filled = np.diff(get_offsets(cells)) > 0
    if len(null_candidates := np.flatnonzero(mark_containing(cells, SQL_NULL[0].encode()))):
        is_filled[null_candidates] = pc.not_equal(cells.take(null_candidates), SQL_NULL)
    return is_filled


def _count_filled_cells(rows: ParsedRows, first_column: int) -> np.ndarray:
    """Count in each row the cells that are not empty, from `first_column` on."""
    totals = np.append(0, np.cumsum(np.diff(get_offsets(rows.cells)) > 0))
    return totals[rows.starts + rows.widths] - totals[rows.starts + np.minimum(first_column, rows.widths)]


def _describe_header_remedy(input_format: TableFormat) -> str:
    if input_format.keys:
        return "remove the empty rows above it or rename the columns"
    return (
        "number the columns with --columns"
        if input_format.fields and "relation" in input_format.fields.required
        else "reword it"
    )


def parse_table_batch(file_split: FileSplit, lines: LineBlock) -> TableBatch:
    """Parse `lines`, which are whole rows of `file_split`, and drop empty rows and repeated headers."""
    input_format = file_split.input_format
    assert isinstance(input_format, TableFormat)
    width, separator = len(input_format.names), SEPARATORS[input_format.name]
    rows = parse_rows(file_split, lines, width)
    filled_counts = _count_filled_cells(rows, 0)
    is_data = filled_counts > 0
    normalized_names = list(map(normalize_column_name, input_format.names))
    for index in find_later_headers(rows, filled_counts, input_format.names, input_format.fields, input_format.keys):
        cells = trim_cells(rows.get_row(index))
        if list(map(normalize_column_name, cells)) != normalized_names:  # The following rows are unreadable without it.
            raise InputError(
                f"{file_split.describe_location(rows.line_numbers[index])}: {format_excerpt(', '.join(cells))} "
                "looks like a second header; "
                "save each table in its own file, with nothing above its header or, if this row is data, "
                + _describe_header_remedy(input_format)
            )
        is_data[index] = False  # Concatenated files repeat their header.

    # A question may stand alone on its line, where nothing can have shifted into its column.
    allows_one_cell = (
        input_format.fields is not None and input_format.fields.count_matching_columns(input_format.names[:1]) > 0
    )
    is_malformed = (rows.widths < width) & ~((rows.widths == 1) & allows_one_cell)
    if rows.widths.max(initial=0) > width:
        is_malformed |= _count_filled_cells(rows, width) > 0
    errors = dict(rows.errors)
    for index in np.flatnonzero(is_malformed & is_data).tolist():
        cells = rows.get_row(index)
        remedy = (
            f"a cell that holds {separator!r} needs quotes" if len(cells) > width else "keep empty cells' separators"
        )
        errors[int(rows.line_numbers[index])] = (
            f"expected {width} fields separated by {separator!r}, found {len(cells)} in "
            f"{format_excerpt(separator.join(cells))}; {remedy}"
        )
    is_valid = is_data & ~is_malformed
    cells_with_padding, cell_indices = rows.cells, rows.starts[is_valid, None] + np.arange(width)
    if allows_one_cell:
        cells_with_padding = pa.concat_arrays([rows.cells, pa.array([""], rows.cells.type)])
        cell_indices[rows.widths[is_valid] == 1, 1:] = len(rows.cells)
    return TableBatch(cells_with_padding, cell_indices, rows.line_numbers[is_valid], errors)


def read_table_batches(file_split: FileSplit) -> Iterator[TableBatch]:
    return (parse_table_batch(file_split, lines) for lines in read_indexed_lines(file_split))


def list_named_rows(names: tuple[str, ...], batch: TableBatch, row_indices: np.ndarray | slice) -> list[NumberedRow]:
    """Return the selected rows, each as its filled cells by column name, and the errors of `batch`, in line order."""
    cell_indices = batch.cell_indices[row_indices]
    cells = batch.cells.take(cell_indices.ravel()).to_pylist()
    rows: dict[int, dict[str, str] | MalformedRecordError] = {
        line: MalformedRecordError(cause) for line, cause in batch.errors.items()
    }
    for index, line in enumerate(batch.line_numbers[row_indices].tolist()):
        row = zip(names, cells[index * len(names) : (index + 1) * len(names)], strict=True)
        rows[line] = {name: cell for name, cell in row if cell not in ("", SQL_NULL)}
    return sorted(rows.items())


def read_table_rows(file_split: FileSplit) -> Iterator[NumberedRow]:
    assert isinstance(file_split.input_format, TableFormat)
    for batch in read_table_batches(file_split):
        yield from list_named_rows(file_split.input_format.names, batch, slice(None))
