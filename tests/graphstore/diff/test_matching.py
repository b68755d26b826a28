import numpy as np
import pyarrow as pa
import pytest

from graphstore.diff import matching, scratch
from graphstore.diff.content import Collection
from graphstore.diff.hashing import combine_hashes
from tests.reference import diff as reference


def create_collection(name, records):
    keys, contents = np.array(records, np.int64).reshape(-1, 2).T
    table = pa.record_batch(
        {"key": combine_hashes(keys), "content": combine_hashes(keys, contents), "row": np.arange(len(keys))}
    )
    return Collection([name], lambda: scratch.iterate_batches(table), lambda records: records)


@pytest.mark.parametrize("seed", range(8))
def test_matching_agrees_with_reference(seed, monkeypatch):
    monkeypatch.setattr(scratch, "BATCH_SIZE", 37)
    monkeypatch.setattr(matching, "BUCKET_COUNT", 4 ** (seed % 4 + 1))
    monkeypatch.setattr(matching, "SMALL_JOIN_SIZE", 10)
    rng = np.random.default_rng(seed)
    records = rng.integers(0, [rng.choice([3, 200]), 4], (300 * (seed > 0), 2))
    before, after = (records[rng.random(len(records)) < rng.choice([0.7, 0.98])].tolist() for _ in range(2))
    after += rng.integers(0, 9, (5, 2)).tolist()
    with scratch.create_scratch() as files:
        result = matching.match_records(create_collection("a", before), create_collection("b", after), files)
        before_rows, after_rows = (np.array(side.records.to_pydict().get("row")) for side in result[:2])
        added = [row for rows in result.after.iterate_unmatched_rows() for row in after_rows[rows]]
        removed = [row for rows in result.before.iterate_unmatched_rows() for row in before_rows[rows]]
        changed = [(before_rows[pair["before"]], after_rows[pair["after"]]) for pair in result.changed_rows.to_pylist()]
    assert (added, removed, changed) == reference.match_records(before, after)


def test_scratch_falls_back_from_unusable_cache_and_is_deleted(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOPGRAPH_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch.create_scratch() as files:
        assert files.copy_array(np.arange(3)).tolist() == [0, 1, 2]
        assert len(list(tmp_path.glob("hopgraph-cache-*/*"))) == 1
    assert not list(tmp_path.glob("hopgraph-cache-*/*"))
