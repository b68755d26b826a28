"""Reading the sheets of a workbook as tables."""

import io
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from graphstore.errors import InputError, format_excerpt
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix, open_binary
from pipelines.readers.batches import format_python_cells, name_columns
from pipelines.readers.detection.headers import MAX_HEADER_ROW, find_header_index
from pipelines.readers.detection.shapes import NUMBER, get_case_shape

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DEFAULT_SHEET_NAME = re.compile(r"(Sheet|Tabelle|Feuil|Hoja|Foglio|Blad|Planilha) ?\d*")


class Sheet(NamedTuple):
    name: str | None
    """None for the only table of a workbook, if its sheet has a default name."""
    names: list[str]
    columns: list[pa.Array]
    row_numbers: np.ndarray


def _get_row(cells: list[pa.Array], index: int) -> list[str]:
    return [column[index].as_py() or "" for column in cells]


def _find_rows(cells: list[pa.Array], is_filled: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the header's row and the rows below it, given `is_filled` of shape [row_count, column_count]."""
    rows = np.flatnonzero(is_filled.any(axis=1))
    header = int(rows[find_header_index([_get_row(cells, row) for row in rows[:MAX_HEADER_ROW]])])
    is_repeated = np.all(
        [pc.equal(column, column[header]).fill_null(not column[header].is_valid) for column in cells], axis=0
    )
    return header, rows[(rows > header) & ~is_repeated[rows]]


def _refuse_second_table(location: str, cells: list[pa.Array], is_filled: np.ndarray, rows: np.ndarray) -> None:
    """Refuse a row of text after an empty row, above numbers, as the header of another table."""
    table_rows = rows[is_filled[rows].sum(axis=1) > 1]
    for position in np.flatnonzero(np.diff(table_rows[:-1]) > 1).tolist():
        row, below = (_get_row(cells, index) for index in table_rows[position + 1 :][:2])
        has_number_below = any(cell and get_case_shape(other) == NUMBER for cell, other in zip(row, below, strict=True))
        if has_number_below and not any(get_case_shape(cell) == NUMBER or cell in ("-", "N/A") for cell in row):
            raise InputError(
                f"{location}, row {table_rows[position + 1] + 1}: {format_excerpt(', '.join(filter(None, row)))} "
                "looks like a second header; move each table to its own sheet or, if this row is data, delete the "
                "empty rows above it"
            )


def _read_sheet(file: StoragePath, workbook: CalamineWorkbook, name: str) -> Sheet | None:
    has_merges = get_format_suffix(file) != ".ods"  # The library does not read those of ODS.
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
    values = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in values[top + 1 : bottom + 1]:  # A cell that spans rows belongs to each.
            row[left : left + 1] = values[top][left : left + 1]
    cells = [format_python_cells(column) for column in zip(*values, strict=True)]
    cells = [column for column in cells if pc.max(pc.binary_length(column)).as_py()]
    if not cells:
        return None
    is_filled = np.array([pc.not_equal(column, "").fill_null(False) for column in cells]).T
    header, rows = _find_rows(cells, is_filled)
    _refuse_second_table(f"{file}, sheet {sheet.name!r}", cells, is_filled, rows)
    cells = [column for column, flags in zip(cells, is_filled.T, strict=True) if flags[header:].any()]
    names = [column[header].as_py() or "" for column in cells]
    return Sheet(sheet.name, name_columns(names), [column.take(rows) for column in cells], rows + 1)


def read_sheets(file: StoragePath, notes: list[str]) -> list[Sheet]:
    """Return the tables of `file`, with the cached values of formulas. Empty tables are reported in `notes`."""
    sheets = []
    try:
        with (
            open_binary(file) as stream,
            CalamineWorkbook.from_filelike(io.BytesIO(stream.read())) as workbook,
        ):
            for metadata in workbook.sheets_metadata:
                is_worksheet = metadata.typ == SheetTypeEnum.WorkSheet
                sheet = _read_sheet(file, workbook, metadata.name) if is_worksheet else None
                if sheet and len(sheet.row_numbers):
                    sheets.append(sheet)
                elif sheet:
                    notes.append(f"{file.name}: the sheet {metadata.name!r} has no rows, and is skipped")
    except CalamineError as error:
        raise InputError(f"{file}: cannot read it as a workbook: {error}") from None
    if len(sheets) == 1 and _DEFAULT_SHEET_NAME.fullmatch(sheets[0].name or ""):
        return [sheets[0]._replace(name=None)]
    return sheets
