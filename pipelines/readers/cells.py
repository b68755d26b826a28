"""Parsing a row of separated values with the `csv` module, and the lists that a cell may hold."""

import ast
import contextlib
import csv
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from graphstore.errors import format_excerpt
from graphstore.io.text_files import (
    MAX_LINE_BYTES,
    JsonValue,
    MalformedRecordError,
    normalize_line_ends,
    parse_json_value,
)

SEPARATORS = {"tsv": "\t", "pipe": "|", "semicolon": ";", "csv": ","}
"""By format name, ordered from the least to the most likely to occur in a name."""

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))

DITTO_MARKS = frozenset(('"', "''", "\u201d", "\u201c", "\u2033", "\u3003"))
UNCLOSED_QUOTE = "a cell opens with a quote that does not close it"
_END_OF_DATA = "unexpected end of data"
_BACKSLASH_ESCAPED = re.compile(r'".*\\".*"')
_NUMBER = re.compile(r"[-+.\deE]*")
_NEEDS_QUOTING = {"|": re.compile(r'["|\n]'), "\t": re.compile(r'[",\t\n]')}
"""The characters for which a spreadsheet quotes a cell, for the separators that unquoted dumps also use."""
LIST_CHARACTERS = "]}|\n"
"""A cell with none of these characters contains a single value."""
_LIST_CHARACTER = re.compile(f"[{re.escape(LIST_CHARACTERS)}]")
_PYTHON_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PYTHON_STRING_LIST = re.compile(rf"\[\s*(?:(?:{_PYTHON_STRING})[,\s]*+)++\]")


class UnclosedQuoteError(MalformedRecordError):
    """The lines end inside a quoted cell."""


def _parse_csv_row(lines: Iterable[str], separator: str) -> tuple[list[str] | csv.Error, int]:
    """Parse the first row of `lines`. Return its cells or the parser's error, and the number of lines consumed."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error as error:
        return error, reader.line_num


def parse_row(lines: Sequence[str], start: int, separator: str) -> tuple[list[str] | MalformedRecordError, int]:
    """Parse the row that begins at `lines[start]` and continues while a quoted cell is open.

    Return its untrimmed cells or its error, and its line count. `lines` have no line ends.

    Between tabs or bars, quotes are removed only where a spreadsheet would have added them: around a cell that needs
    them, or around all text. Elsewhere they are part of a name, as in the album `"Heroes"`.
    """
    cells, line_count = _parse_csv_row((lines[index] + "\n" for index in range(start, len(lines))), separator)
    if isinstance(cells, csv.Error) and str(cells) != _END_OF_DATA:
        # The parser accepts spaces before an opening quote, but not after a closing one.
        padding = re.compile(f'(?<=") +(?={re.escape(separator)}|$)')
        trimmed = (padding.sub("", lines[index]) + "\n" for index in range(start, len(lines)))
        cells, line_count = _parse_csv_row(trimmed, separator)
    if isinstance(cells, csv.Error) and str(cells) == _END_OF_DATA:
        return UnclosedQuoteError(UNCLOSED_QUOTE), line_count
    if line_count > 1:
        return (MalformedRecordError(UNCLOSED_QUOTE) if isinstance(cells, csv.Error) else cells), line_count
    if separator in _NEEDS_QUOTING:
        return _keep_literal_quotes(lines[start], cells, separator), 1
    return (_describe_bad_quotes(lines[start]) if isinstance(cells, csv.Error) else cells), 1


def describe_ditto_mark(column: str) -> str:
    return f"the {column!r} cell holds only a ditto mark; replace it by the value that it stands for"


def _describe_bad_quotes(line: str) -> MalformedRecordError:
    return MalformedRecordError(
        f'a quote inside a quoted cell must be doubled, as in "12"" single", found {format_excerpt(line)}'
    )


def _keep_literal_quotes(
    line: str, unquoted: list[str] | csv.Error, separator: str
) -> list[str] | MalformedRecordError:
    cells = line.split(separator)
    if isinstance(unquoted, csv.Error):
        return _describe_bad_quotes(line) if any(map(_BACKSLASH_ESCAPED.fullmatch, cells)) else cells
    if len(unquoted) != len(cells) or all(
        cell.startswith('"') or _NUMBER.fullmatch(cell) for cell in map(str.strip, cells)
    ):
        return unquoted
    return [
        parsed if _NEEDS_QUOTING[separator].search(parsed) else raw for raw, parsed in zip(cells, unquoted, strict=True)
    ]


def parse_line(line: str, separator: str) -> list[str] | MalformedRecordError:
    """Return the untrimmed cells of a row that cannot continue on the next line, or its error."""
    cells = parse_row([line], 0, separator)[0]
    return line.split(separator) if isinstance(cells, UnclosedQuoteError) else cells


def ends_inside_cell(block: bytes, separator: str, starts_inside_cell: bool = False) -> bool:
    """Return whether a quoted cell is open after the lines of `block`, as `parse_row` reads them.

    Counting quotes fails on `12" single`, so a regular expression matches the complete rows.
    """
    if b'"' not in block:
        return starts_inside_cell
    ends = rf"{re.escape(separator)}\n"
    quoted = '"(?:[^"]|"")*"'
    cell = rf' *(?:{quoted} *|[^" {ends}][^{ends}]*)?'
    misquoted = rf' *{quoted}(?:[^" {ends}]| +[^ {ends}])[^\n]*'  # The parser skips the rest of the line.
    row = rf"(?:{cell}{re.escape(separator)})*(?:{cell}|{misquoted})"
    text = b'"' * starts_inside_cell + normalize_line_ends(block)
    return not pc.match_substring_regex(pa.scalar(text, pa.large_binary()), rf"\A(?:{row}\n)*{row}\z").as_py()


def trim_cells(cells: Iterable[str]) -> list[str]:
    """Remove the whitespace around each cell, and the empty cells at the end of the row."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def split_cells(line: str, separator: str) -> list[str]:
    """Return the trimmed cells of one line, at least one. Quotes that are not valid quoting stay in their cells."""
    cells = parse_line(line, separator) if '"' in line else None
    return trim_cells(cells if isinstance(cells, list) else line.split(separator)) or [""]


def _stringify_numbers(value: object) -> JsonValue:
    if isinstance(value, dict):
        return {str(key): _stringify_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_stringify_numbers, value))
    return value if value is None or isinstance(value, str | bool) else str(value)


def parse_nested_cell(cell: str) -> JsonValue:
    """Parse `cell` as a JSON list or object, or as the Python literal that pandas writes. Otherwise return `cell`."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    with contextlib.suppress(MalformedRecordError):
        return parse_json_value(cell)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if _PYTHON_STRING_LIST.fullmatch(cell):  # numpy prints no commas, and Python would concatenate the strings.
            return list(map(ast.literal_eval, re.findall(_PYTHON_STRING, cell)))
        if isinstance(value := ast.literal_eval(cell), list | dict):
            return _stringify_numbers(value)
    return cell


def parse_list_cell(cell: str, separators: str = "|\n") -> JsonValue:
    """Parse a multi-valued `cell`: as in `parse_nested_cell`, as PostgreSQL's `{a,b}`, or split at `separators`."""
    if not _LIST_CHARACTER.search(cell):
        return [item] if (item := cell.strip()) else []
    if not isinstance(value := parse_nested_cell(cell), str):
        return value
    if cell[:1] + cell[-1:] == "{}" and "," in cell:
        return [*split_cells(cell[1:-1], ",")]
    return [item.strip() for item in re.split(f"[{separators}]", cell) if item.strip()]
