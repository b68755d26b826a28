"""The loading of Hub models, against a mock Hub."""

import json
import shutil

import pytest

import hopgraph
from graphstore.errors import InputError
from pipelines.annotation import ner
from pipelines.numeric.options import Options
from tests.helpers import build_numeric, run_cli, train_in_process, write_file
from tests.mock_hub import serve_hub

NAME = "owner/tiny-ner"
PASSAGE = "Bram sailed to Moorgate."
RECORDS = [{"id": "q", "passage": PASSAGE, "question": "Who sailed to Moorgate?", "answers": ["Bram"]}]


@pytest.fixture
def hub(tmp_path):
    ner.resolve_tagger.cache_clear()
    with serve_hub(tmp_path / "home") as server:
        yield server
    ner.resolve_tagger.cache_clear()


@pytest.fixture
def model_files(classifier_directory):
    return {path.name: path.read_bytes() for path in classifier_directory.iterdir()}


def relabel_people(model_files):
    """Return a revision of the model that finds no people."""
    return model_files | {"config.json": model_files["config.json"].replace(b"PERSON", b"DATE")}


def test_cached_models_load_with_no_request(hub, model_files):
    from trainers.encoders.encoder import load_initial_encoder
    from trainers.kb.vectors import load_vectors

    hub.publish(NAME, model_files)
    load_initial_encoder(NAME, [])
    hub.requests.clear()
    [line] = hopgraph.annotate(texts=PASSAGE, ner_model=NAME)
    assert [mention["text"] for mention in line["mentions"]] == ["Bram", "Moorgate"]
    assert load_initial_encoder(NAME, []).assets["config"]["hidden_size"] == 32
    assert load_vectors(NAME, ["road"]).shape == (1, 32)
    assert hub.requests == []


@pytest.mark.parametrize("back_end", ["transformers", "stanza"])
def test_no_network_and_no_cache_gives_one_line(hub, tmp_path, capsys, back_end):
    hub.disconnect()
    status, output, error = run_cli(capsys, "annotate", write_file(tmp_path / "a.txt", PASSAGE), "--ner", back_end)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert "is unreachable" in error and "--ner rules" in error


def test_stanza_loads_the_recorded_commit_from_the_cache(hub, stanza_directory, monkeypatch):
    import stanza

    from pipelines.annotation import ner_stanza

    monkeypatch.setattr(ner_stanza, "_get_dependencies", lambda processor, package: {})
    files = {
        f"models/{processor}/{package}.pt": (stanza_directory / "en" / processor / "tiny.pt").read_bytes()
        for processor, package in ner_stanza.DEFAULT_PACKAGES.items()
    }
    commit = hub.publish(ner_stanza.HUB_REPOSITORY, files, ref=f"v{stanza.__resources_version__}")
    assert ner.load_tagger("stanza").identity["revision"] == commit
    hub.requests.clear()
    for revision in (commit, "sha256:0"):  # A manifest may hold the content revision of the tagged files.
        assert ner.load_tagger("stanza", None, revision).identity["revision"] == commit
    assert hub.requests == []
    other_commit = hub.publish(ner_stanza.HUB_REPOSITORY, files | {"README.md": b"new"})
    assert ner.load_tagger("stanza", None, other_commit).identity["revision"] == other_commit


def test_stanza_requests_the_dependencies_of_its_default_models(hub):
    from pipelines.annotation import ner_stanza

    parts = ("pretrain", "forward_charlm", "backward_charlm")
    dependencies = ner_stanza._get_dependencies("ner", ner_stanza.DEFAULT_PACKAGES["ner"])
    filenames = [f"models/{part}/{name}.pt" for part, name in (ner_stanza.DEFAULT_PACKAGES | dependencies).items()]
    commit = hub.publish(ner_stanza.HUB_REPOSITORY, {filename: filename.encode() for filename in filenames})
    files, _ = ner_stanza.resolve_hub_files(commit)
    assert set(files) == {"tokenize_model_path", "ner_model_path", *(f"ner_{part}_path" for part in parts)}
    assert files["ner_model_path"].read_text().startswith("models/ner/ontonotes")


def test_recipe_like_and_ask_load_the_recorded_revision(hub, model_files, tmp_path):
    commit = hub.publish(NAME, model_files)
    dataset, expected = build_numeric(
        tmp_path, train=RECORDS, dev=RECORDS, ner="transformers", ner_model=NAME, workers=1
    )
    assert expected["versions"]["ner_revision"] == commit
    train_in_process(dataset, tmp_path / "run", encoder="scratch", epochs=1)

    # Another machine, whose cache holds only a later commit of the branch.
    shutil.rmtree(tmp_path / "home")
    ner.resolve_tagger.cache_clear()
    new_commit = hub.publish(NAME, relabel_people(model_files))
    assert ner.load_tagger("transformers", NAME).identity["revision"] == new_commit
    hub.requests.clear()
    hopgraph.ask(tmp_path / "run", "Who sailed to Moorgate?", context=write_file(tmp_path / "passage.txt", PASSAGE))
    assert {path.split("/")[4] for _, path in hub.requests} == {commit}

    hub.requests.clear()
    splits = {split: tmp_path / f"{split}.jsonl" for split in ("train", "dev")}
    sources = {"recipe": {"recipe": dataset, "inputs": tmp_path}, "like": {"like": tmp_path / "run", **splits}}
    for name, source in sources.items():
        ner.resolve_tagger.cache_clear()
        actual = hopgraph.build("numeric", out=tmp_path / name, workers=1, progress=False, **source)
        assert (actual["versions"], actual["fingerprint"]) == (expected["versions"], expected["fingerprint"])
    assert hub.requests == []


def test_worker_loads_the_launchers_revision_when_its_branch_differs(hub, model_files, tmp_path):
    from graphstore.io.storage import StoragePath
    from pipelines.build.job import plan_job
    from pipelines.numeric.texts import get_model_versions, load_recorded_model

    commit = hub.publish(NAME, model_files)
    files = {"train": [StoragePath.from_path(write_file(tmp_path / "train.jsonl", json.dumps(RECORDS[0])))]}
    job = plan_job("numeric", Options(ner_model=NAME), files, StoragePath.from_path(tmp_path / "dataset"), False)
    shutil.rmtree(tmp_path / "home")
    ner.resolve_tagger.cache_clear()
    hub.publish(NAME, relabel_people(model_files))
    assert get_model_versions(load_recorded_model(job))["ner_revision"] == commit


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "abc"),
        ({"ner_model": NAME}, "abc"),
        ({"ner_revision": "main"}, "main"),
        ({"ner_model": "owner/other"}, None),
        ({"ner": "stanza"}, None),
        ({"ner": "rules"}, None),
    ],
)
def test_recorded_revision_applies_only_to_its_model(options, expected):
    versions = {"ner_name": "transformers", "ner_model": NAME, "ner_revision": "abc"}
    recipe = {"options": Options().to_recorded_dict(), "versions": versions}
    assert Options(**options).pin_models(recipe).ner_revision == expected


def test_changed_local_model_is_reported(classifier_directory, caplog):
    revision = ner.load_tagger("transformers", str(classifier_directory)).identity["revision"]
    ner.load_tagger("transformers", str(classifier_directory), revision)
    assert "entities may differ" not in caplog.text
    ner.load_tagger("transformers", str(classifier_directory), "sha256:0")
    assert f"has revision {revision}, not sha256:0" in caplog.text


def test_rules_refuse_a_revision():
    with pytest.raises(InputError, match="takes no --ner-revision"):
        ner.load_tagger("rules", None, "main")
