"""`build --reuse`, and `--overwrite`, which reuses what it replaces."""

import dataclasses
import json
import shutil

import pytest

import hopgraph
from graphstore.format.manifest import REJECTS
from graphstore.io.storage import StoragePath, hash_json
from pipelines.build import parsing, plan, reuse
from pipelines.build.job import plan_job
from pipelines.build.results import INDEX
from pipelines.registry import get_options_class
from tests.builds import create_sample_build, read_stored_files
from tests.helpers import REPOSITORY, read_directory, read_json_lines, write_file
from tests.servers import object_store

TRIPLES = "a|r|b\nb|r|c\na|r|b\nmalformed\nc|s|d\n"
QUESTIONS = "[a] r\tb\n[nobody] r\tx\n[b] r\tc\n[c] s\td\n[a] r r\tc\n"


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "QUESTIONS_PER_SHARD", 2)
        yield


@pytest.fixture(scope="module")
def keywords(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    files = {"kb": write_file(directory / "kb.txt", TRIPLES), "test": write_file(directory / "test.txt", QUESTIONS)}
    return files | {"skip_bad": True, "workers": 1, "progress": False}


@pytest.fixture(scope="module")
def source(keywords, tmp_path_factory):
    hopgraph.build("kb", out=(out := tmp_path_factory.mktemp("source")), **keywords)
    return out


@pytest.fixture(scope="module")
def edited_build(keywords, tmp_path_factory):
    """The keywords and the files of a build whose questions are renamed, one line lower, and differ in one shard."""
    directory = tmp_path_factory.mktemp("edited")
    edited = keywords | {"test": write_file(directory / "renamed.txt", "\n" + QUESTIONS.replace("[c] s", "[d] s"))}
    hopgraph.build("kb", out=directory / "out", **edited)
    return edited, read_directory(directory / "out")


def plan_reusing_job(source, keywords, tmp_path, **options):
    files = {role: [StoragePath.from_path(keywords[role])] for role in ("kb", "test")}
    job = plan_job(
        "kb", get_options_class("kb")(**{"skip_bad": True} | options), files, StoragePath.from_path(tmp_path), False
    )
    return dataclasses.replace(job, reuse=StoragePath.from_path(source))


def test_reuse_gives_fresh_bytes_without_parsing_sources(source, edited_build, tmp_path, monkeypatch, caplog):
    (edited, expected), before, run_step = edited_build, read_directory(source), parsing.Job.run_step
    step_names = []
    monkeypatch.setattr(
        parsing.Job, "run_step", lambda job, name, run: step_names.append(name) or run_step(job, name, run)
    )
    hopgraph.build("kb", out=tmp_path, reuse=source, **edited)
    assert read_directory(tmp_path) == expected and read_directory(source) == before
    assert f"reused the index and 2 shards of {source}" in caplog.text
    assert step_names and not [name for name in step_names if name.startswith("kb-")]
    assert {(tmp_path / path).stat().st_nlink for path in expected} == {1}
    assert [(line["file"], line["line"]) for line in read_json_lines(tmp_path / REJECTS)] == [
        ("kb.txt", 4),
        ("renamed.txt", 3),
    ]


def test_damaged_files_are_built_again(source, edited_build, tmp_path, caplog):
    (edited, expected), out = edited_build, shutil.copytree(source, tmp_path / "out")
    write_file(out / "kb/triples.parquet", (out / "kb/triples.parquet").read_bytes()[::-1])
    (out / "test/part-00002.parquet").unlink()
    hopgraph.build("kb", out=out, overwrite=True, **edited)
    assert read_directory(out) == expected and "reused 1 shard of" in caplog.text


def test_failed_rebuild_leaves_old_dataset_and_resumes(source, keywords, edited_build, tmp_path, monkeypatch):
    (edited, expected), out = edited_build, shutil.copytree(source, tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(hopgraph.HopgraphError, match="disk failure"):
        patch.setattr("pipelines.build.shards.write_parquet", raise_disk_failure)
        hopgraph.build("kb", out=out, overwrite=True, **edited)
    assert hopgraph.verify(out) == [] and read_directory(source).items() < read_directory(out).items()
    hopgraph.build("kb", out=out, overwrite=True, **edited)
    assert read_directory(out) == expected


def raise_disk_failure(*_):
    raise OSError("disk failure")


def test_replacement_on_object_store(source, edited_build, caplog):
    edited, expected = edited_build
    with object_store("s3") as store:
        root = StoragePath(store.create_directory_uri())
        for path, content in read_directory(source).items():
            (root / path).write_bytes(content)
        hopgraph.build("kb", out=root.uri, overwrite=True, **edited)
        assert read_stored_files(root) == expected and "reused the index and 2 shards" in caplog.text


@pytest.mark.parametrize(
    ("path", "old", "new", "reusable_count"),
    [
        ("manifest.json", "", "", 4),
        ("manifest.json", '"triples": 3', '"triples": 4', 3),
        ("manifest.json", '"labelled": 2', '"labelled": 1', 3),
        ("manifest.json", '"checksum"', '"other"', 0),
        ("manifest.json", '"outputs"', '"other"', 0),
        ("rejects.jsonl", "nobody", "no one", 3),
        ("rejects.jsonl", "{", "[", 2),
        ("warnings.jsonl", "repeated", "", 3),
    ],
)
def test_edited_metadata_is_not_reused(source, keywords, tmp_path, path, old, new, reusable_count):
    copy = shutil.copytree(source, tmp_path / "copy")
    write_file(copy / path, (copy / path).read_text().replace(old, new))
    outputs = reuse.list_stored_outputs(plan_reusing_job(copy, keywords, tmp_path)).values()
    assert sum(bool(output.read_result(output.record["inputs"])) for output in outputs) == reusable_count


def test_index_depends_on_sources_versions_and_undeclared_options(source, keywords, tmp_path):
    def is_reused(keywords=keywords, **options):
        return bool(reuse.list_index_files(plan_reusing_job(source, keywords, tmp_path, **options)))

    assert is_reused() and is_reused(hops=1, seed=5)
    assert not is_reused(lang="de") and not is_reused(skip_bad=False) and not is_reused(encoding="cp1252")
    assert not is_reused(keywords | {"kb": write_file(tmp_path / "kb.txt", TRIPLES + "d|s|e\n")})
    job = plan_reusing_job(source, keywords, tmp_path)
    job.recipe["versions"]["builder"] = "0"
    assert not reuse.list_index_files(job)


QUESTION_OPTIONS = {
    "kb": {"hops": 1, "max_fanout": 1, "max_nodes": 2, "generate": 3, "split_by": "row"},
    "multihop": {"hops": 0, "max_paragraphs": 1},
}


@pytest.mark.parametrize("task", QUESTION_OPTIONS)
def test_question_options_affect_shards_and_not_index(task, tmp_path, caplog):
    keywords = create_sample_build(task, tmp_path) | {"workers": 1}
    write_file(keywords["train"], "".join(keywords["train"].read_text().splitlines(keepends=True)[:4]))
    layout = hopgraph.build(task, out=tmp_path / "first", **keywords)["inputs"][-1]["layout"]
    changes = {"split": "1:1", "seed": 7, "format": layout, **QUESTION_OPTIONS[task]}
    assert changes.keys() == set(get_options_class(task).QUESTION_OPTIONS)
    hopgraph.build(task, out=tmp_path / "fresh", **keywords | changes)
    hopgraph.build(task, out=tmp_path / "first", overwrite=True, **keywords | changes)
    assert read_directory(tmp_path / "first") == read_directory(tmp_path / "fresh")
    assert "reused the index of" in caplog.text


def test_format_1_dataset_has_no_reusable_output(keywords, tmp_path):
    assert not reuse.list_stored_outputs(plan_reusing_job(REPOSITORY / "tests/formats/stored/1/kb", keywords, tmp_path))


@pytest.mark.parametrize(
    ("name", "message"), [("multihop", "is for the task multihop, not kb"), ("absent", "needs a finished data set")]
)
def test_wrong_source_is_refused(keywords, tmp_path, name, message):
    with pytest.raises(hopgraph.InputError, match=message):
        hopgraph.build("kb", out=tmp_path / "out", reuse=REPOSITORY / "tests/formats/stored/1" / name, **keywords)
    assert not (tmp_path / "out").exists()


def test_report_content_hash_is_that_of_one_json_array(source):
    manifest = json.loads((source / "manifest.json").read_text())
    items = [[line[key] for key in ("split", "id", "position", "reason")] for line in read_json_lines(source / REJECTS)]
    assert [entry["content"] for entry in manifest["files"] if entry["path"] == REJECTS] == [hash_json(items)]
    assert list(manifest["outputs"]) == [INDEX, *(f"test/part-0000{index}.parquet" for index in range(3))]
