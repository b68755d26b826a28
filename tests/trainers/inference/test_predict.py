"""`predict`, in process. test_ray.py runs it on a cluster."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

import hopgraph
from hopgraph import HopgraphError, InputError
from tests.helpers import build_kb, read_directory, read_json_lines, run_cli, write_file
from trainers.inference import shards


def predict(run, dataset, out, **keywords):
    return hopgraph.predict(run, dataset, out=out, no_ray=True, progress=False, **keywords)


@pytest.fixture(scope="module")
def with_rejects(sample_files, tmp_path_factory):
    """Two shards of test with rejects at their ends, and a dev split with only a reject."""
    lines = (sample_files["train"].read_text().splitlines() * 9)[:2100]
    for index in (0, 1, 700, 2047, 2048, 2099):
        lines[index] = "where is [Zzyzx]"
    directory = tmp_path_factory.mktemp("rejects")
    return build_kb(directory, sample_files["kb"], test="\n".join(lines), dev="who is [Zzyzx]\n", hops=1, workers=1)[0]


def test_predict_matches_evaluate_in_input_order(walker_run, with_rejects, tmp_path, capsys, caplog):
    status, output, _ = run_cli(capsys, "predict", walker_run, with_rejects, "--out", tmp_path / "out", "--no-ray")
    assert (status, output) == (0, f"wrote 2,101 predictions to {tmp_path / 'out'}\n")
    assert "built with --hops 1, the run's with 2" in caplog.text
    hopgraph.evaluate(walker_run, with_rejects, predictions=tmp_path / "expected.jsonl")
    dev, *rows = pq.read_table(tmp_path / "out").to_pylist()
    assert (dev["split"], dev["answers"], dev["score"], dev["question"]) == ("dev", [], 0, "who is [Zzyzx]")
    assert [row["position"] for row in rows if row["rejected"]] == [0, 1, 700, 2047, 2048, 2099]
    for row, expected in zip(rows, read_json_lines(tmp_path / "expected.jsonl"), strict=True):
        assert (row["id"], row["answers"]) == (expected["id"], expected["answers"])
        assert row["score"] == pytest.approx(expected["score"], abs=1e-4)
    assert {row["status"] for row in [dev, *rows] if row["rejected"]} == {"unknown_entity"}
    assert json.loads(rows[2]["details"])["top"]


def test_predict_resumes_only_matching_output(walker_run, sample, tmp_path, monkeypatch):
    out, original = tmp_path / "out", shards._predict_shard
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            shards, "_predict_shard", lambda *arguments: 1 / 0 if arguments[2].split == "test" else original(*arguments)
        )
        predict(walker_run, sample, out)
    assert list(read_directory(out)) == ["_predictions.json", "dev-00000.parquet", "train-00000.parquet"]
    complete = (out / "dev-00000.parquet").read_bytes()
    write_file(out / "dev-00000.parquet", complete[:100])
    with pytest.raises(InputError, match="was modified"):
        predict(walker_run, sample, out)
    (out / "dev-00000.parquet").unlink()
    assert predict(walker_run, sample, out)["kept_files"] == 1
    assert (out / "dev-00000.parquet").read_bytes() == complete and (out / "_SUCCESS").exists()

    other = shutil.copytree(walker_run, tmp_path / "run")
    shutil.copy(other / "last.safetensors", other / "best.safetensors")
    before = read_directory(out)
    with pytest.raises(InputError, match=r"differ in run, splits.*--overwrite"):
        predict(other, sample, out, split="test")
    with pytest.raises(InputError, match="is not a hopgraph predictions folder"):
        predict(other, sample, other)
    assert read_directory(out) == before
    assert predict(other, sample, out, split="test", overwrite=True)["rows"] == pq.read_table(out).num_rows == 82


def test_worker_failure_releases_output_directory(walker_run, sample, tmp_path):
    damaged = shutil.copytree(walker_run, tmp_path / "run")
    write_file(damaged / "best.safetensors", "cut short")
    with pytest.raises(InputError, match="is damaged"):
        predict(damaged, sample, tmp_path / "out")
    assert predict(walker_run, sample, tmp_path / "out", split="test")["rows"] == 82


def test_overwrite_keeps_old_predictions_until_complete(walker_run, sample, tmp_path, monkeypatch):
    out, original = tmp_path / "out", shards._predict_shard
    predict(walker_run, sample, out)
    before, damaged = read_directory(out), shutil.copytree(walker_run, tmp_path / "damaged")
    write_file(damaged / "best.safetensors", "cut short")
    with pytest.raises(InputError, match="is damaged"):
        predict(damaged, sample, out, overwrite=True)
    unsuitable = shutil.copytree(walker_run, tmp_path / "unsuitable")
    assets = json.loads((unsuitable / "assets.json").read_text())
    renamed = {key: [f"zz{index}" for index in range(len(assets[key]))] for key in ("relation_ids", "words")}
    write_file(unsuitable / "assets.json", json.dumps(assets | renamed))
    with pytest.raises(InputError, match="share no relation"):
        predict(unsuitable, sample, out, overwrite=True)
    monkeypatch.setattr(
        shards, "_predict_shard", lambda *arguments: 1 / 0 if arguments[2].split == "test" else original(*arguments)
    )
    with pytest.raises(ZeroDivisionError):
        predict(walker_run, sample, out, overwrite=True)
    assert read_directory(out) == before


def test_predict_fails_if_weights_change(walker_run, sample, tmp_path, monkeypatch):
    run, original = shutil.copytree(walker_run, tmp_path / "run"), shards.write_shards

    def write_after_more_training(*arguments):
        shutil.copy(run / "last.safetensors", run / "best.safetensors")
        original(*arguments)

    monkeypatch.setattr(shards, "write_shards", write_after_more_training)
    with pytest.raises(HopgraphError, match="still being trained"):
        predict(run, sample, tmp_path / "out")


@pytest.mark.parametrize(("task", "model"), [("numeric", "qdgat"), ("multihop", "chain"), ("multihop", "cogqa")])
def test_predict_matches_evaluate_on_text_tasks(tiny_datasets, tmp_path, task, model):
    data, run = tiny_datasets[task], tmp_path / "run"
    hopgraph.train(data, out=run, model=model, encoder="scratch", epochs=1, no_ray=True, progress=False)
    assert predict(run, data, tmp_path / "out", split="train")["rows"] == 3
    hopgraph.evaluate(run, split="train", predictions=tmp_path / "expected.json")
    expected = json.loads((tmp_path / "expected.json").read_text())
    actual = {row["id"]: row["answers"] or [""] for row in pq.read_table(tmp_path / "out").to_pylist()}
    assert actual == {
        name: [answer] if isinstance(answer, str) else answer
        for name, answer in expected.get("answer", expected).items()
    }


def test_predict_rewrites_files_without_status_column(walker_run, sample, tmp_path, monkeypatch):
    predict_shard = shards._predict_shard
    with monkeypatch.context() as patch:
        patch.setattr(shards, "_predict_shard", lambda *arguments: predict_shard(*arguments).drop_columns("status"))
        predict(walker_run, sample, tmp_path, split="test")
    assert predict(walker_run, sample, tmp_path, split="test")["kept_files"] == 0
    assert set(pq.read_table(tmp_path)["status"].to_pylist()) == {"answered"}
