"""Reading a KB of separated values that has one triple in each row.

A compiled kernel copies the plain rows to columns. The other lines go through the general table reader.
"""

from collections.abc import Iterator

import numba
import numpy as np
import pyarrow as pa

from graphstore.compiled import compile_kernel
from graphstore.errors import format_excerpt
from pipelines.kb.columns import TRIPLE_COLUMNS
from pipelines.kb.sources.records import STATEMENT_COLUMNS, get_ditto_mask, sort_by_line
from pipelines.readers.cells import DITTO_MARKS, SEPARATORS, describe_ditto_mark
from pipelines.readers.detection.later_headers import list_known_names, mark_names
from pipelines.readers.inputs import FileSplit, MalformedRecordReport
from pipelines.readers.rows import LineBlock, copy_string_columns, mark_containing
from pipelines.readers.tables import TableFormat, get_filled_mask, parse_table_batch

_LINE_FEED, _SPACE, _QUOTE, _APOSTROPHE, _BACKSLASH = b"\n \"'\\"


@numba.njit
def _may_be_space_or_ditto(first_byte: int, second_byte: int) -> bool:
    """Whether a three-byte character is in one of the UTF-8 blocks that hold white space and ditto marks."""
    return 0xE1 <= first_byte <= 0xE3 and second_byte in (0x80, 0x81, 0x9A)


@numba.njit
def _is_plain_name(text: np.ndarray, start: int, end: int) -> bool:
    """Whether `text[start:end]` is certain to need no trimming, and to be neither empty, `\\N` nor a ditto mark."""
    if end == start or text[start] <= _SPACE or text[end - 1] <= _SPACE:
        return False
    if end - start > 1 and (text[start] == 0xC2 or text[end - 2] == 0xC2):  # U+0085 and U+00A0 are white space.
        return False
    if end - start <= 2:
        return text[start] != _BACKSLASH and text[start] != _APOSTROPHE
    return not (
        _may_be_space_or_ditto(text[start], text[start + 1]) or _may_be_space_or_ditto(text[end - 3], text[end - 2])
    )


@compile_kernel
def _copy_plain_rows(
    text: np.ndarray,
    separator: int,
    quoted: bool,
    fields: np.ndarray,
    data: np.ndarray,
    offsets: np.ndarray,
    line_offsets: np.ndarray,
    is_plain: np.ndarray,
) -> None:
    """Copy the rows of `text` that have one cell for each column, plain names, no quote and no stray tab.

    `fields` has for each column its index in a triple, or 3 if it is unused. The cells go to `data` of shape
    [4, len(text)] and `offsets` of shape [4, line_count + 1]. `line_offsets` and `is_plain` describe every line.
    If `quoted`, no row is plain after a quote, since a cell may continue on the next line.
    """
    index, row, follows_quote = 0, 0, False
    for line in range(len(is_plain)):
        plain = not follows_quote
        for column in range(len(fields)):
            if not plain:
                break
            field, start = fields[column], index
            size = offsets[field, row]
            while True:
                code = text[np.uint64(index)]  # An unsigned index avoids numba's negative-index check.
                if code <= _LINE_FEED or code in (_QUOTE, separator):
                    break
                data[field, np.uint64(size)] = code
                index, size = index + 1, size + 1
            offsets[field, row + 1], is_last = size, column == len(fields) - 1
            plain = code == (_LINE_FEED if is_last else separator) and (
                field == 3 or _is_plain_name(text, start, index)
            )
            index += plain and not is_last
        while text[index] != _LINE_FEED:
            follows_quote |= quoted and text[index] == _QUOTE
            index += 1
        index, row = index + 1, row + plain
        line_offsets[line + 1], is_plain[line] = index, plain


def _extract_plain_rows(
    input_format: TableFormat, column_indices: list[int], first_line: int, block: bytes
) -> tuple[pa.Table, LineBlock]:
    """Return the triples of the plain rows of `block`, and its other lines."""
    text = np.frombuffer(block, np.uint8)
    line_count, fields = np.count_nonzero(text == _LINE_FEED), np.full(len(input_format.names), 3, np.uint8)
    fields[column_indices] = range(3)
    data, offsets = np.empty((4, len(block)), np.uint8), np.zeros((4, line_count + 1), np.int64)
    lines = LineBlock(block, np.zeros(line_count + 1, np.int64), np.arange(first_line, first_line + line_count))
    is_plain, separator = np.empty(line_count, bool), ord(SEPARATORS[input_format.name])
    _copy_plain_rows(text, separator, input_format.quoted, fields, data, offsets, lines.offsets, is_plain)
    line_numbers = lines.numbers[is_plain]
    triples = pa.table(
        [*copy_string_columns(data[:3], offsets[:3, : len(line_numbers) + 1]), line_numbers], STATEMENT_COLUMNS
    )
    if input_format.fields:
        may_be_header = mark_names(
            triples["relation"].chunk(0), list_known_names(input_format.names, input_format.fields)
        )
        if may_be_header.any():
            triples, is_plain[line_numbers[may_be_header] - first_line] = triples.filter(~may_be_header), False
    return triples, lines.select(np.flatnonzero(~is_plain))


def _parse_other_rows(
    file_split: FileSplit, column_indices: list[int], lines: LineBlock
) -> tuple[pa.Table, dict[int, str]]:
    """Return the triples of `lines`, and the cause of each malformed row by line number."""
    batch = parse_table_batch(file_split, lines)
    cell_indices = batch.cell_indices[:, column_indices]
    # A tab inside a name means that the file holds something else, such as questions.
    is_name = (get_filled_mask(batch.cells) & ~mark_containing(batch.cells, b"\t"))[cell_indices]
    if file_split.input_format.quoted:  # An object may be the inch sign.
        is_name[:, :2] &= ~get_ditto_mask(batch.cells)[cell_indices[:, :2]]
    is_valid = is_name[:, 0] & is_name[:, 1] & is_name[:, 2]
    errors = dict(batch.errors)
    for index in np.flatnonzero(~is_valid).tolist():
        cells = batch.cells.take(cell_indices[index]).to_pylist()
        errors[int(batch.line_numbers[index])] = (
            describe_ditto_mark(TRIPLE_COLUMNS.required[int(is_name[index].argmin())])
            if not DITTO_MARKS.isdisjoint(cells[:2])
            else "expected 3 names, found an empty one or one with a tab in "
            f"{format_excerpt(SEPARATORS[file_split.input_format.name].join(cells))}"
        )
    columns = [batch.cells.take(indices[is_valid]) for indices in cell_indices.T]
    return pa.table([*columns, batch.line_numbers[is_valid]], STATEMENT_COLUMNS), errors


def read_separated(file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport]) -> Iterator[pa.Table]:
    """Yield the triples of each block of `file_split`. With `skip_bad`, malformed rows are reported in `skipped`."""
    input_format = file_split.input_format
    assert isinstance(input_format, TableFormat)
    index_by_field = (input_format.fields or TRIPLE_COLUMNS).find_indices(input_format.names)
    column_indices = [index_by_field[field] for field in TRIPLE_COLUMNS.required]
    for first_line, block in file_split.read_line_blocks():
        triples, other_lines = _extract_plain_rows(input_format, column_indices, first_line, block)
        if other_lines.content:
            other_triples, errors = _parse_other_rows(file_split, column_indices, other_lines)
            skipped.extend(file_split.report_malformed_record(line, errors[line], skip_bad) for line in sorted(errors))
            triples = sort_by_line([triples, other_triples])
        yield triples
