import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphstore.errors import InputError
from graphstore.format.parts import get_part_path, memory_map_table, read_parquet_parts
from graphstore.format.writer import write_mappable, write_parquet
from graphstore.io.storage import StoragePath

SCHEMA = pa.schema(
    {
        "number": pa.uint64(),
        "flag": pa.bool_(),
        "text": pa.large_string(),
        "words": pa.list_(pa.string()),
        "links": pa.large_list(pa.struct({"target": pa.int32(), "weight": pa.float32()})),
    },
    {"key": "value"},
)


def create_random_batch(rng, row_count):
    def create_row():
        row = {
            "number": rng.getrandbits(64),
            "flag": rng.random() < 0.5,
            "text": "é" * rng.randrange(3),
            "words": [rng.choice(["", "ab", None]) for _ in range(rng.randrange(3))],
            "links": [{"target": rng.randrange(9), "weight": 0.5} for _ in range(rng.randrange(3))],
        }
        return {name: value for name, value in row.items() if rng.random() < 0.9}

    return pa.RecordBatch.from_pylist([create_row() for _ in range(row_count)], SCHEMA)


@pytest.mark.parametrize("seed", range(20))
def test_mapped_parts_equal_the_whole_table(tmp_path, seed):
    rng, root = random.Random(seed), StoragePath.from_path(tmp_path)
    batch = create_random_batch(rng, rng.choice([0, 1, 40]))
    bounds = [0, *sorted(rng.choices(range(len(batch) + 1), k=rng.randrange(4))), len(batch)]
    part_count = len(bounds) - 1
    entries = [
        write_mappable(root, get_part_path("table.arrow", index, part_count), batch[bounds[index] : bounds[index + 1]])
        for index in range(part_count)
    ]
    mapped = memory_map_table(root, {entry["path"]: entry for entry in reversed(entries)}, "table.arrow")
    mapped.validate(full=True)
    assert mapped.equals(batch, check_metadata=True)


def test_cached_concatenation_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HOPGRAPH_CACHE", str(tmp_path / "cache"))
    root, batch = StoragePath.from_path(tmp_path), pa.record_batch({"x": [1]})
    entries = [write_mappable(root, get_part_path("table.arrow", index, 2), batch) for index in range(2)]
    memory_map_table(root, {entry["path"]: entry for entry in entries}, "table.arrow")
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "cache").iterdir()] == [0o700]


@pytest.mark.parametrize("part_count", [1, 3])
def test_other_tools_read_a_table_by_its_path(tmp_path, part_count):
    root, batches = StoragePath.from_path(tmp_path), [pa.record_batch({"x": [n]}) for n in range(part_count)]
    entries = [
        write_parquet(root, get_part_path("table.parquet", index, part_count), batch.schema, [batch])
        for index, batch in enumerate(batches)
    ]
    parts = read_parquet_parts(root, {entry["path"]: entry for entry in entries}, "table.parquet")
    assert pq.read_table(tmp_path / "table.parquet") == pa.concat_tables(parts) == pa.Table.from_batches(batches)


def test_replaced_part_is_refused_and_not_cached(tmp_path):
    root = StoragePath.from_path(tmp_path)

    def write_part(index, value):
        return write_mappable(root, get_part_path("table.arrow", index, 2), pa.record_batch({"x": [value]}))

    files = {entry["path"]: entry for entry in (write_part(0, "first"), write_part(1, "second"))}
    write_part(1, "other")
    with pytest.raises(InputError, match=r"part-00001\.arrow has changed"):
        memory_map_table(root, files, "table.arrow")
    write_part(1, "second")
    assert memory_map_table(root, files, "table.arrow")["x"].to_pylist() == ["first", "second"]


def write_text_parts(directory, texts):
    root = StoragePath.from_path(directory)
    entries = [
        write_mappable(root, get_part_path("table.arrow", index, len(texts)), pa.record_batch({"text": [text]}))
        for index, text in enumerate(texts)
    ]
    return {entry["path"]: entry for entry in entries}


def read_texts(directory, files):
    return memory_map_table(StoragePath.from_path(directory), files, "table.arrow")["text"].to_pylist()


@pytest.mark.parametrize("name", ["header", "0.offsets", "0.values"])
@pytest.mark.parametrize("size", [None, 0, 1])
def test_damaged_cache_entry_is_written_again(tmp_path, monkeypatch, name, size):
    monkeypatch.setenv("HOPGRAPH_CACHE", str(tmp_path / "cache"))
    files = write_text_parts(tmp_path, ["a", "b"])
    read_texts(tmp_path, files)
    [file] = tmp_path.glob(f"cache/*/columns/{name}")
    content = file.read_bytes()
    file.unlink()
    if size is not None:
        file.write_bytes(content[:size])
    assert read_texts(tmp_path, files) == ["a", "b"]


def test_parts_are_mapped_without_a_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOPGRAPH_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert read_texts(tmp_path, write_text_parts(tmp_path, ["a", "b"])) == ["a", "b"]
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("hopgraph-cache-*")] == [0o700]
