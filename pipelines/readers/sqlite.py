"""Reading the tables of a SQLite file, without changing it or creating a file beside it."""

import contextlib
import functools
import itertools
import pathlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix, is_compressed, open_binary
from pipelines.readers.batches import BATCH_CELLS, format_python_cells

SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3")
LOCK_TIMEOUT_SECONDS = 3.0
_MAGIC = b"SQLite format 3\0"
_WAL_VERSION_OFFSET = 18


class SqliteTable(NamedTuple):
    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    foreign_keys: list[tuple[tuple[str, ...], str, tuple[str, ...]]]
    """The columns, the referenced table and its columns, which are empty for its primary key."""


def _read_header(file: StoragePath) -> bytes:
    with open_binary(file) as stream:
        return stream.read(_WAL_VERSION_OFFSET + 1)


def is_database(file: StoragePath) -> bool:
    return _read_header(file).startswith(_MAGIC) or get_format_suffix(file) in SUFFIXES


def find_log(file: StoragePath) -> StoragePath | None:
    """Return the write-ahead log of the database `file`, unless it is missing or empty."""
    log = StoragePath.from_path(f"{file.resolve_path() if file.is_local else file.uri}-wal")
    return log if log.get_size() else None


def _decode_cell(encoding: str, cell: bytes) -> str:
    """SQLite's text is UTF-8, but it also stores any other bytes that a program passes, here taken as `encoding`."""
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.decode(encoding, "replace")


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _select_cell(column: str, is_key: bool) -> str:
    """Return the SQL for `column`. A blob in a key is spelled in hexadecimal, and any other is not copied."""
    name = _quote_identifier(column)
    blob = f"'0x' || lower(hex({name}))" if is_key else "x''"
    return f"iif(typeof({name}) = 'blob', {blob}, {name})"


@contextlib.contextmanager
def _translate_errors(file: StoragePath) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:
        is_locked = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        remedy = "; close the program that is writing to it, or build from a copy" if is_locked else ""
        raise InputError(f"{file}: cannot read it as a SQLite database: {error}{remedy}") from None


class SqliteDatabase:
    def __init__(self, file: StoragePath, connection: sqlite3.Connection) -> None:
        self._file, self._connection = file, connection
        self._types = connection.execute(
            "SELECT list.name, list.type FROM sqlite_schema JOIN pragma_table_list AS list USING (name) "
            "WHERE sqlite_schema.type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!' "
            "ORDER BY sqlite_schema.rowid"
        ).fetchall()

    def list_derived_tables(self) -> list[tuple[str, str]]:
        """Return the name and the kind of each view and virtual table."""
        kinds = {"view": "view", "virtual": "virtual table"}
        return [(name, kinds[table_type]) for name, table_type in self._types if table_type in kinds]

    def list_tables(self) -> list[SqliteTable]:
        return [self._describe_table(name) for name, table_type in self._types if table_type == "table"]

    def _describe_table(self, name: str) -> SqliteTable:
        columns = self._connection.execute("SELECT name, pk FROM pragma_table_xinfo(?)", [name]).fetchall()
        key = tuple(column for column, position in sorted(columns, key=lambda column: column[1]) if position)
        query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
        foreign_keys = []
        for _, rows in itertools.groupby(self._connection.execute(query, [name]), lambda row: row[0]):
            _, tables, sources, targets = zip(*rows, strict=True)
            foreign_keys.append((sources, tables[0], targets if all(targets) else ()))
        return SqliteTable(name, tuple(column for column, _ in columns), key, foreign_keys)

    def read_batches(self, table: SqliteTable) -> Iterator[list[pa.Array]]:
        """Yield the columns of `table` as text, in storage order and in at least one batch."""
        key_columns = {*table.key, *(column for columns, _, _ in table.foreign_keys for column in columns)}
        cells = ", ".join(_select_cell(column, column in key_columns) for column in table.columns)
        yield [format_python_cells(())] * len(table.columns)
        with _translate_errors(self._file):
            cursor = self._connection.execute(f"SELECT {cells} FROM {_quote_identifier(table.name)} NOT INDEXED")
            while rows := cursor.fetchmany(BATCH_CELLS // len(table.columns)):
                yield list(map(format_python_cells, zip(*rows, strict=True)))


@contextlib.contextmanager
def open_database(file: StoragePath) -> Iterator[SqliteDatabase]:
    """Open one snapshot of `file`."""
    with contextlib.ExitStack() as stack, _translate_errors(file):
        log = find_log(file)
        if log or not file.is_local or is_compressed(file):  # SQLite writes an index beside a log that it reads.
            path = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            for source, suffix in [(file, ""), *([(log, "-wal")] if log else [])]:
                with open_binary(source) as stream, open(f"{path}{suffix}", "wb") as copy:
                    shutil.copyfileobj(stream, copy)
            uri = f"{path.as_uri()}?mode=ro"
        else:
            uses_log = _read_header(file)[_WAL_VERSION_OFFSET:] == b"\2"
            uri = f"{pathlib.Path(file.resolve_path()).as_uri()}?mode=ro&immutable={int(uses_log)}"
        connection = sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, uri=True)
        stack.callback(connection.close)
        connection.text_factory = functools.partial(_decode_cell, file.encoding)
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("BEGIN")
        yield SqliteDatabase(file, connection)
