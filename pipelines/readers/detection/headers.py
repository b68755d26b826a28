"""Detecting a file's container and, in separated values, the separator and the header."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphstore.errors import InputError, format_excerpt, get_registry_entry
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix, open_binary
from pipelines.readers.cells import SEPARATORS
from pipelines.readers.columns import Columns, normalize_column_name
from pipelines.readers.detection.sample import MAX_HEAD_LINES, SampleRow, TextSample
from pipelines.readers.detection.shapes import NUMBER, get_case_shape
from pipelines.readers.inputs import read_first_bytes
from pipelines.readers.tables import TableFormat

CONTAINERS = ("jsonl", "json", "parquet", *SEPARATORS)
MAX_HEADER_ROW = 20
_PARQUET_MAGIC = b"PAR1"
_RULE = re.compile(r"[-:+=| ]*---[-:+=| ]*")
"""The line below the header of a Markdown table, or of a database shell's output."""


class Header(NamedTuple):
    format_name: str
    names: tuple[str, ...]
    line: int
    last_line: int
    """The last line that holds no data."""
    rows_above: list[SampleRow]


def detect_container(file: StoragePath) -> str | None:
    """Return `parquet`, `json` or `jsonl`, or None for other text."""
    with open_binary(file) as stream:
        if stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC or get_format_suffix(file) == ".parquet":
            return "parquet"
    head = read_first_bytes(file)
    if re.match(rb'\[\s*(\{\s*["}]|\[\s*"|\]|$)', head):
        return "json"
    if re.match(rb"\{[ \t]*[\r\n]", head):
        raise InputError(f"{file}, line 1: expected a record on each line, or all of them in one array, inside [ ]")
    return "jsonl" if re.match(rb'\{\s*"', head) or get_format_suffix(file) in (".jsonl", ".ndjson", ".json") else None


def find_header(sample: TextSample, score: Callable[[Sequence[str]], int], format_name: str | None) -> Header | None:
    """Return the earliest row with the highest positive `score`, under any separator unless `format_name` names one."""
    candidates = []
    for name in [format_name] if format_name else SEPARATORS:
        rows = list(itertools.islice(sample.iterate_rows(name), MAX_HEADER_ROW))
        for index, row in enumerate(rows):
            below = rows[index + 1 : index + 2]
            last_line = below[0].last_line if below and _RULE.fullmatch(" ".join(below[0].cells)) else row.last_line
            names = tuple(cell.replace("\n", " ") for cell in row.cells)
            candidates.append(Header(name, names, row.first_line, last_line, rows[:index]))
    best = min(candidates, key=lambda header: (-score(header.names), header.line), default=None)
    return best if best and score(best.names) else None


def refuse_data_above_header(sample: TextSample, header: Header) -> None:
    """Refuse rows above `header` that have the structure of data. A title has few cells, or is one line of prose."""
    width = sum(map(bool, header.names))
    filled_counts = [sum(map(bool, row.cells)) for row in header.rows_above]
    for index, (row, count) in enumerate(zip(header.rows_above, filled_counts, strict=True)):
        is_prose = header.format_name in ("csv", "semicolon") and re.search(r"[,;] ", sample.lines[row.first_line - 1])
        has_all_columns = count == width > 2 and not is_prose
        starts_table = count >= min(max(width, 2), 3) and filled_counts[index + 1 : index + 2] == [count]
        if has_all_columns or starts_table:
            raise InputError(
                f"{sample.file}, line {row.first_line}: {format_excerpt(', '.join(row.cells))} looks like a row of "
                f"a table, and the header is on line {header.line}; "
                "delete the rows above the header, or save them separately"
            )


def detect_table(sample: TextSample, columns: Columns, format_name: str | None = None) -> TableFormat | None:
    """Return the format of a table whose header names the required `columns`, or None if no row does."""
    if not (header := find_header(sample, columns.count_matching_columns, format_name)):
        return None
    refuse_data_above_header(sample, header)
    if error_message := columns.validate_header(header.names):
        raise InputError(f"{sample.file}, line {header.line}: {error_message}")
    return TableFormat(
        header.format_name, header_line=header.last_line, quoted=True, names=header.names, fields=columns
    )


def order_keys(names: Sequence[str], keys: Sequence[str]) -> tuple[str, ...]:
    """Return the normalized `keys`, led by the first that is among the column `names`; or none if none is."""
    normalized_keys, normalized_names = list(map(normalize_column_name, keys)), set(map(normalize_column_name, names))
    key = next((key for key in normalized_keys if key in normalized_names), None)
    return tuple(dict.fromkeys([key, *normalized_keys])) if key else ()


def describe_missing_header(sample: TextSample, columns: Columns) -> InputError:
    user_names = dict(columns.user_columns)
    expected = " and ".join(repr(user_names.get(field, field)) for field in columns.required)
    example = ",".join(f"{field}=COLUMN" for field in columns.required)
    line_number, line = sample.head[0] if sample.head else (1, "")
    return InputError(
        f"{sample.file}, line {line_number}: {format_excerpt(line)} fits no layout; "
        f"a table needs a header that names {expected}, or --columns {example}"
    )


def detect_record_format(file: StoragePath, columns: Columns, format_name: str | None) -> TableFormat:
    """Return the format of a file of questions in any container. `format_name` is the value of `--format`."""
    if format_name:
        get_registry_entry("--format", format_name, dict.fromkeys(CONTAINERS))
    format_name = format_name or detect_container(file)
    if format_name != "parquet" and not read_first_bytes(file):
        raise InputError(f"{file} holds no questions")
    if format_name and format_name not in SEPARATORS:
        return TableFormat(format_name, by_line=format_name == "jsonl", fields=columns)
    sample = TextSample(file)
    if input_format := detect_table(sample, columns, format_name):
        return input_format
    raise describe_missing_header(sample, columns)


def find_header_index(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the header among the first non-empty `rows` of a table whose column names are unknown.

    That is the first row that fills nearly all columns which are in use. Titles and filters above it fill fewer.
    """
    counts = [sum(map(bool, row)) for row in rows[:MAX_HEADER_ROW]]
    width = max((count for count in counts if count > 1 and counts.count(count) > 1), default=max(counts))
    index = next(index for index, count in enumerate(counts) if count >= 0.7 * width)
    if index and not has_data_number(rows[index - 1]):
        above, first_column = rows[index - 1], next(column for column, cell in enumerate(rows[index]) if cell)
        omits_first_name = counts[index - 1] == counts[index] - 1 and not any(above[first_column : first_column + 1])
        return index - (omits_first_name or (counts[index - 1] > 1 and has_data_number(rows[index])))
    return index


def has_data_number(row: Sequence[str]) -> bool:
    """Return whether `row` has a number or date that is unlikely as a column name, unlike a year."""
    return any(get_case_shape(cell) == NUMBER and not re.fullmatch(r"(19|20)\d\d", cell) for cell in row)


def find_table_header(sample: TextSample, format_name: str | None) -> Header:
    """Return the header of a table whose column names are unknown, under the separator that divides most rows."""
    candidates = []
    for name in [format_name] if format_name else SEPARATORS:
        if not (rows := list(itertools.islice(sample.iterate_rows(name), MAX_HEAD_LINES))):
            raise InputError(f"{sample.file} is empty")
        index = find_header_index([row.cells for row in rows])
        names = [cell.replace("\n", " ") for cell in rows[index].cells]
        fitting_count = sum(1 < len(row.cells) <= len(names) for row in rows[index:])
        candidates.append((round(fitting_count / len(rows), 1), len(names), name, names))
    _, _, name, names = max(candidates, key=lambda candidate: candidate[:2])
    header = find_header(sample, lambda cells: list(cells) == names, name)
    assert header
    return header
