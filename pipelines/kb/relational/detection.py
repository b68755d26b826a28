"""Listing the files of a source, and recognizing tables."""

import itertools
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

from graphstore.errors import InputError
from graphstore.format.manifest import RECIPE
from graphstore.io.storage import NamedPath, StoragePath
from graphstore.io.streams import get_format_suffix
from pipelines.kb.relational.naming import NAME_WORDS, is_id_name, split_identifier
from pipelines.readers import sqlite, workbooks
from pipelines.readers.cells import SEPARATORS
from pipelines.readers.columns import normalize_column_name
from pipelines.readers.detection.headers import (
    detect_container,
    find_table_header,
    has_data_number,
    refuse_data_above_header,
)
from pipelines.readers.detection.sample import MAX_HEAD_LINES, TextSample
from pipelines.readers.detection.shapes import get_case_shape
from pipelines.readers.tables import TableFormat

LOG_LAYOUT = "sqlite-log"
_TEXT_SUFFIXES = (".csv", ".tsv", ".psv", ".tab", ".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", *sqlite.SUFFIXES, *workbooks.SUFFIXES)
_PART_NAME = re.compile(r"part[-_.]?\d.*|data_\d+(\..*)?|\d{6}_\d+(\..*)?")
"""The names that Spark, Arrow, DuckDB and Hive give to the files of one table."""
_MIN_ROWS_FOR_HEADER = 5
"""Among so many triples, the relation of the first is likely to recur."""
_HIDDEN_PATH = re.compile(r"(^|/)([._]|~\$)")


@dataclass(frozen=True)
class RelationalFormat(TableFormat):
    """The format of a file whose rows are entities."""

    has_evident_header: bool = True
    """Whether the first row differs enough from the others to rule out a list of triples."""


def _list_directory(directory: StoragePath, other_suffixes: Collection[str]) -> list[StoragePath]:
    paths = [path for path in directory.list_files() if not _HIDDEN_PATH.search(path)]
    outputs = tuple(f"{posixpath.dirname(path)}/" for path in paths if posixpath.basename(path) in (RECIPE, "run.json"))
    suffixes = {path: get_format_suffix(directory / path) for path in paths if not path.startswith(outputs)}
    paths = [path for path, suffix in suffixes.items() if suffix in (*_TABLE_SUFFIXES, *other_suffixes)]
    if not (paths := paths or [path for path, suffix in suffixes.items() if suffix == ".txt"]):
        raise InputError(f"{directory} holds no file with the suffix of a table: {' '.join(_TABLE_SUFFIXES)}")
    names = (path if _find_table_name(path) else f"{directory.name}/{path}" for path in paths)
    return [
        NamedPath((directory / path).uri, name, encoding=directory.encoding)
        for path, name in zip(paths, names, strict=True)
    ]


def list_source_files(source: StoragePath, other_suffixes: Collection[str] = ()) -> list[StoragePath]:
    """Return `source`, or the tables and the files with `other_suffixes` below it if it is a directory.

    A SQLite file is followed by its write-ahead log, so that the build key covers the changes in it.
    """
    if _is_sqlite_companion(source):
        return []
    files: list[StoragePath] = []
    for file in _list_directory(source, other_suffixes) if source.is_directory() else [source]:
        may_have_log = file.is_local or get_format_suffix(file) in sqlite.SUFFIXES
        files += filter(None, [file, sqlite.find_log(file) if may_have_log else None])
    return files


def _is_sqlite_companion(file: StoragePath) -> bool:
    return file.uri.endswith(("-wal", "-shm")) and StoragePath(file.uri[: -len("-wal")]).is_file()


def _find_table_name(path: str) -> str | None:
    *directories, name = path.split("/")
    if _PART_NAME.fullmatch(name):
        name = next((directory for directory in reversed(directories) if "=" not in directory), "")
    return re.sub(r"(?i)(?<=.)(\.[a-z]\w{1,6})?(\.(gz|bz2|xz|zst|zip))?$", "", name, count=1) or None


def get_table_name(file: StoragePath) -> str:
    """Return the name of `file` without its suffixes or, if it is a part of a table, that of its directory."""
    return _find_table_name(file.name) or "table"


def detect_database_format(file: StoragePath) -> RelationalFormat | None:
    """Return the format of a SQLite file, its log or a workbook, or None for any other `file`."""
    if get_format_suffix(file) in workbooks.SUFFIXES:
        return RelationalFormat("workbook", by_line=False)
    if _is_sqlite_companion(file):
        return RelationalFormat(LOG_LAYOUT, by_line=False)
    return RelationalFormat("sqlite", by_line=False) if sqlite.is_database(file) else None


def _is_evident_header(names: tuple[str, ...], rows: list[list[str]]) -> bool:
    """Whether `names` are words that do not recur in their columns, and are unlikely to be a triple."""
    columns = list(itertools.zip_longest(*(row for row in rows if tuple(row) != names), fillvalue=""))
    if any(name and name in column for name, column in zip(names, columns, strict=False)):
        return False
    if has_data_number(names):
        return False
    has_usual_name = any(is_id_name(name) or split_identifier(name)[-1] in NAME_WORDS for name in names if name)
    shapes = ({get_case_shape(cell) for cell in column if cell} for column in columns)
    is_unlike = any(shape and get_case_shape(name) not in shape for name, shape in zip(names, shapes, strict=False))
    return (
        has_usual_name or len(names) > 3 or (len(names) > 1 and len(rows) >= (2 if is_unlike else _MIN_ROWS_FOR_HEADER))
    )


def detect_table_format(file: StoragePath, format_name: str | None = None) -> RelationalFormat:
    """Return the format of `file`, which holds tables. `format_name` names its container, if the user did."""
    if database_format := detect_database_format(file):
        return database_format
    if (format_name := format_name or detect_container(file)) and format_name not in SEPARATORS:
        return RelationalFormat(format_name, by_line=format_name == "jsonl")
    header = find_table_header(sample := TextSample(file), format_name)
    refuse_data_above_header(sample, header)
    rows = itertools.islice(sample.iterate_rows(header.format_name), MAX_HEAD_LINES)
    return RelationalFormat(
        header.format_name,
        header_line=header.last_line,
        quoted=True,
        names=header.names,
        keys=(normalize_column_name(next(filter(None, header.names))),),  # A later header is found by this column.
        has_evident_header=_is_evident_header(
            header.names, [row.cells for row in rows if row.first_line > header.last_line]
        ),
    )
