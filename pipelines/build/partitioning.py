"""Range partitioning of staged tables, with boundaries that depend only on the content of the data.

1. Each producer stages `sample_keys` of its rows.
2. One step calls `choose_boundaries` on all samples.
3. Each producer calls `assign_partitions` and `stage_partitions`, and returns `list_references`.
4. `GroupByPartition` groups the references, and each consumer calls `read_partition`.

The weight of a row estimates the bytes of memory that its consumer needs for it.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pipelines.build.staging import BatchReference, PartitionReferences, Staging

PARTITION_WEIGHT = 192 << 20
"""The weight of a partition, until there are `_PREFERRED_MAX_PARTITIONS`."""
_PREFERRED_MAX_PARTITIONS, _MAX_WEIGHT_FACTOR = 128, 8
"""Beyond this count, partitions grow by up to this factor, since a shuffle has a batch per producer and partition."""
_SAMPLES_PER_PARTITION = 128


def get_partition_weight(total_weight: float) -> float:
    """Return the target weight of a partition of data with `total_weight`."""
    return float(
        np.clip(total_weight / _PREFERRED_MAX_PARTITIONS, PARTITION_WEIGHT, PARTITION_WEIGHT * _MAX_WEIGHT_FACTOR)
    )


def count_partitions(total_weight: float) -> int:
    """Return the number of partitions for `total_weight`, for data that is divided by hash or by row number."""
    return max(1, int(np.ceil(total_weight / get_partition_weight(total_weight))))


def select_sample(hashes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a sample of rows, and the weight that each represents.

    Args:
        hashes: A uniform uint64 hash of each row's content, so that the sample is independent of order and of splits.
        weights: The weight of each row, to which its probability is proportional.
    """
    interval = max(PARTITION_WEIGHT // _SAMPLES_PER_PARTITION, 1)
    indices = np.flatnonzero((hashes >> np.uint64(32)).view(np.int64) * interval >> 32 < weights)
    return indices, np.maximum(weights[indices], interval).astype(np.int64)


def sample_keys(keys: pa.Array, hashes: np.ndarray, weights: np.ndarray) -> pa.Table:
    """Return the `key`, `hash` and `weight` of the rows that `select_sample` selects, given the `keys` of all rows."""
    indices, sample_weights = select_sample(hashes, weights)
    return pa.table({"key": keys.take(indices), "hash": hashes[indices], "weight": sample_weights})


def choose_boundaries(samples: Iterable[pa.Table]) -> pa.Array:
    """Return the sorted first keys of all partitions but the first, given the `samples` of all producers.

    Equal rows count once. Rows with one key share a partition, so a key that outweighs a partition gets its own.
    """
    distinct = pa.concat_tables(samples).group_by(["key", "hash", "weight"], use_threads=False).aggregate([])
    totals = distinct.group_by("key", use_threads=False).aggregate([("weight", "sum")]).sort_by("key")
    weights = totals["weight_sum"].to_numpy()
    max_weight = weights.sum() / count_partitions(weights.sum())
    start_indices, weight = [], 0
    for index, key_weight in enumerate(weights.tolist()):
        if index and (weight >= max_weight or key_weight > max_weight):
            start_indices.append(index)
            weight = 0
        weight += key_weight
    return totals["key"].take(pa.array(start_indices, pa.int64())).combine_chunks()


def assign_partitions(keys: pa.Array, boundaries: pa.Array) -> np.ndarray:
    """Return the partition index of each of `keys`."""
    if not len(boundaries):
        return np.zeros(len(keys), np.int64)
    return pc.search_sorted(boundaries, keys, side="right").to_numpy().view(np.int64)


def stage_partitions(
    staging: Staging, name: str, rows: pa.RecordBatch, partition_indices: np.ndarray, partition_count: int
) -> np.ndarray:
    """Stage `rows` as the table `name`, with one batch for each partition, and return their order in it.

    `partition_indices` has the partition of each row. The rows of a partition keep their relative order.
    """
    # numpy sorts narrow integers by radix.
    order = np.argsort(partition_indices.astype(np.min_scalar_type(partition_count)), kind="stable")
    sizes = np.bincount(partition_indices, minlength=partition_count)
    stage_slices(staging, name, rows.take(order) if partition_count > 1 else rows, sizes)
    return order


def stage_hash_partitions(
    staging: Staging, name: str, rows: pa.RecordBatch, keys: pa.Array, partition_count: int
) -> None:
    """Like `stage_partitions`, but by the hash of each row's string or binary value in `keys`."""
    partition_indices = np.zeros(len(rows), np.int64)
    if partition_count > 1:
        hashes = map(xxhash.xxh32_intdigest, keys.cast(pa.large_binary()).to_pylist())
        partition_indices = np.fromiter(hashes, np.int64, len(rows)) % partition_count
    stage_partitions(staging, name, rows, partition_indices, partition_count)


def stage_slices(staging: Staging, name: str, rows: pa.RecordBatch, sizes: Iterable[int]) -> None:
    """Stage `rows` as the table `name`, in consecutive batches of `sizes`."""
    lengths = np.fromiter(sizes, np.int64)
    staging.write_batches(name, rows.schema, map(rows.slice, np.cumsum(lengths) - lengths, lengths, strict=True))


def stage_key_ranges(staging: Staging, name: str, rows: pa.RecordBatch, partition_count: int) -> np.ndarray:
    """Stage `rows` as the table `name`, with one batch for each equal range of keys, and return the batch sizes.

    `rows` are sorted by their column `key`, a uniform uint64 hash.
    """
    first_keys = np.array([(index << 64) // partition_count for index in range(partition_count)], np.uint64)
    sizes = np.diff(rows["key"].to_numpy().searchsorted(first_keys), append=len(rows))
    stage_slices(staging, name, rows, sizes)
    return sizes


def list_references(name: str, partition_count: int) -> PartitionReferences:
    """Return the references to the batches of the table `name`. Empty ones are included, so every partition exists."""
    return [(index, BatchReference(name, index)) for index in range(partition_count)]


def read_partition(staging: Staging, references: Iterable[BatchReference]) -> pa.Table:
    """Return the batches of `references`, at least one, as one table with a chunk for each."""
    return pa.Table.from_batches(map(staging.read_batch, references))
