import random

import numpy as np
import pytest

from graphstore.arrays import take_rows
from graphstore.format import kb, reader
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import get_shard_path, write_manifest
from graphstore.format.reader import SplitReader
from graphstore.format.writer import write_parquet
from graphstore.io.storage import StoragePath
from tests.random_graphs import random_rows

ROW_GROUP_SIZES = [[7, 1, 12], [], [5] * 12, [3]]


@pytest.fixture(scope="module")
def split_and_rows(tmp_path_factory):
    """Return a reader over uneven shards and row groups, with one empty shard, and the expected rows."""
    root, rows = StoragePath.from_path(tmp_path_factory.mktemp("uneven")), random_rows(random.Random(0), 83)
    files, start = [], 0
    for shard_index, sizes in enumerate(ROW_GROUP_SIZES):
        row_groups = []
        for size in sizes:
            row_groups.append(rows.slice(start, size))
            start += size
        files.append(write_parquet(root, get_shard_path("train", shard_index), kb.SCHEMA, row_groups))
    empty = {key: {} for key in ("key", "options", "inputs", "versions", "side")}
    write_manifest(root, {"task": "kb", "splits": {"train": {}}, **empty}, files)
    return SplitReader.open(Dataset(root), "train"), rows.to_pylist()


def collect_rows(batches):
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("size", [1, 4, 83, 100])
def test_batches_are_full_and_in_input_order(split_and_rows, size):
    split, rows = split_and_rows
    batches = list(split.read_batches(size))
    assert collect_rows(batches) == rows
    assert {batch.num_rows for batch in batches[:-1]} <= {size}


@pytest.mark.parametrize("world_size", [1, 2, 3, 7, 100])
def test_ranks_partition_rows_evenly(split_and_rows, world_size):
    split, rows = split_and_rows
    rows_by_rank = [collect_rows(split.read_shuffled_batches(4, [5], rank, world_size)) for rank in range(world_size)]
    assert sorted((row for rank_rows in rows_by_rank for row in rank_rows), key=lambda row: row["position"]) == rows
    assert max(map(len, rows_by_rank)) - min(map(len, rows_by_rank)) <= 1


def test_seed_determines_order(split_and_rows):
    split, rows = split_and_rows
    first, same_seed, other_seed = (collect_rows(split.read_shuffled_batches(8, [seed])) for seed in (1, 1, 2))
    assert first == same_seed
    assert other_seed != first != rows


def test_reader_selects_rows_and_columns(split_and_rows):
    split, rows = split_and_rows
    selected = split.select(np.arange(83) % 3 == 0)
    assert collect_rows(selected.read_batches(5, ["id"])) == [{"id": row["id"]} for row in rows[::3]]
    assert sorted(row["position"] for row in collect_rows(selected.read_shuffled_batches(5, [0]))) == list(
        range(0, 83, 3)
    )


def test_shuffle_prefetches_at_most_two_windows(split_and_rows, monkeypatch):
    reads, read = [], reader._RowSelection.read
    monkeypatch.setattr(reader, "SHUFFLE_WINDOW", 2)
    monkeypatch.setattr(reader._RowSelection, "read", lambda self, columns: reads.append(self) or read(self, columns))
    batches = split_and_rows[0].read_shuffled_batches(1, [0])
    next(batches)
    batches.close()
    assert 2 <= len(reads) <= 4


@pytest.mark.parametrize("seed", range(10))
def test_take_rows_equals_arrow_take(seed):
    rng = random.Random(seed)
    rows = random_rows(rng, 12).slice(rng.randrange(4))
    indices = np.array(rng.choices(range(rows.num_rows), k=rng.randint(1, 20)))
    for column in rows.columns:
        assert take_rows(column, indices).equals(column.take(indices))
