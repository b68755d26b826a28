"""Side tables in parts. A table with one part is a file, and a table with several is a directory with the same path.

The rows of a table are the rows of its parts, in the order of their names.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from graphstore.io.cache import memory_map_concatenation
from graphstore.io.storage import FileEntry, StoragePath

type FilesByPath = Mapping[str, FileEntry]


def get_part_path(table_path: str, part_index: int, part_count: int) -> str:
    """Return the relative path of part `part_index` of the side table `table_path`, which has `part_count` parts."""
    if part_count == 1:
        return table_path
    return f"{table_path}/part-{part_index:05d}{posixpath.splitext(table_path)[1]}"


def get_part_pattern(table_path: str) -> str:
    """Return a regular expression that matches the path of any part of `table_path`."""
    return rf"{re.escape(table_path)}(?:/part-\d{{5}}{re.escape(posixpath.splitext(table_path)[1])})?"


def list_parts(files: FilesByPath, table_path: str) -> list[FileEntry]:
    """Return the entries in `files` of the parts of `table_path`, in row order. The list is empty if it has none."""
    return [files[path] for path in sorted(files) if table_path in (path, posixpath.dirname(path))]


def count_rows(files: FilesByPath, table_path: str) -> int:
    return sum(entry["rows"] for entry in list_parts(files, table_path))


def memory_map_table(root: StoragePath, files: FilesByPath, table_path: str) -> pa.RecordBatch:
    """Memory-map the Arrow side table `table_path` below `root` as one contiguous batch."""
    return memory_map_concatenation(root, list_parts(files, table_path))


def read_parquet_parts(
    root: StoragePath, files: FilesByPath, table_path: str, columns: list[str] | None = None
) -> Iterator[pa.Table]:
    """Yield `columns` (default: all) of each part of the Parquet side table `table_path` below `root`."""
    for entry in list_parts(files, table_path):
        with (root / entry["path"]).open() as file:
            yield pq.ParquetFile(file).read(columns)
