"""The start of a text file, parsed under each separator."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from graphstore.errors import InputError
from graphstore.io import text_files
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix, open_text
from pipelines.readers.cells import SEPARATORS, parse_row, split_cells, trim_cells

MAX_HEAD_LINES = 100
_SAMPLE_BYTES = 1 << 20
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


class SampleRow(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def refuse_workbook(file: StoragePath) -> None:
    if get_format_suffix(file) in _WORKBOOK_SUFFIXES:
        raise InputError(f"{file} is a workbook; save its sheet as CSV (UTF-8)")


class TextSample:
    """The whole lines in about the first megabyte of `file`."""

    def __init__(self, file: StoragePath) -> None:
        refuse_workbook(file)
        self.file = file
        with open_text(file) as stream:
            self.lines = text_files.split_lines(
                file, *next(text_files.read_line_blocks(file, stream, size=_SAMPLE_BYTES), (1, b""))
            )

    @functools.cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first `MAX_HEAD_LINES` lines that are not blank, with their line numbers."""
        numbered = ((line_number, line) for line_number, line in enumerate(self.lines, 1) if line.strip())
        return list(itertools.islice(numbered, MAX_HEAD_LINES))

    def iterate_rows(self, format_name: str) -> Iterator[SampleRow]:
        """Yield the rows that are not empty. A line with invalid quoting is split at every separator."""
        separator, index = SEPARATORS[format_name], 0
        while index < len(self.lines):
            line = self.lines[index]
            cells, line_count = parse_row(self.lines, index, separator) if '"' in line else (line.split(separator), 1)
            if not isinstance(cells, list):
                cells, line_count = split_cells(line, separator), 1
            if trimmed := trim_cells(cells):
                yield SampleRow(index + 1, index + line_count, trimmed)
            index += line_count
