"""Inputs, data sets and runs on an S3 server and on a Cloud Storage emulator, including server failures."""

import concurrent.futures
import gzip
import os
import time

import pyarrow as pa
import pytest

import hopgraph
from graphstore.format.manifest import get_dataset_directory
from graphstore.format.writer import write_bytes, write_mappable
from graphstore.io import cache, filesystems
from graphstore.io.patterns import expand_pattern
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import read_numbered_lines
from pipelines.build.output import BuildOutput
from pipelines.build.staging import Staging
from tests.builds import read_stored_files, upload_inputs
from tests.helpers import wait_until, write_file
from tests.servers import object_store

DOWNLOAD_REQUESTS = r"^GET (/bucket/\S|.*alt=media)"


@pytest.fixture(scope="module", params=["s3", "gs"])
def store(request):
    with object_store(request.param) as server:
        yield server


@pytest.fixture
def root(store):
    return StoragePath.from_path(store.create_directory_uri())


@pytest.fixture(scope="module")
def input_files(tmp_path_factory):
    directory, questions = tmp_path_factory.mktemp("inputs"), "what is after [a]\tb\nwhat is before [c]\tb\n"
    contents = {"kb": "a|next|b\nb|next|c\n"} | dict.fromkeys(("train", "dev", "test"), questions)
    return {role: write_file(directory / f"{role}.txt", content) for role, content in contents.items()}


@pytest.fixture(scope="module")
def local_dataset(input_files, tmp_path_factory):
    hopgraph.build("kb", out=(out := tmp_path_factory.mktemp("dataset")), progress=False, **input_files)
    return out


@pytest.fixture
def minimal_retries(monkeypatch):
    monkeypatch.setattr(filesystems, "S3_ATTEMPTS", 1)
    monkeypatch.setattr(filesystems, "GCS_RETRY_SECONDS", 1)
    filesystems._create_filesystem.cache_clear()
    yield
    filesystems._create_filesystem.cache_clear()


def test_build_train_and_evaluate_work_on_object_store(root, local_dataset, input_files, tmp_path):
    keywords = upload_inputs(input_files, root / "inputs") | {"kb": f"{root}/inputs/k*.txt"}
    hopgraph.build("kb", out=f"{root}/data", workers=1, **keywords)
    assert read_stored_files(root / "data") == read_stored_files(local_dataset)
    assert hopgraph.verify(f"{root}/data") == []
    for data, run in ((f"{root}/data", f"{root}/run"), (local_dataset, tmp_path / "run")):
        hopgraph.train(data, out=run, epochs=1, no_ray=True, progress=False)
    remote, local = (hopgraph.evaluate(run, split="test") for run in (f"{root}/run", tmp_path / "run"))
    assert (remote["rows"], remote["f1"]) == (local["rows"], local["f1"])


def test_glob_patterns_match_as_on_local_disk(root, tmp_path):
    names = ["b.txt", "a.txt", "a[1].txt", "a1.txt", ".hidden.txt", "x[2]/c.txt", "x[2]/deep/d.txt", "e.csv"]
    matches = {
        "*.txt": ["a.txt", "a1.txt", "a[1].txt", "b.txt"],
        "a[1].txt": ["a[1].txt"],
        "[ab].txt": ["a.txt", "b.txt"],
        "x[2]/*.txt": ["x[2]/c.txt"],
        "x[2]/**": ["x[2]/c.txt", "x[2]/deep/d.txt"],
        "**/[cde].*": ["e.csv", "x[2]/c.txt", "x[2]/deep/d.txt"],
    }
    for directory in (root, StoragePath.from_path(tmp_path)):
        for name in names:
            (directory / name).write_bytes(b"x")
        for pattern, expected in matches.items():
            assert expand_pattern(directory / pattern) == [directory / name for name in expected]
        with pytest.raises(hopgraph.InputError, match="none matches"):
            expand_pattern(directory / "*.json")


def test_interrupted_upload_keeps_previous_object(store, root, minimal_retries):
    file = root / "big"
    file.write_bytes(b"old")
    later_parts = r"partNumber=2|(?i:content-range): bytes (?!0-)"
    with store.dropping(later_parts), pytest.raises(hopgraph.HopgraphError, match=f"storage server failed on {file}"):
        file.write_bytes(bytes(25_000_001))
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_failed_start_of_multipart_upload_keeps_previous_object(store, root, minimal_retries):
    (root / "big").write_bytes(b"old")
    with store.dropping(r"^POST .*\?uploads"), pytest.raises(filesystems.StoreError):
        (root / "big").write_bytes(bytes(filesystems.S3_PART_BYTES))
    assert (root / "big").read_bytes() == b"old"


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_upload_to_slow_server_buffers_one_chunk(store, root, monkeypatch):
    monkeypatch.setattr(filesystems, "S3_CONCURRENT_PARTS", 1)
    data, initial_bytes = os.urandom(2 * filesystems.S3_PART_BYTES + 1), pa.total_allocated_bytes()
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        with store.inject_fault("delay", "partNumber=") as has_matched:
            upload = executor.submit((root / "big").write_bytes, data)
            wait_until(has_matched)
            concurrent.futures.wait([upload], timeout=0.3)
            assert pa.total_allocated_bytes() - initial_bytes <= filesystems.S3_PART_BYTES
        upload.result()
    assert (root / "big").read_bytes() == data


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_late_chunk_is_retried_after_the_first_retry_limit(store, root, minimal_retries, monkeypatch):
    monkeypatch.setattr(filesystems, "GCS_RETRY_SECONDS", 3)
    monkeypatch.setattr(filesystems, "GCS_CHUNK_BYTES", 1 << 18)
    data = os.urandom(3 * filesystems.GCS_CHUNK_BYTES + 1)
    last_full_chunk = rf"(?i:content-range): bytes \d+-{len(data) - 2}/"
    with (
        concurrent.futures.ThreadPoolExecutor(1) as executor,
        store.inject_fault("drop-once", last_full_chunk) as was_dropped,
    ):
        with store.inject_fault("delay", "(?i:content-range): bytes 0-") as has_matched:
            upload = executor.submit((root / "big").write_bytes, data)
            wait_until(has_matched)
            time.sleep(filesystems.GCS_RETRY_SECONDS)
        upload.result()
        assert was_dropped()
    assert (root / "big").read_bytes() == data


def test_failed_download_raises_store_error(store, root, minimal_retries):
    (root / "kb.txt.gz").write_bytes(gzip.compress(b"a|r|b\n"))
    with store.dropping(DOWNLOAD_REQUESTS), pytest.raises(filesystems.StoreError):
        list(read_numbered_lines(root / "kb.txt.gz"))


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_build_reports_server_failure_and_resumes(store, root, local_dataset, input_files, minimal_retries):
    with store.dropping("PUT .*/dev/part-"), pytest.raises(filesystems.StoreError, match=r"dev/part-00000\.parquet"):
        hopgraph.build("kb", out=root.uri, workers=1, **input_files)
    with pytest.raises(hopgraph.InputError, match="unfinished"):
        hopgraph.info(root.uri)
    with store.dropping("PUT .*/kb/"):  # The finished files are kept.
        hopgraph.build("kb", out=root.uri, workers=1, **input_files)
    assert read_stored_files(root) == read_stored_files(local_dataset)


def test_error_names_missing_bucket(store):
    with pytest.raises((OSError, hopgraph.HopgraphError), match="://nowhere/file"):
        StoragePath(store.root.replace("bucket", "nowhere/file")).write_bytes(b"x")


def test_side_table_is_downloaded_once_and_verified(store, root, monkeypatch):
    batch, downloads, download = pa.record_batch({"x": [1, 2, 3]}), [], cache._download_file
    entry = write_mappable(root, "table.arrow", batch)
    monkeypatch.setattr(cache, "_download_file", lambda *arguments: downloads.append(1) or download(*arguments))
    with pytest.raises(hopgraph.InputError, match="has changed"):
        cache.memory_map_concatenation(root, [entry | {"sha256": "0" * 64}])
    with concurrent.futures.ThreadPoolExecutor(4) as executor:
        assert all(
            table.equals(batch) for table in executor.map(cache.memory_map_concatenation, [root] * 4, [[entry]] * 4)
        )
    assert len(downloads) == 2


def test_expired_cache_entries_are_evicted(root, tmp_path, monkeypatch):
    monkeypatch.setenv("HOPGRAPH_CACHE", str(tmp_path))
    expired_file, user_file = (
        write_file(tmp_path / ("a" * 64) / "table.arrow", "x"),
        write_file(tmp_path / "notes.txt", "mine"),
    )
    for path in (expired_file.parent, user_file):
        os.utime(path, (0, time.time() - (cache.RETENTION_DAYS + 1) * 86_400))
    monkeypatch.setattr(cache, "LARGE_ENTRY_BYTES", 10)
    small_file, large_file = (write_file(tmp_path / (f"{size % 9}" * 64) / "table", "x" * size) for size in (1, 11))
    for file in (small_file, large_file):
        os.utime(file.parent, (0, time.time() - 86_400))
    cache.memory_map_concatenation(root, [write_mappable(root, "table.arrow", pa.record_batch({"x": [1]}))])
    assert user_file.exists() and not expired_file.parent.exists()
    assert small_file.exists() and not large_file.exists()


def test_staged_table_is_cached_until_it_changes(store, root, minimal_retries):
    staging = Staging(root)
    for table in (pa.table({"x": [1]}), pa.table({"x": [2]})):
        staging.write_table("piece", table)
        assert staging.read_table("piece") == table
        with store.dropping(DOWNLOAD_REQUESTS):
            assert staging.read_table("piece") == table


def test_build_leaves_no_file_after_takeover(root, monkeypatch):
    directory, first, publish = get_dataset_directory(root), BuildOutput.from_root(root, "first"), StoragePath.publish

    def publish_after_takeover(file, temporary_path):
        """Run the entire second build while the first is uploading."""
        directory.start({"key": "second"}, "manifest.json")
        for name in ("rejects.jsonl", "manifest.json"):
            (root / name).write_bytes(b"second")
        publish(file, temporary_path)

    directory.start({"key": "first"}, "manifest.json")
    monkeypatch.setattr(StoragePath, "publish", publish_after_takeover)
    for _ in ("during the upload", "before it"):
        with pytest.raises(hopgraph.HopgraphError, match="took over"):
            write_bytes(first, "rejects.jsonl", b"first")
        assert [path for path in root.list_files() if not path.startswith(".hopgraph-work/")] == ["recipe.json"]
