"""The overwrite policy, in every command that writes."""

import bz2
import gzip
import json
import os
import shutil
import stat
import subprocess
import tempfile
from compression import zstd

import pytest

import hopgraph
from graphstore.io.storage import StoragePath
from hopgraph import InputError
from hopgraph.api import score
from hopgraph.demo import run
from hopgraph.demo.samples import kb as kb_sample
from tests.helpers import (
    COMMAND,
    REPOSITORY,
    build_kb,
    read_directory,
    read_json_lines,
    run_cli,
    train_in_process,
    write_file,
)
from trainers.registry import get_scoring
from trainers.training.request import Compute

KB, QUESTION = "a|r|b\n", "[a]\tb\n"
QUICK_TRAINING = {"epochs": 1, "settings": {"evaluations": 1}}
STORED = REPOSITORY / "tests/formats/stored/1"


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def restrict_modes(directory):
    for path in read_directory(directory):
        (directory / path).chmod(0o600)


def list_modes(directory):
    return {get_mode(directory / path) for path in read_directory(directory)}


def predict(run, dataset, out, **keywords):
    return hopgraph.predict(run, dataset, out=out, no_ray=True, progress=False, **keywords)


@pytest.fixture
def dataset(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "data")


@pytest.fixture(params=["evaluate --predictions", "evaluate --html", "show --html", "ask --html"])
def write_output(request, walker_run, dataset, capsys):
    """A function that runs the command with an output path, and returns the exit status and standard error."""
    command, flag = request.param.split()
    arguments = {
        "evaluate": [walker_run, dataset],
        "show": [dataset, "--split", "dev"],
        "ask": [walker_run, "where is [Fair Auk] based", "--dataset", dataset],
    }[command]
    return lambda path, *flags: run_cli(capsys, command, *arguments, flag, path, *flags)[::2]


def test_file_is_replaced_only_if_unmodified_or_with_overwrite(write_output, tmp_path):
    file = write_file(tmp_path / "out/result", "")
    file.chmod(0o600)
    assert write_output(file)[0] == write_output(file)[0] == 0
    assert get_mode(file) == 0o600 and os.listdir(file.parent) == ["result"]
    copy = shutil.copy(file, tmp_path / "copy")
    edited = write_file(file, file.read_bytes() + b"\n").read_bytes()
    for path, cause in ((file, "was modified"), (copy, "not a recorded output")):
        status, error = write_output(path)
        assert status == 2 and cause in error and "--overwrite" in error
    assert file.read_bytes() == edited
    assert write_output(file, "--overwrite")[0] == 0 and file.read_bytes() != edited


def test_input_is_never_replaced(write_output, dataset, tmp_path):
    before = read_directory(dataset)
    (tmp_path / "symbolic").symlink_to(dataset / "manifest.json")
    (tmp_path / "hard").hardlink_to(dataset / "train/part-00000.parquet")
    for path in (dataset / "rejects.jsonl", tmp_path / "symbolic", tmp_path / "hard"):
        status, error = write_output(path, "--overwrite")
        assert status == 2 and "is an input" in error
    assert read_directory(dataset) == before


def test_context_and_run_are_inputs(walker_run, tmp_path):
    passage = write_file(tmp_path / "passage.txt", "Ida has 3 figs.")
    with pytest.raises(InputError, match="is an input"):
        hopgraph.ask(STORED / "qdgat", "How many figs?", context=passage, html=passage, overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        hopgraph.ask(STORED / "chain", "Who has figs?", context=tmp_path, html=passage, overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        hopgraph.evaluate(walker_run, predictions=walker_run / "metrics.jsonl", overwrite=True)


def test_refusal_precedes_evaluation(walker_run, tmp_path, monkeypatch):
    monkeypatch.setattr(score, "create_evaluation_report", pytest.fail)
    file = write_file(tmp_path / "own.jsonl", '{"id": "a", "top": "b", "answers": []}\n')
    for path in (file, tmp_path, file / "p.jsonl"):
        with pytest.raises(InputError):
            hopgraph.evaluate(walker_run, predictions=path)


def test_unwritable_state_directory_does_not_fail(write_output, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(write_file(tmp_path / "state", "a file")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert write_output(tmp_path / "result")[0] == write_output(tmp_path / "result")[0] == 0


def test_temporary_file_has_mode_of_target(tmp_path):
    file = write_file(tmp_path / "file", "old")
    file.chmod(0o440)
    with StoragePath.from_path(file).write_atomically() as path:
        assert get_mode(path) == 0o640
    assert get_mode(file) == 0o440


def test_redirected_standard_output_is_appended_to(sample, tmp_path):
    log = write_file(tmp_path / "log", "earlier\n")
    with log.open("ab") as stream:
        subprocess.run([COMMAND, "show", sample, "--split", "dev", "--html", "/dev/stdout"], stdout=stream, check=True)
    assert log.read_text().startswith("earlier\n<!DOCTYPE html>")


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".BZ2", bz2), (".zst", zstd)])
def test_output_is_compressed_by_suffix(walker_run, tmp_path, suffix, module):
    for name in ("", suffix):
        hopgraph.evaluate(walker_run, predictions=tmp_path / f"p.jsonl{name}", html=tmp_path / f"r.html{name}")
    assert module.decompress((tmp_path / f"p.jsonl{suffix}").read_bytes()) == (tmp_path / "p.jsonl").read_bytes()
    assert module.decompress((tmp_path / f"r.html{suffix}").read_bytes()).startswith(b"<!DOCTYPE html>")


@pytest.mark.parametrize(
    ("keyword", "name"),
    [("predictions", name) for name in ("p.csv", "p.parquet", "p.TSV.gz", "p.jsonl.xz", "p.zip", "p.html")]
    + [("html", "r.pdf"), ("html", "r.json")],
)
def test_unsupported_format_is_refused(walker_run, tmp_path, keyword, name):
    with pytest.raises(InputError, match="cannot write the"):
        hopgraph.evaluate(walker_run, **{keyword: tmp_path / name})
    assert not read_directory(tmp_path)


@pytest.mark.parametrize("task", ["kb", "numeric", "multihop"])
def test_json_and_json_lines_follow_suffix(tmp_path, task):
    scorer = get_scoring(task)
    files = [StoragePath.from_path(tmp_path / name) for name in ("p.json", "p.jsonl")]
    for file in files:
        scorer.write_predictions(file, dict.fromkeys("ab", scorer.empty_prediction))
    assert json.loads(files[0].read_bytes()) and read_json_lines(files[1].uri)
    assert scorer.read_predictions(files[0]) == scorer.read_predictions(files[1])


@pytest.mark.parametrize("path", ["train/part-00000.parquet", "rejects.jsonl", ".hopgraph-work/questions.txt"])
def test_build_never_replaces_input(dataset, sample_files, tmp_path, path):
    link = tmp_path / "questions.txt"
    link.symlink_to(write_file(dataset / path, "where is [Fair Auk] based\tx\n"))
    before = read_directory(dataset)
    with pytest.raises(InputError, match="is an input"):
        hopgraph.build("kb", kb=sample_files["kb"], train=link, out=dataset, overwrite=True)
    assert read_directory(dataset) == before


def test_build_deletes_only_recorded_files_and_keeps_modes(tmp_path, caplog):
    dataset, _ = build_kb(tmp_path, KB, train=QUESTION, dev=QUESTION, workers=1)
    user_files = [
        write_file(dataset / path, "mine") for path in ("train/part-00007.parquet", "test/part-00000.parquet")
    ]
    restrict_modes(dataset)
    before = read_directory(dataset)
    with pytest.raises(InputError, match=r"test/part-00000\.parquet is not a recorded file"):
        build_kb(tmp_path, KB, test=QUESTION, overwrite=True)
    write_file(dataset / "train/part-00000.parquet", "damaged")
    build_kb(tmp_path, KB, train=QUESTION, dev=QUESTION, workers=1)
    assert read_directory(dataset) == before and "part-00007.parquet is not part of the data set" in caplog.text
    build_kb(tmp_path, KB + "b|r|c\n", train=QUESTION, overwrite=True, workers=1)
    assert not (dataset / "dev").exists() and [file.read_text() for file in user_files] == ["mine", "mine"]
    assert list_modes(dataset) == {0o600}


def test_build_deletes_files_recorded_by_unfinished_build(tmp_path):
    dataset, _ = build_kb(tmp_path, KB, dev=QUESTION, workers=1)
    recipe = json.loads((dataset / "recipe.json").read_text()) | {"fingerprint": "0" * 64}
    with pytest.raises(hopgraph.HopgraphError, match="pins another"):  # It fails after writing every shard.
        hopgraph.build(
            recipe=write_file(tmp_path / "pin.json", json.dumps(recipe)), inputs=tmp_path, out=tmp_path / "out"
        )
    assert (tmp_path / "out/dev/part-00000.parquet").exists()
    user_file = write_file(tmp_path / "out/dev/part-00001.parquet", "mine")
    hopgraph.build("kb", kb=tmp_path / "kb.txt", out=tmp_path / "out", overwrite=True, workers=1)
    assert list(user_file.parent.iterdir()) == [user_file]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_build_replaces_format_1_dataset(tmp_path, has_manifest):
    dataset = shutil.copytree(STORED / "kb", tmp_path / "dataset")
    if not has_manifest:
        (dataset / "manifest.json").unlink()
    user_file = write_file(dataset / "dev/part-00007.parquet", "mine")
    build_kb(tmp_path, KB, train=QUESTION, overwrite=True, workers=1)
    assert hopgraph.verify(dataset) == [] and user_file.exists()


def test_train_protects_modified_files_and_keeps_modes(sample, tmp_path, monkeypatch):
    from trainers.training import loop

    step = loop.Trainer.train_step

    def interrupt_at_step_3(self, rows):
        if self.state.step == 3:
            raise KeyboardInterrupt
        return step(self, rows)

    def start_training(**keywords):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop.Trainer, "train_step", interrupt_at_step_3)
            train_in_process(sample, tmp_path, checkpoint_minutes=1e-9, **QUICK_TRAINING, **keywords)

    start_training()
    user_file = write_file(tmp_path / "metrics.jsonl", "mine")
    with pytest.raises(InputError, match=r"metrics\.jsonl exists and is not a recorded output"):
        train_in_process(sample, tmp_path, **QUICK_TRAINING)
    user_file.unlink()
    description = json.loads((tmp_path / "run.json").read_text())
    del description["checksums"]  # A run without checksums can be resumed.
    write_file(tmp_path / "run.json", json.dumps(description))
    assert train_in_process(sample, tmp_path, **QUICK_TRAINING)["epoch"] == 1
    restrict_modes(tmp_path)
    train_in_process(sample, tmp_path, seed=1, overwrite=True, **QUICK_TRAINING)
    assert list_modes(tmp_path) == {0o600}


def test_predict_protects_user_files_and_keeps_modes(walker_run, dataset, tmp_path):
    out = tmp_path / "out"
    predict(walker_run, dataset, out, split="dev")
    user_file = write_file(out / "dev-00007.parquet", "mine")
    write_file(out / "dev-00000.parquet", "edited")
    with pytest.raises(InputError, match="was modified"):
        predict(walker_run, dataset, out, split="dev")
    restrict_modes(out)
    predict(walker_run, dataset, out, split="dev", overwrite=True)
    assert user_file.read_text() == "mine" and list_modes(out) == {0o600}
    (out / "test-00000.parquet").hardlink_to(dataset / "test/part-00000.parquet")
    with pytest.raises(InputError, match="is an input"):
        predict(walker_run, dataset, out, split="test", overwrite=True)


def test_demo_protects_edits(tmp_path, monkeypatch):
    run_training_jobs = run.run_training_jobs
    monkeypatch.setattr(run, "MODELS", {"kb": run.MODELS["kb"]})
    monkeypatch.setattr(
        run,
        "run_training_jobs",
        lambda requests, _, progress: run_training_jobs(requests, Compute(no_ray=True), progress),
    )
    monkeypatch.setattr(kb_sample, "TRAINING", QUICK_TRAINING)
    hopgraph.demo(tmp_path / "first", progress=False)
    out = (tmp_path / "first").rename(tmp_path / "moved")
    hopgraph.demo(out, progress=False)
    for path in read_directory(out).keys() - {
        "demo.json",
        "kb/dataset/manifest.json",
        "database/dataset/manifest.json",
    }:
        original = (out / path).read_bytes()
        write_file(out / path, original + b"\n")
        with pytest.raises(InputError, match="was modified"):
            hopgraph.demo(out, progress=False)
        assert (out / path).read_bytes() == original + b"\n"
        write_file(out / path, original)
    write_file(out / "kb/kb.txt", "edited")
    user_file = write_file(out / "kb/notes.txt", "mine")
    hopgraph.demo(out, overwrite=True, progress=False)
    assert user_file.exists() and (out / "kb/kb.txt").read_text() != "edited"


@pytest.mark.parametrize("path", ["rejects.jsonl", "kb/relations.parquet"])
def test_build_rerun_rejects_modified_file(tmp_path, path):
    file, output_directory = write_file(tmp_path / "kb.txt", "ada|knows|bo\n"), tmp_path / "data"
    hopgraph.build("kb", kb=file, out=output_directory, workers=1, progress=False)
    edited = b"my notes\n" if path.endswith(".jsonl") else (output_directory / "kb/entities.parquet").read_bytes()
    write_file(output_directory / path, edited)
    with pytest.raises(InputError, match=r"was modified after hopgraph wrote it.*--overwrite"):
        hopgraph.build("kb", kb=file, out=output_directory, workers=1, progress=False)
    assert (output_directory / path).read_bytes() == edited
