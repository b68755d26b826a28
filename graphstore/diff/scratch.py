"""Temporary arrays and tables on the local disk."""

import contextlib
import itertools
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from graphstore.io.buffer_files import map_buffer_files, write_buffer_files
from graphstore.io.filesystems import get_cache_directory
from graphstore.io.storage import PARTIAL_PREFIX, report_full_disk

BATCH_SIZE = 1 << 16


def iterate_slices(row_count: int) -> Iterator[slice]:
    """Divide `row_count` rows into slices of `BATCH_SIZE`."""
    return (slice(start, min(start + BATCH_SIZE, row_count)) for start in range(0, row_count, BATCH_SIZE))


def iterate_batches(table: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return (table[rows] for rows in iterate_slices(len(table)))


class Scratch:
    """Stores data in the local `directory`, and maps it into memory."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def create_path(self) -> str:
        return os.path.join(self.directory, uuid.uuid4().hex)

    def store_batches(self, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
        """Return the concatenation of `batches`, which has no columns if there are no batches."""
        batches = iter(batches)
        write_buffer_files(path := self.create_path(), itertools.chain([next(batches, pa.record_batch({}))], batches))
        return map_buffer_files(path)

    def copy_array(self, array: np.ndarray) -> np.ndarray:
        """Return a writable copy of the one-dimensional `array`."""
        with open(path := self.create_path(), "wb") as file:
            file.write(array.data)
        return np.asarray(np.memmap(path, array.dtype)) if len(array) else array.copy()


@contextlib.contextmanager
def create_scratch() -> Iterator[Scratch]:
    """Yield a `Scratch` in the cache directory that is deleted on exit."""
    cache = get_cache_directory()
    with report_full_disk(cache), tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=cache) as directory:
        yield Scratch(directory)
