"""Blocks of lines as Arrow arrays, and their cells. Few lines need the CSV parser: those with complex quoting."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import get_offsets
from graphstore.errors import InputError
from graphstore.io.text_files import MalformedRecordError
from pipelines.readers.cells import SEPARATORS, UnclosedQuoteError, parse_line, parse_row
from pipelines.readers.inputs import FileSplit


class ParsedRows(NamedTuple):
    """Row `i` has the `widths[i]` trimmed `cells` from `starts[i]` on, and begins on line `line_numbers[i]`."""

    cells: pa.Array
    starts: np.ndarray
    widths: np.ndarray
    line_numbers: np.ndarray
    errors: dict[int, str]
    """By line number, the cause of each row that cannot be parsed. Such a row is not in the arrays."""

    def get_row(self, index: int) -> list[str]:
        return self.cells.slice(self.starts[index], self.widths[index]).to_pylist()


class LineBlock(NamedTuple):
    """Lines, each ending in a line feed. Line `i` is `content[offsets[i] : offsets[i + 1]]`."""

    content: bytes
    offsets: np.ndarray
    numbers: np.ndarray
    """The line number of each line."""

    def decode_lines(self, selection: np.ndarray | slice) -> list[str]:
        spans = zip(self.offsets[:-1][selection].tolist(), self.offsets[1:][selection].tolist(), strict=True)
        return [self.content[start : end - 1].decode() for start, end in spans]

    def select(self, indices: np.ndarray) -> LineBlock:
        """Return the lines at `indices`."""
        lines = _view_strings(self.content, self.offsets).take(indices)
        offsets = get_offsets(lines)
        return LineBlock(lines.buffers()[2][: offsets[-1]].to_pybytes(), offsets, self.numbers[indices])

    def to_arrow(self) -> pa.Array:
        return pc.ascii_rtrim(_view_strings(self.content, self.offsets), "\n")


def _view_bytes(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _view_strings(content: bytes | np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content))


def copy_string_columns(data: np.ndarray, offsets: np.ndarray) -> list[pa.Array]:
    """Copy `data` of shape [column_count, capacity], at `offsets` of shape [column_count, row_count + 1], to arrays."""
    return [_view_strings(codes[: ends[-1]].copy(), ends.copy()) for codes, ends in zip(data, offsets, strict=True)]


def _mark_spans_containing(content: bytes, offsets: np.ndarray, characters: bytes) -> np.ndarray:
    mask = np.zeros(len(offsets) - 1, bool)
    for character in characters:
        if character in content:  # Usually false, and much faster than searching each span.
            mask[offsets.searchsorted(np.flatnonzero(_view_bytes(content) == character), "right") - 1] = True
    return mask


def mark_containing(values: pa.Array, characters: bytes) -> np.ndarray:
    """Return a mask of the strings in `values` that contain any of the ASCII `characters`."""
    offsets = get_offsets(values)
    return _mark_spans_containing(values.buffers()[2][: offsets[-1]].to_pybytes(), offsets, characters)


def index_lines(first_line: int, content: bytes) -> LineBlock:
    offsets = np.append(0, np.flatnonzero(_view_bytes(content) == ord("\n")) + 1)
    return LineBlock(content, offsets, np.arange(first_line, first_line + len(offsets) - 1))


def read_indexed_lines(file_split: FileSplit) -> Iterator[LineBlock]:
    """Yield the lines of `file_split` in blocks of whole rows."""
    return (index_lines(*block) for block in file_split.read_line_blocks())


def _split_at_separators(lines: LineBlock, separator: str) -> tuple[pa.Array, np.ndarray]:
    """Split each line at every `separator`. Return the trimmed cells, and the offset of each line's first cell."""
    codes = _view_bytes(lines.content).copy()
    is_line_end = codes == ord("\n")
    cell_ends = np.flatnonzero(is_line_end | (codes == ord(separator)))
    codes[cell_ends] = ord(" ")
    cells = pc.utf8_trim_whitespace(_view_strings(codes, np.append(0, cell_ends + 1)))
    return cells, np.append(0, np.flatnonzero(is_line_end[cell_ends]) + 1)


def _remove_enclosing_quotes(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Unquote the `cells` whose only quotes are at both ends. Also return a mask of the others that have a quote."""
    quote_counts = pc.count_substring(cells, '"').to_numpy()
    is_enclosed = (quote_counts == 2) & np.asarray(pc.and_(pc.starts_with(cells, '"'), pc.ends_with(cells, '"')))
    return pc.utf8_trim_whitespace(pc.ascii_trim(cells, '"')), (quote_counts > 0) & ~is_enclosed


def _may_be_separate_rows(lines: list[str], separator: str, width: int) -> bool:
    """Return whether the `lines` of one row could as well be rows of `width` cells with stray quotes."""
    rows = [line.split(separator) for line in lines if line.strip()]
    if len(rows) < 2 or width < 2 or any(len(row) != width for row in rows):
        return False
    # Where a separator has a space after it, or one suffices to fill a line, it is likely part of the cell's text.
    is_cell_text = width == 2 or any(separator + " " in line for line in lines)
    return not is_cell_text or all('"' in map(str.strip, row) for row in (rows[0], rows[-1]))


def parse_rows(file_split: FileSplit, lines: LineBlock, width: int) -> ParsedRows:
    """Parse `lines`, whole rows of separated values from `file_split`. `width` is the table's column count."""
    separator, line_count = SEPARATORS[file_split.input_format.name], len(lines.numbers)
    cells, offsets = _split_at_separators(lines, separator)
    starts, widths, is_row = offsets[:-1].copy(), np.diff(offsets), np.ones(line_count, bool)
    needs_parser = _mark_spans_containing(lines.content, lines.offsets, b'"')
    if separator in ",;" and needs_parser.any():
        cells, has_other_quotes = _remove_enclosing_quotes(cells)
        needs_parser = np.logical_or.reduceat(has_other_quotes, starts)
    quoted_indices = np.flatnonzero(needs_parser).tolist()
    texts = lines.content.decode().split("\n")[:-1] if quoted_indices else []
    parsed: dict[int, list[str]] = {}
    errors: dict[int, str] = {}
    end = 0
    for index in quoted_indices:
        if index < end:
            continue
        row, length = (
            parse_row(texts, index, separator)
            if file_split.input_format.quoted
            else (parse_line(texts[index], separator), 1)
        )
        end = index + length
        if isinstance(row, UnclosedQuoteError) or (length > 1 and isinstance(row, MalformedRecordError)):
            # The row's end is unknown, so --skip-bad cannot skip it.
            raise InputError(f"{file_split.describe_location(lines.numbers[index])}: {row}")
        if length > 1:
            is_row[index + 1 : end] = False
            if _may_be_separate_rows(texts[index:end], separator, width):
                raise InputError(
                    f"{file_split.describe_location(lines.numbers[index])}: the quotes here and on line "
                    f"{lines.numbers[end - 1]} join "
                    "lines that each have all the columns; replace ditto marks by their values and remove stray "
                    "quotes or, if this is one cell, save the table with another separator"
                )
        if isinstance(row, MalformedRecordError):
            is_row[index], errors[int(lines.numbers[index])] = False, str(row)
        else:
            parsed[index] = row
    if parsed:
        rows = pa.array(parsed.values(), pa.large_list(cells.type))
        starts[list(parsed)], widths[list(parsed)] = len(cells) + get_offsets(rows)[:-1], np.diff(get_offsets(rows))
        cells = pa.concat_arrays([cells, pc.utf8_trim_whitespace(rows.values)])
    return ParsedRows(cells, starts[is_row], widths[is_row], lines.numbers[is_row], errors)
