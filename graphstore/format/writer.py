"""Deterministic writers for the files of a data set: the same content always gives the same bytes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from graphstore.format.digest import ContentDigest
from graphstore.io.storage import FileEntry, StoragePath, format_json

type ReportLine = Mapping[str, object]
"""One line of the rejects or of the warnings."""

_TABLE_ROW_GROUP_SIZE = 1 << 20


def _publish_if_changed(
    root: StoragePath, path: str, temporary_path: str, row_count: int, content_hash: str
) -> FileEntry:
    entry = FileEntry(
        path=path,
        rows=row_count,
        bytes=os.path.getsize(temporary_path),
        sha256=StoragePath(temporary_path).compute_sha256(),
        content=content_hash,
    )
    if not is_intact(root, entry):
        root.publish_file(path, temporary_path, entry["sha256"])
    return entry


def write_bytes(root: StoragePath, path: str, data: bytes, row_count: int = 0, content_hash: str = "") -> FileEntry:
    """Write `data` to `root / path`, and return its manifest entry with `row_count` and `content_hash`."""
    with (root / path).create_temporary_path() as temporary_path:
        Path(temporary_path).write_bytes(data)
        return _publish_if_changed(root, path, temporary_path, row_count, content_hash)


def is_intact(root: StoragePath, entry: FileEntry) -> bool:
    """Return whether the file of `entry` below `root` has the recorded size and checksum."""
    file = root / entry["path"]
    return file.get_size() == entry["bytes"] and file.compute_sha256() == entry["sha256"]


def _read_blocks_until_error(file: StoragePath) -> Iterator[bytes]:
    with contextlib.suppress(OSError):
        yield from file.read_blocks()


def copy_verified_file(source_root: StoragePath, root: StoragePath, entry: FileEntry) -> bool:
    """Copy the file of `entry` from `source_root` to `root`. Return False instead if it is missing or damaged."""
    if is_intact(root, entry):
        return True
    digest = hashlib.sha256()
    with (root / entry["path"]).create_temporary_path() as temporary_path:
        with open(temporary_path, "wb") as stream:
            for block in _read_blocks_until_error(source_root / entry["path"]):
                digest.update(block)
                stream.write(block)
        if is_verified := digest.hexdigest() == entry["sha256"]:
            root.publish_file(entry["path"], temporary_path, entry["sha256"])
    return is_verified


def _get_integer_encodings(schema: pa.Schema) -> dict[str, str]:
    """Delta encoding is smaller than plain encoding, faster to write and read, and supported by Spark and DuckDB."""
    leaf_types = {
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name: getattr(
            field.type, "value_type", field.type
        )
        for field in schema
    }
    return {path: "DELTA_BINARY_PACKED" for path, leaf_type in leaf_types.items() if pa.types.is_integer(leaf_type)}


def write_parquet(root: StoragePath, path: str, schema: pa.Schema, row_groups: Iterable[pa.RecordBatch]) -> FileEntry:
    """Write the non-empty `row_groups` with `schema` to `root / path`, and return the manifest entry."""
    digest, row_count = ContentDigest(), 0
    writer_options = {
        "use_dictionary": False,
        "column_encoding": _get_integer_encodings(schema),
        "write_statistics": False,
    }
    with (root / path).create_temporary_path() as temporary_path:
        with (
            pa.OSFile(temporary_path, "wb") as sink,
            pq.ParquetWriter(sink, schema, compression="zstd", **writer_options) as writer,
        ):
            for batch in row_groups:
                if batch.num_rows:
                    writer.write_batch(batch)
                    digest.update(batch)
                    row_count += batch.num_rows
        return _publish_if_changed(root, path, temporary_path, row_count, digest.hexdigest())


def write_table(root: StoragePath, path: str, table: pa.Table) -> FileEntry:
    """Write `table` to `root / path` as Parquet, and return the manifest entry."""
    return write_parquet(root, path, table.schema, table.combine_chunks().to_batches(_TABLE_ROW_GROUP_SIZE))


def write_arrow(local_path: str, table: pa.Table | pa.RecordBatch) -> None:
    """Write `table` to `local_path` as an uncompressed Arrow IPC file."""
    with pa.OSFile(local_path, "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write(table)


def write_mappable(root: StoragePath, path: str, batch: pa.RecordBatch) -> FileEntry:
    """Write `batch` to `root / path` as an Arrow file for `memory_map_table`, and return the manifest entry."""
    digest = ContentDigest()
    digest.update(batch)
    with (root / path).create_temporary_path() as temporary_path:
        write_arrow(temporary_path, batch)
        return _publish_if_changed(root, path, temporary_path, batch.num_rows, digest.hexdigest())


class ReportWriter:
    """Appends rejects or warnings to a temporary JSON Lines file.

    The content hash omits their file names and line numbers, which depend on how the input was saved.
    """

    def __init__(self, root: StoragePath, path: str, stream: BinaryIO) -> None:
        self._root, self._path, self._stream = root, path, stream
        self._digest, self._row_count = hashlib.sha256(b"["), 0  # Of one JSON array with an item for each line.

    def write(self, lines: Iterable[ReportLine]) -> list[int]:
        """Append `lines`, and return their start and end offsets in the file."""
        start = self._stream.tell()
        for line in lines:
            self._stream.write(f"{format_json(line)}\n".encode())
            item = json.dumps([line.get(key) for key in ("split", "id", "position", "reason")])
            self._digest.update(f"{', ' if self._row_count else ''}{item}".encode())
            self._row_count += 1
        return [start, self._stream.tell()]

    def publish(self) -> FileEntry:
        """Close and publish the file, and return its manifest entry."""
        self._stream.close()
        self._digest.update(b"]")
        return _publish_if_changed(self._root, self._path, self._stream.name, self._row_count, self._digest.hexdigest())


@contextlib.contextmanager
def open_report(root: StoragePath, path: str) -> Iterator[ReportWriter]:
    """Yield the writer of the report `root / path`, which is discarded unless the block publishes it."""
    with (root / path).create_temporary_path() as temporary_path, open(temporary_path, "wb") as stream:
        yield ReportWriter(root, path, stream)
