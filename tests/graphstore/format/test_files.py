import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format import kb
from graphstore.format.digest import ContentDigest
from hopgraph import InputError
from tests.helpers import read_directory, run_cli
from tests.random_graphs import random_rows


def compute_digest(*batches):
    content_digest = ContentDigest()
    for batch in batches:
        content_digest.update(batch)
    return content_digest.hexdigest()


@pytest.fixture
def dataset_copy(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "copy")


def test_content_digest_ignores_batch_boundaries():
    rows = random_rows(random.Random(0), 20)
    assert (
        compute_digest(rows)
        == compute_digest(rows.slice(0, 7), rows.slice(7, 0), rows.slice(7))
        != compute_digest(rows.slice(1))
    )


def test_content_digest_distinguishes_list_structure():
    values = [[["ab"], ["c"]], [["a"], ["bc"]], [["ab", "c"], []], [["ab", "c"], None], [None, ["ab", "c"]]]
    assert len({compute_digest(pa.record_batch({"x": value})) for value in values}) == len(values)


def test_shards_are_plain_parquet_and_match_manifest(sample):
    for entry in json.loads((sample / "manifest.json").read_text())["files"]:
        if entry["path"].startswith("train/"):
            table = pq.read_table(sample / entry["path"])
            assert table.schema == kb.SCHEMA
            assert (table.num_rows, compute_digest(*table.to_batches(100))) == (entry["rows"], entry["content"])


def test_dataset_contains_no_absolute_path(sample, sample_files):
    for content in read_directory(sample).values():
        assert str(sample.parent).encode() not in content
        assert str(sample_files["kb"].parent).encode() not in content


def test_verify_reports_missing_changed_and_unlisted_shards(dataset_copy, capsys):
    assert run_cli(capsys, "verify", dataset_copy)[0] == 0
    (dataset_copy / "dev/part-00000.parquet").rename(dataset_copy / "dev/part-00007.parquet")
    data = bytearray((dataset_copy / "train/part-00000.parquet").read_bytes())
    data[100] ^= 1
    (dataset_copy / "train/part-00000.parquet").write_bytes(data)
    status, output, _ = run_cli(capsys, "verify", dataset_copy)
    assert status == 1
    assert output.splitlines() == [
        "train/part-00000.parquet has changed",
        "dev/part-00000.parquet is missing",
        "dev/part-00007.parquet is not in the manifest",
    ]


def test_verify_reports_unlisted_parts_of_side_tables(dataset_copy, capsys):
    (directory := dataset_copy / "kb/triples.parquet").unlink()
    directory.mkdir()
    (directory / "part-00007.parquet").touch()
    output = run_cli(capsys, "verify", dataset_copy)[1]
    assert "kb/triples.parquet/part-00007.parquet is not in the manifest" in output.splitlines()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "upgrade"),
        (lambda text: text[:200], "damaged"),
        (lambda text: "[]", "not written by hopgraph"),
        (lambda text: text.replace('"splits"', '"x"'), "lacks splits"),
        (lambda text: text.replace("kb/names.arrow", "../../elsewhere"), "not a valid data set path"),
    ],
)
def test_invalid_manifest_is_rejected(dataset_copy, edit, message):
    (dataset_copy / "manifest.json").write_text(edit((dataset_copy / "manifest.json").read_text()))
    with pytest.raises(InputError, match=message):
        hopgraph.info(dataset_copy)


def test_missing_manifest_is_reported_as_unfinished_build(dataset_copy):
    (dataset_copy / "manifest.json").unlink()
    with pytest.raises(InputError, match="unfinished build"):
        hopgraph.info(dataset_copy)


def test_unsupported_uri_scheme_is_rejected():
    with pytest.raises(InputError, match="local path"):
        hopgraph.info("http://localhost/data")
