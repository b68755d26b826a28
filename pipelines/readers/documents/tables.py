"""Format the rows of a document's table as sentences."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipelines.readers.documents.blocks import MAX_HEADING_LENGTH, DocumentError, remove_links

MAX_SPAN = 100
"""A merged cell covers up to this many columns, and is repeated in up to this many rows."""
MAX_MEAN_AREA = 100
"""The limit on the mean number of positions that a cell of a table covers."""


class Cell(NamedTuple):
    text: str
    is_header: bool
    is_bold: bool
    column_span: int
    row_span: int


def _expand_cells(rows: Sequence[Sequence[Cell]], line: int) -> list[dict[int, Cell]]:
    """Return the cells of each row by column index. A short merged cell is in each position that it covers."""
    grid: list[dict[int, Cell]] = [{} for _ in rows]
    remaining_area = MAX_MEAN_AREA * sum(map(len, rows))
    for row_index, row in enumerate(rows):
        column = 0
        for cell in row:
            while column in grid[row_index]:
                column += 1
            columns = range(column, column + min(cell.column_span or 1, MAX_SPAN))
            copy = cell if len(cell.text) <= MAX_HEADING_LENGTH else cell._replace(text="")
            for cells in grid[row_index : row_index + min(cell.row_span or 1, MAX_SPAN)]:
                cells |= dict.fromkeys(columns, copy)
                remaining_area -= len(columns)
            if remaining_area < 0:
                raise DocumentError(f"the cells of a table may span up to {MAX_MEAN_AREA} positions on average", line)
            grid[row_index][column] = cell
    return grid


def _count_header_rows(rows: Sequence[Sequence[Cell]]) -> int:
    """Without header cells, the first row is the header if it is bold or has over two columns."""
    count = len(list(itertools.takewhile(lambda row: all(cell.is_header or not cell.text for cell in row), rows)))
    if not count and rows and not rows[0][0].is_header:
        count = len(rows[0]) > 2 or all(cell.is_bold for cell in rows[0])
    return count


def _format_column_names(header: Sequence[dict[int, Cell]]) -> dict[int, str]:
    names = {}
    for column in {column for cells in header for column in cells}:
        texts = (remove_links(cells[column].text).replace("; ", " ") for cells in header if column in cells)
        names[column] = " ".join(dict.fromkeys(texts)).strip().removesuffix(":")
    return names


def format_rows(rows: Sequence[Sequence[Cell]], line: int) -> Iterator[tuple[int, str]]:
    """Yield `(row_index, sentence)` for each non-empty row below the header of the table at `line`.

    Each cell names its row and its column, because a model trained on prose confuses them. A header
    with no text below it, or with a name too long to repeat, is formatted like the other rows.
    """
    grid, header_count = _expand_cells(rows, line), _count_header_rows(rows)
    full_names = _format_column_names(grid[:header_count])
    names = {column: name for column, name in full_names.items() if len(name) <= MAX_HEADING_LENGTH}
    has_body = any(cell.text for row in rows[header_count:] for cell in row)
    first_index = header_count if has_body and names == full_names else 0
    for index, cells in enumerate(grid[first_index:], first_index):
        subject = remove_links(cells[0].text).removesuffix(":") if 0 in cells else ""
        subject *= len(subject) <= MAX_HEADING_LENGTH
        parts = []
        for column, cell in sorted(cells.items()):
            name = names.get(column) if index >= header_count else None
            if not cell.text or (column and cell is cells.get(0)) or (not name and cell is cells.get(column - 1)):
                continue
            if name and subject and column:
                parts.append(f"the {name} of {subject} is {cell.text}")
            else:
                parts.append(f"{name}: {cell.text}" if name else cell.text)
        if len(parts) == len(cells) == 2 and not any(names.values()):  # A key and its value.
            parts = [f"{parts[0].removesuffix(':')}: {parts[1]}"]
        if parts:
            yield index, "; ".join(parts).removesuffix(".") + "."
