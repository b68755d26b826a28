"""KBs as records: triples in JSON or Parquet, and wide tables in any container."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from graphstore.arrays import get_offsets
from graphstore.errors import format_excerpt
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import MalformedRecordError, validate_json_object, validate_json_string
from pipelines.kb.columns import TRIPLE_COLUMNS
from pipelines.readers.cells import DITTO_MARKS, LIST_CHARACTERS, SEPARATORS, describe_ditto_mark, parse_list_cell
from pipelines.readers.columns import Columns, normalize_column_name
from pipelines.readers.detection.headers import order_keys
from pipelines.readers.detection.triples import describe_unknown_columns, refuse_ambiguous_relation
from pipelines.readers.inputs import FileSplit, MalformedRecordReport
from pipelines.readers.records import RawRecord, format_typed_column, open_parquet, parse_json_lines, read_raw_records
from pipelines.readers.rows import LineBlock, mark_containing, read_indexed_lines
from pipelines.readers.tables import TableBatch, TableFormat, get_filled_mask, list_named_rows, read_table_batches

_TRIPLE_BATCH_SIZE = 100_000
STATEMENT_COLUMNS = ("head", "relation", "tail", "line")
TRIPLES = pa.schema(zip(STATEMENT_COLUMNS, [*[pa.large_string()] * 3, pa.int64()], strict=True))
_INDEX_COLUMN_NAMES = ("", "Unnamed: 0", "__index_level_0__")
"""The column names under which pandas saves its index."""

type Statement = tuple[str | int, ...]
"""A head, a relation, a tail, a line number and, for a JSON array, a record index."""


def detect_records_format(file: StoragePath, name: str, keys: Sequence[str], columns: Columns) -> TableFormat:
    """Return the format of a JSON or Parquet `file`: a wide table if it has one of `keys`, else triples."""
    input_format = TableFormat(name, name == "jsonl", fields=columns)
    rows = [
        row
        for _, row in itertools.islice(read_raw_records(FileSplit(file, input_format, "", 0)), 100)
        if isinstance(row, dict)
    ]
    names = list(dict.fromkeys(name for row in rows for name in row))
    if ordered_keys := order_keys(names, keys):
        return TableFormat(name, name == "jsonl", keys=ordered_keys)
    if names and not columns.count_matching_columns(names):
        raise describe_unknown_columns(file, names, keys)
    if names:
        refuse_ambiguous_relation(file, names, columns, [[str(row.get(name)) for name in names] for row in rows])
    return input_format


def _format_value(value: object, column: str) -> str:
    return json.dumps(value) if isinstance(value, bool) else validate_json_string(value, column)


def _refuse_ditto_marks(row: Mapping[str, object]) -> None:
    for column, cell in row.items():
        if cell in DITTO_MARKS:
            raise MalformedRecordError(describe_ditto_mark(column))


def _parse_wide_row(record: RawRecord, key: str) -> list[tuple[str, ...]]:
    if not isinstance(record, dict):
        record = validate_json_object(record, "a row")  # Raises the error.
    entity, pairs = "", []
    for column_index, (column, cell) in enumerate(record.items()):
        if normalize_column_name(column) == key:
            entity = "" if cell is None else _format_value(cell, column)
        elif column not in _INDEX_COLUMN_NAMES:
            values = parse_list_cell(cell, "|") if isinstance(cell, str) else cell
            for value in values if isinstance(values, list) else [cell]:
                if value is not None and (text := _format_value(value, column)):
                    pairs.append((validate_json_string(column, "a column's name"), text))
        elif column_index and not column:
            raise MalformedRecordError(f"{format_excerpt(str(cell))} is in a column with no name")
    if pairs and not entity:
        raise MalformedRecordError(f"the key {key!r} is empty")
    return [(entity, *pair) for pair in pairs]


def _parse_triple_record(record: RawRecord, columns: Columns) -> list[tuple[str, ...]]:
    if not (isinstance(record, list) and len(record) == 3):
        fields = columns.extract_fields(validate_json_object(record, "a triple"))
        record = [fields.get(field) for field in columns.required]
    texts = [
        "" if value is None else _format_value(value, field)
        for field, value in zip(columns.required, record, strict=True)
    ]
    if any(texts) and not all(texts):
        raise MalformedRecordError(f"the {columns.required[texts.index('')]} is empty")
    return [tuple(texts)] if any(texts) else []


def _parse_statements(
    file_split: FileSplit,
    input_format: TableFormat,
    records: Iterable[tuple[int, RawRecord]],
    skip_bad: bool,
    skipped: list[MalformedRecordReport],
) -> Iterator[Statement]:
    for line_number, record in records:
        try:
            if isinstance(record, MalformedRecordError):
                raise record
            if input_format.keys:
                if input_format.name in SEPARATORS and isinstance(record, dict):
                    _refuse_ditto_marks(record)
                triples = _parse_wide_row(record, input_format.keys[0])
            else:
                triples = _parse_triple_record(record, input_format.fields or TRIPLE_COLUMNS)
            for triple in triples:
                yield *triple, line_number
        except MalformedRecordError as error:
            skipped.append(file_split.report_malformed_record(line_number, error, skip_bad))


def get_ditto_mask(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(cells, pa.array(DITTO_MARKS, cells.type)))


def _extract_plain_triples(input_format: TableFormat, batch: TableBatch) -> tuple[pa.Table, np.ndarray]:
    """Return the triples of the rows that have a key and at most one value in each named cell, and the other rows."""
    cells, cell_indices, names = batch.cells, batch.cell_indices, input_format.names
    key_index = list(map(normalize_column_name, names)).index(input_format.keys[0])
    is_filled = get_filled_mask(cells)[cell_indices]
    is_special = (mark_containing(cells, LIST_CHARACTERS.encode()) | get_ditto_mask(cells))[cell_indices]
    is_unnamed = np.array([index > 0 and not name for index, name in enumerate(names)])
    is_plain = is_filled[:, key_index] & ~(is_special | (is_filled & is_unnamed)).any(axis=1)
    is_relation = np.array([index != key_index and name not in _INDEX_COLUMN_NAMES for index, name in enumerate(names)])
    rows, columns = np.nonzero(is_filled & is_relation & is_plain[:, None])
    parts = [
        cells.take(cell_indices[rows, key_index]),
        pa.array(names, cells.type).take(columns),
        cells.take(cell_indices[rows, columns]),
        batch.line_numbers[rows],
    ]
    return pa.table(parts, STATEMENT_COLUMNS), np.flatnonzero(~is_plain)


def _read_wide_table(
    file_split: FileSplit, input_format: TableFormat, skip_bad: bool, skipped: list[MalformedRecordReport]
) -> Iterator[pa.Table]:
    for batch in read_table_batches(file_split):
        triples, other_rows = _extract_plain_triples(input_format, batch)
        statements = _parse_statements(
            file_split, input_format, list_named_rows(input_format.names, batch, other_rows), skip_bad, skipped
        )
        yield sort_by_line([triples, *batch_statements(statements)])


def _read_wide_array(
    file_split: FileSplit, input_format: TableFormat, skip_bad: bool, skipped: list[MalformedRecordReport]
) -> Iterator[pa.Table]:
    """The records of a JSON array may share a line, so each triple also gets its `record` index."""
    statements = (
        (*statement, index)
        for index, record in enumerate(read_raw_records(file_split))
        for statement in _parse_statements(file_split, input_format, [record], skip_bad, skipped)
    )
    return batch_statements(statements, (*STATEMENT_COLUMNS, "record"))


def _read_parquet_triples(
    file_split: FileSplit, columns: Columns, skip_bad: bool, skipped: list[MalformedRecordReport]
) -> Iterator[pa.Table]:
    """Read by column, without Python objects, since the largest KBs are stored as Parquet."""
    with open_parquet(file_split.file) as parquet_file:
        names, first_row = parquet_file.schema_arrow.names, 1
        column_names = [names[columns.find_indices(names)[field]] for field in columns.required]
        for batch in parquet_file.iter_batches(_TRIPLE_BATCH_SIZE, columns=column_names):
            texts = [
                pc.utf8_trim_whitespace(format_typed_column(batch[name]).cast(pa.large_string())).fill_null("")
                for name in column_names
            ]
            filled = np.array([np.diff(get_offsets(text)) > 0 for text in texts])
            for row in np.flatnonzero(filled.any(0) & ~filled.all(0)).tolist():
                error = f"the {columns.required[int(filled[:, row].argmin())]} is empty"
                skipped.append(file_split.report_malformed_record(first_row + row, error, skip_bad))
            triples = pa.table([*texts, first_row + np.arange(len(batch))], STATEMENT_COLUMNS)
            yield triples if filled.all() else triples.filter(filled.all(0))
            first_row += len(batch)


def _parse_uniform_lines(lines: LineBlock, columns: Columns) -> list[pa.Array] | None:
    """Parse `lines` with Arrow. Return None unless all are objects with the same keys and non-empty strings."""
    texts = lines.to_arrow()
    # Checked first, since Arrow aborts the process if one of its blocks starts with `null`.
    if pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}")).false_count:
        return None
    try:
        names = list(json.loads(texts[0].as_py()))
        schema = pa.schema(dict.fromkeys(names, pa.string()))
        options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        table = pyarrow.json.read_json(pa.BufferReader(lines.content), parse_options=options)
        table.validate(full=True)
    except ValueError, RecursionError, pa.ArrowException:
        return None
    if len(table) != len(texts) or not columns.count_matching_columns(names) or columns.validate_header(names):
        return None
    parts = [pc.utf8_trim_whitespace(table.column(columns.find_indices(names)[part])) for part in columns.required]
    return parts if all(not part.null_count and pc.min(pc.binary_length(part)).as_py() for part in parts) else None


def _read_json_lines_triples(
    file_split: FileSplit, input_format: TableFormat, skip_bad: bool, skipped: list[MalformedRecordReport]
) -> Iterator[pa.Table]:
    for lines in read_indexed_lines(file_split):
        if parts := _parse_uniform_lines(lines, input_format.fields or TRIPLE_COLUMNS):
            yield pa.table([*parts, lines.numbers], STATEMENT_COLUMNS)
        else:
            numbered = zip(lines.numbers.tolist(), lines.decode_lines(slice(None)), strict=True)
            records = parse_json_lines((line_number, line) for line_number, line in numbered if line.strip())
            yield from batch_statements(_parse_statements(file_split, input_format, records, skip_bad, skipped))


def batch_statements(statements: Iterator[Statement], names: Sequence[str] = STATEMENT_COLUMNS) -> Iterator[pa.Table]:
    """Yield `statements` in tables with the column `names`."""
    while batch := list(itertools.islice(statements, _TRIPLE_BATCH_SIZE)):
        yield pa.table([[statement[index] for statement in batch] for index in range(len(names))], names)


def sort_by_line(tables: Iterable[pa.Table]) -> pa.Table:
    filled = [table.cast(TRIPLES) for table in tables if len(table)] or [TRIPLES.empty_table()]
    return pa.concat_tables(filled).sort_by("line") if len(filled) > 1 else filled[0]


def read_records(file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport]) -> Iterator[pa.Table]:
    """Yield the triples of `file_split`. With `skip_bad`, malformed records are reported in `skipped`."""
    input_format = file_split.input_format
    assert isinstance(input_format, TableFormat)
    if input_format.name == "parquet" and input_format.fields:
        return _read_parquet_triples(file_split, input_format.fields, skip_bad, skipped)
    if input_format.name == "jsonl" and input_format.fields:
        return _read_json_lines_triples(file_split, input_format, skip_bad, skipped)
    if input_format.name == "json" and input_format.keys:
        return _read_wide_array(file_split, input_format, skip_bad, skipped)
    if input_format.name in SEPARATORS and input_format.keys:
        return _read_wide_table(file_split, input_format, skip_bad, skipped)
    return batch_statements(
        _parse_statements(file_split, input_format, read_raw_records(file_split), skip_bad, skipped)
    )
