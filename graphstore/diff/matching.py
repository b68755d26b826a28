"""Matches the records of two collections by their hashes."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.diff.content import Collection
from graphstore.diff.hashing import combine_hashes
from graphstore.diff.scratch import BATCH_SIZE, Scratch, iterate_batches, iterate_slices
from graphstore.errors import HopgraphError

BUCKET_COUNT = 1 << 23
SMALL_JOIN_SIZE = 1 << 18
"""With this many records or fewer, another pass over buckets saves no time."""
MEMORY_LIMIT = "512MB"
_JOIN_THREAD_COUNT = 2
"""DuckDB needs a minimum of memory for each thread."""
_SIDES = ("before", "after")
_PAIRING_QUERY = """
    SELECT before.row AS before, after.row AS after
    FROM (SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY row) AS occurrence FROM before {filter}) before
    JOIN (SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY row) AS occurrence FROM after {filter}) after
    USING ({columns}, occurrence)
    ORDER BY after.row
"""

type _BatchReader = Callable[[], Iterable[pa.RecordBatch]]


class Candidates:
    """The `records` of one collection that may differ, and a mask of those that have a counterpart in the other."""

    def __init__(self, records: pa.RecordBatch, scratch: Scratch) -> None:
        self.records = records
        self.is_matched = scratch.copy_array(np.zeros(len(records), bool))

    def iterate_unmatched_rows(self) -> Iterator[np.ndarray]:
        for rows in iterate_slices(len(self.records)):
            if len(indices := np.flatnonzero(~self.is_matched[rows])):
                yield indices + rows.start

    def count_unmatched(self) -> int:
        return len(self.records) - int(np.count_nonzero(self.is_matched))


class Matching(NamedTuple):
    """The unmatched records of `before` were removed, and those of `after` were added."""

    before: Candidates
    after: Candidates
    changed_rows: pa.RecordBatch
    """The row indices, `before` and `after`, of the two versions of each changed record."""


def _drop_equal_buckets(readers: Sequence[_BatchReader], key: str, seed: int, scratch: Scratch) -> list[pa.RecordBatch]:
    """Return the records of the two `readers`, except those in a hash bucket whose `key`s have the same sum in both."""
    sum_differences = np.zeros(BUCKET_COUNT, np.uint64)

    def get_buckets(records: pa.RecordBatch) -> np.ndarray:
        return (combine_hashes(records[key].to_numpy(), seed) & (BUCKET_COUNT - 1)).view(np.int64)

    for read_batches, operation in zip(readers, (np.add, np.subtract), strict=True):
        for records in read_batches():
            operation.at(sum_differences, get_buckets(records), records[key].to_numpy())
    is_different = sum_differences != 0
    if not is_different.any():
        return [pa.record_batch({}) for _ in readers]
    return [
        scratch.store_batches(records.filter(is_different[get_buckets(records)]) for records in read_batches())
        for read_batches in readers
    ]


def _select_candidates(readers: Sequence[_BatchReader], key: str, scratch: Scratch) -> list[Candidates]:
    """Drop most of the equal records, which is much faster than a join. Repeat for as long as that halves them."""
    tables = _drop_equal_buckets(readers, key, 0, scratch)
    for seed in itertools.count(1):
        if (record_count := sum(map(len, tables))) <= SMALL_JOIN_SIZE:
            break
        tables = _drop_equal_buckets([functools.partial(iterate_batches, t) for t in tables], key, seed, scratch)
        if 2 * sum(map(len, tables)) > record_count:
            break
    return [Candidates(table, scratch) for table in tables]


def _read_unmatched_keys(candidates: Candidates, keys: Sequence[str]) -> pa.RecordBatchReader:
    records = candidates.records.select(keys)
    schema = records.schema.append(pa.field("row", pa.int64()))
    batches = (records.take(rows).append_column("row", pa.array(rows)) for rows in candidates.iterate_unmatched_rows())
    return pa.RecordBatchReader.from_batches(schema, batches)


def _pair_records(
    sides: Sequence[Candidates], keys: Sequence[str], scratch: Scratch, *, unique_only: bool
) -> Iterator[pa.RecordBatch]:
    """Match the unmatched records of the two `sides` that agree in the columns `keys`, and yield their row indices.

    Records of one side that share `keys[0]` are skipped if `unique_only` is set, and otherwise matched in row order.
    """
    if not all(candidates.count_unmatched() for candidates in sides):
        return
    import duckdb

    row_filter = f"QUALIFY count(*) OVER (PARTITION BY {keys[0]}) = 1" if unique_only else ""
    query = _PAIRING_QUERY.format(key=keys[0], columns=", ".join(keys), filter=row_filter)
    settings = {
        "memory_limit": MEMORY_LIMIT,
        "threads": str(_JOIN_THREAD_COUNT),
        "temp_directory": scratch.create_path(),
        "autoinstall_known_extensions": "false",
        "autoload_known_extensions": "false",
    }
    try:
        with contextlib.closing(duckdb.connect(config=dict(settings))) as connection:
            connection.execute("SET enable_progress_bar = false")
            for name, candidates in zip(_SIDES, sides, strict=True):
                connection.from_arrow(_read_unmatched_keys(candidates, keys)).create(name)
            for pairs in connection.sql(query).to_arrow_reader(BATCH_SIZE):
                for name, candidates in zip(_SIDES, sides, strict=True):
                    candidates.is_matched[pairs[name].to_numpy()] = True
                yield pairs
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise HopgraphError(f"cannot join the records in {scratch.directory}: {error}") from None
    except RuntimeError as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # DuckDB wraps it.
            raise KeyboardInterrupt from None
        raise


def match_records(before: Collection | None, after: Collection | None, scratch: Scratch) -> Matching:
    """Match the records of `before` and `after`. One of them may be None, which stands for an empty collection."""
    collection = before or after
    assert collection is not None
    is_equal = before and after and before.checksums == after.checksums
    readers = [side.read_batches if side and not is_equal else list for side in (before, after)]
    sides = _select_candidates(readers, collection.equality_keys[-1], scratch)
    for key in collection.equality_keys:
        for _ in _pair_records(sides, [key], scratch, unique_only=False):
            pass
    changed_rows = (
        pairs for keys in collection.identity_keys for pairs in _pair_records(sides, keys, scratch, unique_only=True)
    )
    return Matching(sides[0], sides[1], scratch.store_batches(changed_rows))
