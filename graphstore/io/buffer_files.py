"""Concatenates record batches on disk, one file for each buffer, so that the result need not fit in memory."""

import os
from collections import Counter
from collections.abc import Buffer, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets

_HEADER_FILE = "header"


def _get_offset_type(data_type: pa.DataType) -> type[np.signedinteger] | None:
    """Return the type of the offsets of a string or list type, or None for any other `data_type`."""
    if pa.types.is_large_string(data_type) or pa.types.is_large_list(data_type):
        return np.int64
    return np.int32 if pa.types.is_string(data_type) or pa.types.is_list(data_type) else None


class _BufferWriter:
    """Appends arrays to the files of `directory`. A column's files are named after its path of child indices."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._item_counts: Counter[str] = Counter()
        self._nullable_names: set[str] = set()

    def _append_bytes(self, name: str, data: Buffer) -> None:
        with open(os.path.join(self._directory, name), "ab") as file:
            file.write(data)

    def _mark_nulls(self, name: str, start: int, is_null: np.ndarray) -> None:
        """Extend the validity bitmap of `name` with rows from `start` on. All other bits stay set."""
        self._nullable_names.add(name)
        self._extend_bitmap(name, start + len(is_null))
        validity = ~np.packbits(np.append(np.zeros(start % 8, bool), is_null), bitorder="little")
        bitmap = np.memmap(os.path.join(self._directory, f"{name}.validity"), offset=start // 8, shape=len(validity))
        bitmap &= validity

    def _extend_bitmap(self, name: str, row_count: int) -> None:
        with open(os.path.join(self._directory, f"{name}.validity"), "ab") as file:
            file.write(b"\xff" * ((row_count + 7) // 8 - file.tell()))

    def finish(self) -> None:
        for name in self._nullable_names:
            self._extend_bitmap(name, self._item_counts[f"{name}.rows"])

    def append(self, name: str, array: pa.Array) -> None:
        if not len(array):
            return
        start = self._item_counts[f"{name}.rows"]
        self._item_counts[f"{name}.rows"] += len(array)
        if array.null_count:
            self._mark_nulls(name, start, array.is_null().to_numpy(zero_copy_only=False))
        if pa.types.is_struct(array.type):
            for index in range(array.type.num_fields):
                self.append(f"{name}-{index}", array.field(index))
        elif offset_type := _get_offset_type(array.type):
            offsets = get_offsets(array).astype(np.int64)
            first, last = offsets[[0, -1]].tolist()
            offsets += self._item_counts[name] - first
            self._item_counts[name] += last - first
            if self._item_counts[name] > np.iinfo(offset_type).max:
                raise OverflowError(f"a column of type {array.type} needs 64-bit offsets")
            self._append_bytes(f"{name}.offsets", offsets[bool(start) :].astype(offset_type))
            if array.type.num_fields:
                self.append(f"{name}-0", array.values[first:last])
            else:
                self._append_bytes(f"{name}.values", memoryview(array.buffers()[2] or b"")[first:last])
        else:
            array = array.cast(pa.uint8()) if pa.types.is_boolean(array.type) else array
            width = array.type.byte_width
            self._append_bytes(f"{name}.values", array.buffers()[1].slice(array.offset * width, len(array) * width))


def write_buffer_files(directory: str, batches: Iterable[pa.RecordBatch]) -> None:
    """Concatenate `batches`, at least one, in the new `directory`. The schema is that of the first batch."""
    os.makedirs(directory)
    writer, schema, row_count = _BufferWriter(directory), None, 0
    for batch in batches:
        schema, row_count = schema or batch.schema, row_count + batch.num_rows
        for index, column in enumerate(batch.columns):
            writer.append(str(index), column)
    writer.finish()
    assert schema is not None
    Path(directory, _HEADER_FILE).write_bytes(row_count.to_bytes(8) + schema.serialize().to_pybytes())


def memory_map_file(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer() if file.size() else pa.py_buffer(b"")


def _pack_bits(values: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def _map_array(prefix: str, data_type: pa.DataType, length: int) -> pa.Array:
    if not length:
        return pa.array([], data_type)
    validity = memory_map_file(f"{prefix}.validity") if os.path.exists(f"{prefix}.validity") else None
    buffers, child_length = [validity], length
    if offset_type := _get_offset_type(data_type):
        buffers.append(offsets := memory_map_file(f"{prefix}.offsets"))
        child_length = int(np.frombuffer(offsets, offset_type)[-1])
    if not data_type.num_fields:
        values = memory_map_file(f"{prefix}.values")
        buffers.append(_pack_bits(np.frombuffer(values, np.uint8)) if pa.types.is_boolean(data_type) else values)
    children = [
        _map_array(f"{prefix}-{index}", data_type.field(index).type, child_length)
        for index in range(data_type.num_fields)
    ]
    return pa.Array.from_buffers(data_type, length, buffers, children=children or None)


def map_buffer_files(directory: str) -> pa.RecordBatch:
    """Memory-map the batch that `write_buffer_files` wrote to `directory`."""
    header = Path(directory, _HEADER_FILE).read_bytes()
    row_count, schema = int.from_bytes(header[:8]), pa.ipc.read_schema(pa.py_buffer(header[8:]))
    columns = [_map_array(os.path.join(directory, str(i)), field.type, row_count) for i, field in enumerate(schema)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
