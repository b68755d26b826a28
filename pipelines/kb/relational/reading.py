"""Reading the tables of a file of any container as text cells."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import MalformedRecordError
from pipelines.kb.relational.detection import LOG_LAYOUT, get_table_name
from pipelines.kb.relational.model import LINE, MAX_COLUMNS, MAX_ROWS, ForeignKey, Origin, RawTable, TableSchema
from pipelines.readers import sqlite, workbooks
from pipelines.readers.batches import BATCH_CELLS, format_arrow_cells, format_python_cells, name_columns
from pipelines.readers.cells import DITTO_MARKS, SEPARATORS, describe_ditto_mark
from pipelines.readers.inputs import FileSplit, MalformedRecordReport
from pipelines.readers.records import open_parquet, read_raw_records
from pipelines.readers.tables import TableFormat, read_table_batches

_RECORD_BATCH_SIZE = 10_000


class Part(NamedTuple):
    """The rows of one table in one file split."""

    table: str
    file: str
    layout: str
    declared: TableSchema = TableSchema()


def _create_batch(lines: np.ndarray, names: Iterable[str], columns: Iterable[pa.Array]) -> pa.Table:
    return pa.table([pa.array(lines, pa.int64()), *columns], [LINE, *names])


def _read_separated(file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport]) -> Iterator[pa.Table]:
    assert isinstance(file_split.input_format, TableFormat)
    names = name_columns(file_split.input_format.names)
    yield _create_batch(np.arange(0), names, [pa.array([], pa.large_string())] * len(names))
    for batch in read_table_batches(file_split):
        errors = dict(batch.errors)
        is_ditto = np.asarray(pc.is_in(batch.cells, pa.array(DITTO_MARKS, batch.cells.type)))[batch.cell_indices]
        for row, column in np.argwhere(is_ditto).tolist():
            errors[int(batch.line_numbers[row])] = describe_ditto_mark(names[column])
        skipped += [file_split.report_malformed_record(line, errors[line], skip_bad) for line in sorted(errors)]
        is_valid = ~is_ditto.any(axis=1)
        yield _create_batch(batch.line_numbers[is_valid], names, map(batch.cells.take, batch.cell_indices[is_valid].T))


def _flatten_record(record: dict, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key} ")
        else:
            yield f"{prefix}{key}".strip() or "column", value


def _read_json(file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport]) -> Iterator[pa.Table]:
    yield _create_batch(np.arange(0), [], [])
    for batch in itertools.batched(read_raw_records(file_split), _RECORD_BATCH_SIZE, strict=False):
        lines, rows = [], []
        for line, record in batch:
            if isinstance(record, dict):
                lines.append(line)
                rows.append(dict(_flatten_record(record)))
            else:
                error = record if isinstance(record, MalformedRecordError) else "a row must be a JSON object"
                skipped.append(file_split.report_malformed_record(line, error, skip_bad))
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        _check_column_count(file_split.file, len(names))
        columns = (format_python_cells([row.get(name) for row in rows]) for name in names)
        yield _create_batch(np.array(lines, np.int64), format_python_cells(names).to_pylist(), columns)


def _read_parquet(file: StoragePath) -> Iterator[pa.Table]:
    with open_parquet(file) as parquet_file:
        first_row, schema = 1, parquet_file.schema_arrow
        batches = parquet_file.iter_batches(max(BATCH_CELLS // max(len(schema), 1), 1))
        for batch in itertools.chain([schema.empty_table()], (pa.table(batch) for batch in batches)):
            while any(map(pa.types.is_struct, batch.schema.types)):
                batch = batch.flatten()
            columns = (format_arrow_cells(column.combine_chunks()) for column in batch.columns)
            yield _create_batch(first_row + np.arange(len(batch)), name_columns(batch.column_names), columns)
            first_row += len(batch)


def _add_partition_columns(file: StoragePath, batch: pa.Table) -> pa.Table:
    """Add a column for each directory `NAME=VALUE` above `file`, as Hive partitions a table."""
    for name, value in re.findall(r"([^/=]+)=([^/]*)/", file.name):
        if name not in batch.column_names:
            cell = pa.scalar("" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value), pa.large_string())
            batch = batch.append_column(name, pa.repeat(cell, len(batch)))
    return batch


def _check_column_count(source: object, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{source} has {column_count:,} columns, and a table may have at most {MAX_COLUMNS:,}")


def _read_sqlite(file: StoragePath, notes: list[str]) -> Iterator[tuple[Part, Iterator[pa.Table]]]:
    def read_batches(database: sqlite.SqliteDatabase, table: sqlite.SqliteTable) -> Iterator[pa.Table]:
        first_row = 1
        for columns in database.read_batches(table):
            yield _create_batch(first_row + np.arange(len(columns[0])), name_columns(table.columns), columns)
            first_row += len(columns[0])

    with sqlite.open_database(file) as database:
        notes += [f"{file.name}: the {kind} {name!r} is skipped" for name, kind in database.list_derived_tables()]
        for table in database.list_tables():
            foreign_keys = tuple(
                ForeignKey(tuple(name_columns(columns)), target, tuple(name_columns(references)))
                for columns, target, references in table.foreign_keys
            )
            declared = TableSchema(tuple(name_columns(table.key)) or None, foreign_keys=foreign_keys)
            yield Part(table.name or "table", file.name, "sqlite", declared), read_batches(database, table)


def read_parts(
    file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport], notes: list[str]
) -> Iterator[tuple[Part, Iterator[pa.Table]]]:
    """Yield each table of `file_split` with its batches, at least one, which must be consumed before the next table.

    With `skip_bad`, malformed records are reported in `skipped`. Skipped views and sheets are reported in `notes`.
    """
    file, layout = file_split.file, file_split.input_format.name
    part = Part(get_table_name(file), file.name, layout)
    if layout == "sqlite":
        yield from _read_sqlite(file, notes)
    elif layout == "workbook":
        for sheet in workbooks.read_sheets(file, notes):
            batch = _create_batch(sheet.row_numbers, sheet.names, sheet.columns)
            yield part._replace(table=sheet.name or part.table), iter([batch])
    elif layout != LOG_LAYOUT:
        read_text = _read_separated if layout in SEPARATORS else _read_json
        batches = _read_parquet(file) if layout == "parquet" else read_text(file_split, skip_bad, skipped)
        yield part, (_add_partition_columns(file, batch) for batch in batches)


def _refuse_copies(name: str, origins: Iterable[Origin]) -> None:
    """Refuse the table `name` if two containers hold equally many of its rows, as a database and its export do."""
    first_origins: dict[int, Origin] = {}
    for origin in origins:
        first = first_origins.setdefault(origin.row_count, origin)
        if origin.row_count and first.layout != origin.layout and not {first.layout, origin.layout} <= set(SEPARATORS):
            raise InputError(
                f"{first.file} and {origin.file} each hold {origin.row_count:,} rows of {name!r}; pass only one of "
                "them or, if their rows differ, save both in one format"
            )


def merge_parts(parts: Iterable[tuple[Part, pa.Table]]) -> Iterator[RawTable]:
    """Concatenate the `parts` that have the same table name, without copying their cells."""
    groups: dict[str, list[tuple[Part, pa.Table]]] = {}
    for part, cells in parts:
        groups.setdefault(part.table, []).append((part, cells))
    for name, group in groups.items():
        first, first_cells = group[0]
        for part, cells in group:
            if set(cells.column_names) != set(first_cells.column_names) and not part.layout.startswith("json"):
                raise InputError(f"{first.file} and {part.file} hold different tables named {name!r}; rename one")
        merged = pa.concat_tables([cells for _, cells in group], promote_options="default")
        _check_column_count(f"{first.file}: {name!r}", merged.num_columns - 1)
        if len(merged) > MAX_ROWS:
            raise InputError(f"{first.file}: {name!r} has {len(merged):,} rows, and the limit is {MAX_ROWS:,}")
        origins = tuple(
            Origin(*source, sum(len(cells) for _, cells in items))
            for source, items in itertools.groupby(group, lambda item: (item[0].file, item[0].layout))
        )
        _refuse_copies(name, origins)
        yield RawTable(name, merged, origins, first.declared)
