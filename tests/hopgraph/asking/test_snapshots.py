"""A copied project uses its own data, and a loaded model never mixes two builds."""

import json
import shutil

import pytest

import hopgraph
from graphstore.io.storage import StoragePath
from hopgraph import InputError
from tests.formats.store import STORED
from tests.helpers import build_kb, format_json_lines, train_in_process, write_file
from trainers.training.run import Run, get_relative_path

QUESTION = "on which island was [Zephyr] built"
RELOAD_MESSAGE = "load it again"


def build_islands(directory, island, question_count=40):
    triples = f"Zephyr|built_at|Oldport\nOldport|on_island|{island}\n"
    return build_kb(directory, triples, train=f"{QUESTION}\t{island}\n" * question_count, workers=1, overwrite=True)[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    train_in_process(build_islands(directory, "Ultima"), directory / "run", epochs=20, settings={"evaluations": 1})
    return directory


def test_copied_project_never_reads_the_original_dataset(original, tmp_path):
    copy = shutil.copytree(original, tmp_path / "copy")
    (tmp_path / "latest").symlink_to(copy / "run")
    assert Run(copy / "run").open_training_dataset().root.uri == str(copy / "dataset")
    build_islands(copy, "Thule")
    for run in (copy / "run", tmp_path / "latest"):
        for command in (hopgraph.load, hopgraph.evaluate):
            with pytest.raises(InputError, match="copy/dataset has been built again"):
                command(run)
    with pytest.raises(InputError, match="differs in data"):
        train_in_process(copy / "dataset", copy / "run", epochs=20, settings={"evaluations": 1})
    assert hopgraph.ask(copy / "run", QUESTION, dataset=copy / "dataset")["answers"] == ["Thule"]
    (copy / "dataset/manifest.json").unlink()
    with pytest.raises(InputError, match="unfinished build"):
        hopgraph.load(copy / "run")


def test_run_copied_alone_reads_the_original_dataset(original, tmp_path):
    run = shutil.copytree(original / "run", tmp_path / "run")
    write_file(tmp_path / "dataset/manifest.json", json.dumps({"name": "another program's file"}))
    assert hopgraph.ask(run, QUESTION)["answers"] == ["Ultima"]


def test_relative_path_stays_within_one_bucket():
    run = StoragePath("s3://bucket/project/run")
    assert get_relative_path(StoragePath("s3://bucket/project/data"), run) == "../data"
    assert (
        get_relative_path(StoragePath("s3://other/data"), run) is get_relative_path(StoragePath("/data"), run) is None
    )


def test_loaded_kb_keeps_its_snapshot_after_rebuild(original, tmp_path):
    model = hopgraph.load(original / "run", dataset=build_islands(tmp_path, "Ultima"))
    build_islands(tmp_path, "Another Island")
    answer = model.ask(QUESTION)
    assert (answer["answers"], answer.graph["nodes"][-1]["label"]) == (["Ultima"], "Ultima")


def test_loaded_kb_detects_files_overwritten_in_place(original, tmp_path):
    model = hopgraph.load(original / "run", dataset=build_islands(tmp_path, "Ultima"))
    shutil.copytree(build_islands(tmp_path / "new", "Another Island"), tmp_path / "dataset", dirs_exist_ok=True)
    with pytest.raises(InputError, match=RELOAD_MESSAGE):
        model.ask(QUESTION)


def test_open_dataset_raises_after_rebuild(tmp_path):
    opened = hopgraph.open(build_islands(tmp_path, "Ultima", 1500))
    batches = opened.batches("train")
    batches.read_next_batch()
    build_islands(tmp_path, "Another Island", 600)
    for read in (
        batches.read_all,
        lambda: opened.table("train"),
        lambda: opened.side_table("entities"),
        lambda: opened.side_table("names"),
        lambda: opened.rejects("train"),
    ):
        with pytest.raises(InputError, match=RELOAD_MESSAGE):
            read()


@pytest.mark.parametrize("model_name", ["chain", "cogqa"])
def test_loaded_corpus_keeps_its_snapshot_or_raises_after_rebuild(tmp_path, model_name):
    def build_corpus(*titles):
        records = [{"title": title, "text": f"{title} is a mill in Oldport."} for title in titles]
        files = [write_file(tmp_path / f"{record['title']}.jsonl", format_json_lines([record])) for record in records]
        hopgraph.build(
            "multihop",
            corpus=files,
            lexical_only=True,
            out=tmp_path / "data",
            overwrite=True,
            workers=1,
            progress=False,
        )

    build_corpus("Tarn", "Weir")
    used, unused = (hopgraph.load(STORED / "1" / model_name, dataset=tmp_path / "data") for _ in range(2))
    expected = used.ask("Where is the mill Weir?")
    build_corpus("Alder")
    assert used.ask("Where is the mill Weir?") == expected
    assert used._corpus.get_sources([1])[0].file == "Weir.jsonl"
    with pytest.raises(InputError, match=RELOAD_MESSAGE):
        unused.ask("Where is the mill Weir?")
