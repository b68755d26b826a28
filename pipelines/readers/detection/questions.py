"""Detecting the format of a file of KB questions, which may have no header."""

import re
from collections.abc import Sequence

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix
from pipelines.readers.brackets import find_bracketed_names
from pipelines.readers.cells import SEPARATORS, split_cells
from pipelines.readers.columns import Columns
from pipelines.readers.detection.headers import (
    describe_missing_header,
    detect_container,
    detect_record_format,
    detect_table,
)
from pipelines.readers.detection.sample import TextSample
from pipelines.readers.inputs import InputFormat
from pipelines.readers.tables import TableFormat

_POSITIONAL_FORMATS = ("metaqa", "pathquestion")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")


def _detect_line_format(line: str) -> str | None:
    cells = split_cells(line, "\t")
    if len(cells) >= 3 and ("#" in cells[2] or cells[1].endswith("/)") or not cells[1]):
        return "pathquestion"
    is_sentence = len(cells) <= 2 and "|" not in cells[0] and re.search(r"[ ?\uff1f]", cells[0])
    return "metaqa" if find_bracketed_names(cells[0]) or is_sentence else None


def _has_answer_after_spaces(line: str) -> bool:
    line = line.strip()
    return ("  " in line or "? " in line) and not line.endswith("?")


def _is_positional(table: TableFormat, lines: Sequence[str]) -> bool:
    """Return whether the header only labels the columns of MetaQA's or PathQuestion's format."""
    assert table.fields
    indices = table.fields.find_indices(table.names)
    if table.name != "tsv" or indices["question"] or not any("\t" in line.strip() for line in lines):
        return False
    return (len(table.names) <= 2 and len(indices) == 1) or [name.lower() for name in table.names[2:3]] == ["path"]


def _detect_headerless_csv(file: StoragePath, lines: Sequence[str]) -> str | None:
    """Return the format of a CSV file whose rows, the first too, are a sentence and its answers."""
    if get_format_suffix(file) == ".csv" and not any("\t" in line for line in lines):
        for name in ("semicolon", "csv"):
            rows = [split_cells(line, SEPARATORS[name]) for line in lines]
            if len(rows[0]) == max(map(len, rows)) == 2 and rows[0][0].count(" ") >= 2:
                return name
    return None


def _has_questions_in_first_column(rows: Sequence[Sequence[str]]) -> bool:
    """Return False if question marks or brackets show that `rows[0]` is a header, or that the columns are swapped."""
    marks = [[cell.endswith(_QUESTION_MARKS) or bool(find_bracketed_names(cell)) for cell in row] for row in rows]
    if sum(any(row[1:2]) for row in marks) > max(sum(row[0] for row in marks), len(rows) / 2):
        return False
    # Column names are shorter than questions, of which one may lack its question mark.
    word_counts = [len(row[0].split()) for row in rows]
    is_unlike_others = len(rows) > 1 and not marks[0][0] and all(row[0] for row in marks[1:])
    return not (is_unlike_others and word_counts[0] <= min(word_counts[1:]))


def detect_kb_questions(file: StoragePath, format_name: str | None, columns: Columns) -> InputFormat:
    """Return the format of `file`. `format_name` is the value of `--format`, and `columns` are a question's fields."""
    if format_name not in _POSITIONAL_FORMATS and (format_name or detect_container(file)):
        return detect_record_format(file, columns, format_name)
    sample = TextSample(file)
    table = detect_table(sample, columns)
    header_line = table.header_line if table else 0
    numbered_lines = {number: line for number, line in sample.head if number > header_line and line.strip("\t,; ")}
    if not (lines := list(numbered_lines.values())):
        raise InputError(f"{file} holds no questions")
    if format_name:
        return InputFormat(format_name, header_line=header_line)
    if table and not _is_positional(table, lines):
        return table

    csv_format = _detect_headerless_csv(file, lines)
    rows = [split_cells(line, SEPARATORS[csv_format or "tsv"]) for line in lines]
    if not table and not _has_questions_in_first_column(rows):
        raise InputError(f"{describe_missing_header(sample, columns)}; if it has no header, give --format metaqa")
    if csv_format:
        return TableFormat(csv_format, quoted=True, names=("question", "answers"), fields=columns)
    spaced_lines = [number for number, line in numbered_lines.items() if _has_answer_after_spaces(line)]
    if "\t" not in "".join(lines) and 2 * len(spaced_lines) > len(lines):
        raise InputError(
            f"{file}, line {spaced_lines[0]}: a tab must separate a question from its answers, not spaces; "
            "if these are questions alone, give --format metaqa"
        )
    format_name = next(filter(None, map(_detect_line_format, lines)), None)
    has_title = "[" not in lines[0] and len(rows[0]) == 1 and len(rows) > 1 and all(row[1:] for row in rows[1:])
    has_header = len(lines) > 1 and not _detect_line_format(lines[0])
    is_csv = get_format_suffix(file) == ".csv" and "," in lines[0]
    if not format_name or (not table and (has_title or has_header or is_csv)):
        raise describe_missing_header(sample, columns)
    return InputFormat(format_name, header_line=header_line)
