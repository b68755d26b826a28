import numpy as np
import pyarrow as pa
import pytest

from graphstore.io.storage import StoragePath
from pipelines.build import partitioning
from pipelines.build.staging import Staging


def create_skewed_rows(seed, row_count=20_000):
    rng = np.random.default_rng(seed)
    keys = pa.array([f"shared prefix {number}" for number in rng.zipf(1.3, row_count)])
    return keys, rng.integers(2**64, size=row_count, dtype=np.uint64), np.ones(row_count, np.int64)


def choose_boundaries(keys, hashes, weights, groups):
    return partitioning.choose_boundaries(
        partitioning.sample_keys(keys.take(rows), hashes[rows], weights[rows]) for rows in groups
    )


@pytest.mark.parametrize("seed", range(3))
def test_partitions_are_bounded_and_independent_of_order_splits_and_repeats(monkeypatch, seed):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 1024)
    keys, *_ = rows = create_skewed_rows(seed)
    boundaries = choose_boundaries(*rows, [np.arange(len(keys))])
    groups = np.array_split(np.random.default_rng(seed).permutation(len(keys)), 7)
    assert choose_boundaries(*rows, [*groups, groups[0]]) == boundaries
    indices = partitioning.assign_partitions(keys, boundaries)
    for index in range(len(boundaries) + 1):
        largest_key_count = max(entry["counts"] for entry in keys.filter(indices == index).value_counts().to_pylist())
        assert (indices == index).sum() - largest_key_count < 1400


def test_consumers_read_their_rows_in_producer_order(tmp_path):
    staging, references = Staging(StoragePath.from_path(tmp_path)), []
    for name, values in (("a", [5, 0, 4, 1]), ("b", []), ("c", [1, 9])):
        rows = pa.record_batch({"x": pa.array(values, pa.int64())})
        partitioning.stage_partitions(
            staging, name, rows, partitioning.assign_partitions(rows["x"], pa.array([2, 3])), 3
        )
        references += partitioning.list_references(name, 3)
    partitions = [
        partitioning.read_partition(staging, [reference for key, reference in references if key == index])
        for index in range(3)
    ]
    assert [partition["x"].to_pylist() for partition in partitions] == [[0, 1, 1], [], [5, 4, 9]]


def test_empty_partitions_take_no_space(tmp_path):
    rows = pa.record_batch({"name": pa.array(["name"] * 100_000, pa.large_string())})
    partitioning.stage_slices(Staging(StoragePath.from_path(tmp_path)), "rows", rows, [0] * 20 + [len(rows)] + [0] * 20)
    assert (tmp_path / "rows.arrow").stat().st_size < 1.1 * rows.nbytes
