"""Readers for the container formats of records: lines, JSON documents, Parquet and separated values."""

import contextlib
import functools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from graphstore.io.streams import is_compressed, open_binary
from graphstore.io.text_files import (
    JsonValue,
    MalformedRecordError,
    parse_json_value,
    read_json_members,
    validate_json_object,
)
from pipelines.readers.cells import SEPARATORS, parse_list_cell, parse_nested_cell
from pipelines.readers.columns import Columns
from pipelines.readers.detection.headers import CONTAINERS
from pipelines.readers.inputs import FileSplit
from pipelines.readers.tables import TableFormat, read_table_rows

Record = dict[str, Any]
"""A question's fields, of the types that its task's Arrow schema declares."""
type RawRecord = JsonValue | dict[str, str] | MalformedRecordError
_PARQUET_BUFFER_BYTES = 1 << 20
"""Without a buffer size, the reader holds a whole column chunk."""


@dataclass(frozen=True)
class Reader[Item]:
    items: Callable[[FileSplit], Iterator[tuple[int, Item]]]
    """Yields each raw item of a file split, with its line or row number."""
    parse: Callable[[Item], Record]
    """Converts one raw item to a record, or raises `MalformedRecordError`."""


def read_lines(file_split: FileSplit) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, line)` for each non-blank line of `file_split`."""
    for first_line, block in file_split.read_line_blocks():
        lines = block.decode().split("\n")
        yield from ((line_number, line) for line_number, line in enumerate(lines, first_line) if line.strip())


def read_array_items(file_split: FileSplit) -> Iterator[tuple[int, JsonValue]]:
    """Yield `(line_number, value)` for each element of the JSON array in the file of `file_split`."""
    return ((line, value) for line, _, value in read_json_members(file_split.file))


def _format_cell(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _format_floats(column: pa.Array) -> pa.Array:
    """Cast floats to strings. Arrow uses an exponent from 11 digits, which would corrupt an ISBN or phone number."""
    texts = pc.if_else(pc.is_nan(column), None, column).cast(pa.string())
    is_long = pc.match_substring_regex(texts, r"e\+1\d$").fill_null(False)
    expanded = [format(Decimal(text), "f") for text in texts.filter(is_long).to_pylist()]
    return pc.replace_with_mask(texts, is_long, pa.array(expanded, pa.string()))


def format_typed_column(column: pa.Array) -> pa.Array:
    """Format a float or timestamp `column` as strings, and return other columns unchanged.

    pandas stores integers as floats if one is missing, and dates as midnight timestamps. Conversion to Python would
    also widen a float32 to 17 digits.
    """
    if pa.types.is_floating(column.type):
        return _format_floats(column)
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        return pa.ListArray.from_arrays(column.offsets, _format_floats(column.values), mask=column.is_null())
    return column


@contextlib.contextmanager
def open_parquet(file: StoragePath) -> Iterator[pq.ParquetFile]:
    """Open `file` for reading in batches. A compressed file is first decompressed to disk, for random access."""
    with contextlib.ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open_binary(file))
        if is_compressed(file):
            shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))
            stream = copy
        try:
            yield pq.ParquetFile(stream, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(f"{file}: cannot read it as Parquet: {' '.join(str(error).split())}") from None


def _to_microsecond_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_to_microsecond_type(field.type)) for field in data_type])
    if pa.types.is_map(data_type):
        return pa.map_(_to_microsecond_type(data_type.key_type), _to_microsecond_type(data_type.item_type))
    if data_type.num_fields:
        return pa.large_list(_to_microsecond_type(data_type.value_type))
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", data_type.tz)
    return pa.type_for_alias(str(data_type).replace("[ns]", "[us]")) if pa.types.is_temporal(data_type) else data_type


def _to_python_compatible(column: pa.Array) -> pa.Array:
    """Format `column` and truncate nanoseconds, whose conversion depends on whether the worker has pandas."""
    column = format_typed_column(column)
    return column.cast(_to_microsecond_type(column.type), safe=False) if "[ns" in str(column.type) else column


def read_parquet_rows(file_split: FileSplit) -> Iterator[tuple[int, str]]:
    """Yield each row of `file_split` as a JSON line, so that Parquet and JSON Lines share one parser."""
    with open_parquet(file_split.file) as parquet_file:
        # Batches are small, since a row may contain a graph of thousands of triples.
        batches = (
            pa.record_batch(list(map(_to_python_compatible, batch.columns)), batch.schema.names)
            for batch in parquet_file.iter_batches(128)
        )
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from enumerate((json.dumps(row, default=_format_cell) for row in rows), 1)


_JSON_LINE_READERS = {"jsonl": read_lines, "parquet": read_parquet_rows}


def parse_json_lines(numbered_lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, RawRecord]]:
    for line_number, line in numbered_lines:
        try:
            yield line_number, parse_json_value(line)
        except MalformedRecordError as error:
            yield line_number, error


def read_raw_records(file_split: FileSplit) -> Iterator[tuple[int, RawRecord]]:
    """Yield each record of any container with its keys as written, or its `MalformedRecordError`."""
    if file_split.input_format.name in _JSON_LINE_READERS:
        return parse_json_lines(_JSON_LINE_READERS[file_split.input_format.name](file_split))
    return (read_array_items if file_split.input_format.name == "json" else read_table_rows)(file_split)


def _parse_item(parse: Callable[[Record], Record], columns: Columns, item: str | tuple[object, TableFormat]) -> Record:
    value, input_format = (parse_json_value(item), None) if isinstance(item, str) else item
    if isinstance(value, MalformedRecordError):
        raise value
    fields: Record = ((input_format and input_format.fields) or columns).extract_fields(
        validate_json_object(value, "a record")
    )
    if input_format and input_format.name in SEPARATORS:
        for names, parse_cell in ((columns.lists, parse_list_cell), (columns.nested, parse_nested_cell)):
            fields |= {name: parse_cell(fields[name]) for name in names if name in fields}
    return parse(fields)


def create_record_readers(parse: Callable[[Record], Record], columns: Columns) -> dict[str, Reader]:
    """Return a `Reader` for each container format, by name.

    `parse` receives a record with the fields of `columns` under their canonical names. `Reader.parse` also accepts a
    JSON line.
    """

    def read_items(file_split: FileSplit) -> Iterator[tuple[int, object]]:
        return ((line_number, (value, file_split.input_format)) for line_number, value in read_raw_records(file_split))

    return dict.fromkeys(CONTAINERS, Reader(read_items, functools.partial(_parse_item, parse, columns)))
