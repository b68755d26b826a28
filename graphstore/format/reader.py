"""Reading a split in bounded memory: sequentially, or shuffled and sharded across ranks."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphstore.arrays import take_rows
from graphstore.format.dataset import Dataset, create_stale_error
from graphstore.format.writer import is_intact
from graphstore.io.storage import FileEntry, StoragePath

SHUFFLE_WINDOW = 8
"""The number of row groups that are shuffled together. One window is consumed while the next is prefetched."""


@dataclass(eq=False)
class _VerifiedShard:
    """A shard whose checksum matched `entry` while the file had `version`."""

    root: StoragePath
    entry: FileEntry
    version: object

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The version is compared after the read, so that a replacement during the read is detected too."""
        file = self.root / self.entry["path"]
        try:
            with file.open() as stream:
                yield stream
        except Exception:
            if not is_intact(self.root, self.entry):
                raise create_stale_error(self.root) from None
            raise
        if (version := file.get_size_and_version()) != self.version:
            if not is_intact(self.root, self.entry):
                raise create_stale_error(self.root)
            self.version = version


@dataclass(frozen=True, eq=False)
class _RowSelection:
    """The indices of the selected rows of one row group."""

    shard: _VerifiedShard
    row_group: int
    rows: np.ndarray

    def read(self, columns: Sequence[str] | None) -> pa.Table:
        """Read `columns` of the whole row group."""
        with self.shard.open() as file:
            return pq.ParquetFile(file).read_row_group(self.row_group, columns)

    def filter_by_mask(self, selector: slice | np.ndarray) -> _RowSelection:
        return _RowSelection(self.shard, self.row_group, self.rows[selector])


_Shuffle = Callable[[pa.Table, np.ndarray], np.ndarray]
"""Permutes row indices of a table."""


def _shuffle_runs(rows: np.ndarray, values: pa.Array, max_run_length: int, rng: np.random.Generator) -> np.ndarray:
    """Shuffle `rows` so that those with equal `values` stay adjacent, in runs of up to `max_run_length`."""
    keys = values.dictionary_encode().indices.to_numpy()[rows]
    order = np.argsort(keys, kind="stable")
    rows, keys = rows[order], keys[order]
    run_indices = np.cumsum((np.arange(len(keys)) - keys.searchsorted(keys)) % max_run_length == 0) - 1
    return rows[np.argsort(rng.permutation(run_indices[-1] + 1)[run_indices], kind="stable")]


def _read_window(
    parts: Sequence[_RowSelection], columns: Sequence[str] | None, shuffle: _Shuffle | None
) -> pa.RecordBatch:
    """Read the selected rows of `parts` as one batch."""
    table = pa.concat_tables(row_groups := [part.read(columns) for part in parts])
    starts = np.cumsum([0, *map(len, row_groups[:-1])])
    rows = np.concatenate([start + part.rows for start, part in zip(starts, parts, strict=True)])
    if shuffle is None and len(rows) == len(table):
        return table.combine_chunks().to_batches()[0]
    rows = rows if shuffle is None else shuffle(table, rows)
    # Release each column once it is copied. Otherwise three copies of the window would be in memory.
    schema, remaining_columns = table.schema, table.columns
    del table, row_groups
    return pa.record_batch([take_rows(remaining_columns.pop(0).combine_chunks(), rows) for _ in schema], schema=schema)


def _prefetch_windows(
    windows: Iterable[Sequence[_RowSelection]], columns: Sequence[str] | None, shuffle: _Shuffle | None = None
) -> Iterator[pa.RecordBatch]:
    """Start decoding the first window now, and each later one while the caller consumes its predecessor."""
    executor = ThreadPoolExecutor(1)
    futures = (executor.submit(_read_window, window, columns, shuffle) for window in windows)
    pending = list(itertools.islice(futures, 1))

    def iterate_results() -> Iterator[pa.RecordBatch]:
        with executor:
            while pending:
                pending.extend(itertools.islice(futures, 1))
                yield pending.pop(0).result()

    return iterate_results()


def _rebatch(chunks: Iterable[pa.RecordBatch], batch_size: int) -> Iterator[pa.RecordBatch]:
    pending: list[pa.RecordBatch] = []
    capacity = batch_size
    for chunk in chunks:
        start = 0
        while start < chunk.num_rows:
            pending.append(chunk.slice(start, capacity))
            start, capacity = start + capacity, capacity - pending[-1].num_rows
            if not capacity:
                yield pa.concat_batches(pending) if len(pending) > 1 else pending[0]
                pending, capacity = [], batch_size
    if pending:
        yield pa.concat_batches(pending)


class SplitReader:
    """A selection of rows of a split. It holds only indices, so it is cheap to filter and to send to a worker."""

    def __init__(self, parts: Iterable[_RowSelection]) -> None:
        self._parts = [part for part in parts if len(part.rows)]

    @classmethod
    def open(cls, dataset: Dataset, split: str) -> SplitReader:
        """Select all rows of `split`, after verifying the checksum of each shard."""
        return cls.from_shards(dataset, dataset.list_shards(split))

    @classmethod
    def from_shards(cls, dataset: Dataset, shards: Iterable[FileEntry]) -> SplitReader:
        """Select all rows of `shards`, which are entries of the manifest of `dataset`, after verifying them."""
        parts = []
        with dataset.guard_reads():
            for entry in shards:
                shard = _VerifiedShard(dataset.root, entry, dataset.verify_file(entry).get_size_and_version())
                with shard.open() as file:
                    metadata = pq.read_metadata(file)
                for index in range(metadata.num_row_groups):
                    parts.append(
                        _RowSelection(shard, index, np.arange(metadata.row_group(index).num_rows, dtype=np.int32))
                    )
        return cls(parts)

    @classmethod
    def concatenate(cls, readers: Iterable[SplitReader]) -> SplitReader:
        return cls(part for reader in readers for part in reader._parts)

    def __len__(self) -> int:
        return sum(len(part.rows) for part in self._parts)

    def _iterate_with_offsets(self) -> Iterator[tuple[_RowSelection, int]]:
        start = 0
        for part in self._parts:
            yield part, start
            start += len(part.rows)

    def select(self, row_mask: np.ndarray) -> SplitReader:
        """Select the rows for which `row_mask`, of shape [len(self)], is true."""
        return SplitReader(
            part.filter_by_mask(row_mask[start : start + len(part.rows)])
            for part, start in self._iterate_with_offsets()
        )

    def select_rank(self, rank: int, world_size: int) -> SplitReader:
        """Select the contiguous rows of `rank`. The row counts of the `world_size` ranks differ by at most one."""
        start_row, end_row = len(self) * rank // world_size, len(self) * (rank + 1) // world_size
        return SplitReader(
            part.filter_by_mask(slice(max(start_row - start, 0), max(end_row - start, 0)))
            for part, start in self._iterate_with_offsets()
        )

    def read_row_groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield a batch per row group, in input order, with `columns` or by default all columns."""
        return _prefetch_windows(([part] for part in self._parts), columns)

    def read_batches(self, batch_size: int, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield `columns` in input order, in batches of `batch_size` rows. The last batch may be smaller."""
        return _rebatch(self.read_row_groups(columns), batch_size)

    def read_shuffled_batches(
        self,
        batch_size: int,
        seed: Sequence[int],
        rank: int = 0,
        world_size: int = 1,
        columns: Sequence[str] | None = None,
        together: str | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Yield the shuffled batches of one rank. With the same seed, each row goes to exactly one rank.

        Args:
            batch_size: The row count of every batch but the last.
            seed: The entropy of the shuffle.
            rank: The index of this reader, below `world_size`.
            world_size: The number of readers.
            columns: The columns to read; by default all.
            together: A column. Within a window, rows with equal values stay adjacent, in runs of up to `batch_size`.
        """
        rng = np.random.default_rng([*seed, 1 + rank])

        def shuffle(table: pa.Table, rows: np.ndarray) -> np.ndarray:
            rows = rng.permutation(rows)
            return _shuffle_runs(rows, table[together].combine_chunks(), batch_size, rng) if together else rows

        order = np.random.default_rng([*seed, 0]).permutation(len(self._parts))
        parts = SplitReader(self._parts[index] for index in order).select_rank(rank, world_size)._parts
        windows = (parts[start : start + SHUFFLE_WINDOW] for start in range(0, len(parts), SHUFFLE_WINDOW))
        return _rebatch(_prefetch_windows(windows, columns, shuffle), batch_size)
