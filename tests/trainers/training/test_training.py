"""The training loop, without Ray."""

import dataclasses
import json
import resource
import shutil
from collections import Counter

import pytest
import safetensors.torch
import torch

import hopgraph
from graphstore.format.dataset import Dataset
from graphstore.io.filesystems import StoreError
from graphstore.io.lease import open_output_directory
from graphstore.io.storage import StoragePath
from hopgraph import HopgraphError, InputError
from tests.helpers import build_kb, read_directory, read_json_lines, train_in_process, write_file
from trainers.metrics.kb import SCORING
from trainers.training import loop
from trainers.training.checkpoint import read_state
from trainers.training.launch import train_under_ray
from trainers.training.request import Compute, TrainRequest
from trainers.training.run import STATUS, Run, get_run_directory
from trainers.training.validation_split import select_train_and_dev


def have_equal_weights(*runs):
    first, second = (safetensors.torch.load_file(run / "last.safetensors") for run in runs)
    return all(torch.equal(first[name], second[name]) for name in first)


def test_walker_learns_sample_and_logs_metrics(walker_run):
    assert hopgraph.evaluate(walker_run)["full"] > 0.97
    assert list(read_directory(walker_run)) == [
        "assets.json",
        "best.safetensors",
        "last.safetensors",
        "metrics.jsonl",
        "run.json",
    ]
    log = read_json_lines(walker_run / "metrics.jsonl")
    assert (len(log), log[-1]["epoch"]) == (20, 20)
    assert log[-1]["loss"] < log[0]["loss"] / 10


def test_seed_determines_weights(sample, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train_in_process(sample, tmp_path / name, seed=seed, epochs=1, settings={"evaluations": 1})
    assert have_equal_weights(tmp_path / "a", tmp_path / "b")
    assert not have_equal_weights(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("model", ["walker", "rdas"])
def test_resumed_run_equals_uninterrupted_run(sample, tmp_path, monkeypatch, caplog, model):
    keywords, step = {"model": model, "settings": {"evaluations": 3, "batch_size": 32}}, loop.Trainer.train_step
    train_in_process(sample, tmp_path / "uninterrupted", **keywords)

    def step_until_30(self, rows):
        if self.state.step == 30:
            raise KeyboardInterrupt
        return step(self, rows)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Trainer, "train_step", step_until_30)
        train_in_process(sample, tmp_path / "resumed", **keywords)
    assert read_json_lines(tmp_path / "resumed/metrics.jsonl")[-1]["step"] == 28
    hopgraph.evaluate(tmp_path / "resumed")
    assert "only 67% done" in caplog.text
    train_in_process(sample, tmp_path / "resumed", **keywords)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_full_disk_keeps_last_periodic_checkpoint(sample, tmp_path, monkeypatch):
    keywords, step = {"epochs": 1, "settings": {"evaluations": 1}}, loop.Trainer.train_step
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size_from_step_4(self, rows):
        if self.state.step == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        return step(self, rows)

    with monkeypatch.context() as patch, pytest.raises((OSError, HopgraphError), match="too large"):
        patch.setattr(loop.Trainer, "train_step", limit_file_size_from_step_4)
        try:
            train_in_process(sample, tmp_path / "resumed", checkpoint_minutes=1e-9, **keywords)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(read_directory(tmp_path / "resumed")) == ["assets.json", "last.safetensors", "run.json"]
    assert read_state(StoragePath.from_path(tmp_path / "resumed/last.safetensors")).step == 3
    with pytest.raises(InputError, match="differs in seed"):
        train_in_process(sample, tmp_path / "resumed", seed=1, **keywords)
    resumed, uninterrupted = (
        train_in_process(sample, tmp_path / name, **keywords) for name in ("resumed", "uninterrupted")
    )
    assert (
        have_equal_weights(tmp_path / "resumed", tmp_path / "uninterrupted")
        and resumed["loss"] == uninterrupted["loss"]
    )


def test_failed_status_write_does_not_stop_training(sample, tmp_path, monkeypatch):
    write_json, failed_writes = StoragePath.write_json, []

    def fail_status_write(file, value):
        if file.uri.endswith(STATUS):
            failed_writes.append(file)
            raise StoreError("the storage server failed")
        write_json(file, value)

    monkeypatch.setattr(StoragePath, "write_json", fail_status_write)
    assert train_in_process(sample, tmp_path, epochs=1, settings={"evaluations": 1})["epoch"] == 1 and failed_writes


def test_resumed_run_keeps_worker_count(sample, tmp_path):
    train_in_process(sample, tmp_path, epochs=1, settings={"evaluations": 1})
    write_file(tmp_path / "run.json", json.dumps(Run(tmp_path).description | {"workers": 3}))
    request = TrainRequest(
        StoragePath.from_path(sample), StoragePath.from_path(tmp_path), epochs=1, settings={"evaluations": 1}
    )
    with open_output_directory(get_run_directory(request.out), False) as lease:
        train_under_ray([(request, lease)], Compute())  # It is finished, so no Ray starts.
        with pytest.raises(InputError, match="differs in workers"):
            train_under_ray([(request, lease)], Compute(workers=1))


def test_run_rejects_unsupported_dataset_scheme(tmp_path):
    recorded = {"location": "fsspec+memory://data", "relative_location": None}
    write_file(tmp_path / "run.json", json.dumps({"hopgraph": "run", "format_version": 1, "dataset": recorded}))
    with pytest.raises(InputError, match=r"does not follow a run to 'fsspec\+memory://data'"):
        hopgraph.evaluate(tmp_path)


def test_finished_run_is_reused_and_different_run_is_rejected(sample, walker_run, tmp_path):
    copy = shutil.copytree(walker_run, tmp_path / "run")
    assert train_in_process(sample, copy, epochs=20)["epoch"] == 20
    with pytest.raises(InputError, match=r"differs in seed, settings.*--overwrite"):
        train_in_process(sample, copy, epochs=20, seed=1, settings={"width": 8})
    with pytest.raises(InputError, match="unknown setting"):
        train_in_process(sample, copy, settings={"widht": 8}, overwrite=True)
    assert read_directory(copy) == read_directory(walker_run)


def test_max_minutes_completes_learning_rate_schedule(sample, tmp_path):
    assert train_in_process(sample, tmp_path, epochs=100_000, max_minutes=0.02)["epoch"] < 100_000
    assert read_json_lines(tmp_path / "metrics.jsonl")[-1]["dev"]["hits_at_1"] is not None
    assert [loop.compute_learning_rate_factor(progress, 0.1) for progress in (0, 0.05, 0.1, 1)] == [0, 0.5, 1, 0]


def test_later_checkpoint_is_best_within_standard_error(sample, tmp_path, monkeypatch):
    hits_by_evaluation = iter(
        [[True] * hits + [False] * (25 - hits) for hits in (15, 13, 12, 13)]
    )  # The standard error is about 2.5 rows.

    def score_rows(rows, predictions):
        return [{"hits_at_1": float(hit), "full": float(hit), "f1": 0.0} for hit in next(hits_by_evaluation)]

    monkeypatch.setattr(loop, "get_scoring", lambda _: dataclasses.replace(SCORING, score_rows=score_rows))
    train_in_process(sample, tmp_path, epochs=1, settings={"evaluations": 4, "dev_rows": 5})
    assert [entry["best"] for entry in read_json_lines(tmp_path / "metrics.jsonl")] == [True, True, False, True]


def test_diverged_run_raises_error(sample, tmp_path):
    with pytest.raises(HopgraphError, match="lower learning_rate"):
        train_in_process(sample, tmp_path, model="rdas", settings={"learning_rate": 1e30, "evaluations": 1})
    assert train_in_process(sample, tmp_path, epochs=1, settings={"evaluations": 1})["epoch"] == 1


def test_rare_real_questions_are_oversampled(sample_files, tmp_path):
    real_questions = "".join(sample_files["train"].read_text().splitlines(keepends=True)[:10])
    dataset, _ = build_kb(tmp_path, sample_files["kb"], train=real_questions, generate=300, workers=1)
    train, dev = (
        Counter(row["id"] for rows in reader.read_batches(99) for row in rows.to_pylist() if not row["synthetic"])
        for reader in select_train_and_dev(Dataset(dataset), 100, 0)
    )
    assert (list(train.values()), dev) == ([3] * 10, {})


def test_held_out_rows_come_from_train_and_test_is_never_opened(sample_files, tmp_path):
    questions = sample_files["train"].read_text()
    dataset, _ = build_kb(
        tmp_path, sample_files["kb"], train=questions * 2 + "unlabelled [Fair Auk]\n", test=questions, workers=1
    )
    shutil.rmtree(dataset / "test")
    train, dev = (
        [question for rows in reader.read_batches(99) for question in rows["question"].to_pylist()]
        for reader in select_train_and_dev(Dataset(dataset), 100, 0)
    )
    assert (len(dev), len(train) + len(dev)) == (100, 2 * questions.count("\n"))
    assert not set(train) & set(dev)
    assert train_in_process(dataset, tmp_path / "run", epochs=1, settings={"evaluations": 1})["dev"]["hits_at_1"] > 0
