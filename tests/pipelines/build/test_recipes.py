import json
import shutil

import pytest

import hopgraph
from graphstore.io.storage import StoragePath
from pipelines.build.recipes import read_recipe
from pipelines.registry import get_options_class
from tests.builds import create_sample_build
from tests.helpers import REPOSITORY, get_public_data, read_directory, run_cli, write_file

BUNDLED_RECIPES = sorted((REPOSITORY / "recipes").glob("*.json"))


@pytest.fixture
def inputs(sample_files, tmp_path):
    """Return a directory that contains the sample's input files in a subdirectory."""
    return shutil.copytree(sample_files["kb"].parent, tmp_path / "inputs/deep").parent


def write_edited_recipe(sample, directory, **changes):
    recipe = json.loads((sample / "recipe.json").read_text()) | changes
    return write_file(
        directory / "edited.json", json.dumps({key: value for key, value in recipe.items() if value is not None})
    )


def test_recipe_reproduces_dataset(sample, inputs, tmp_path, capsys):
    arguments = ["--recipe", sample / "recipe.json", "--inputs", inputs, "--out", tmp_path / "out", "--workers", 1]
    assert run_cli(capsys, "build", *arguments)[0] == 0
    assert read_directory(tmp_path / "out") == read_directory(sample)


def test_recipe_reproduces_build_from_corpus_directory(tmp_path):
    keywords = create_sample_build("multihop", tmp_path / "inputs")
    for directory in ("a", "b"):
        write_file(tmp_path / f"inputs/docs/{directory}/notes.md", f"# Note {directory}\n\nAbout {directory}.\n")
    hopgraph.build("multihop", out=tmp_path / "out", workers=1, **keywords | {"corpus": tmp_path / "inputs/docs"})
    before = read_directory(tmp_path / "out")
    hopgraph.build(recipe=tmp_path / "out", inputs=tmp_path / "inputs", out=tmp_path / "out")  # Another key would fail.
    assert read_directory(tmp_path / "out") == before


def test_changed_inputs_are_rejected_before_writing(sample, inputs, tmp_path, capsys):
    write_file(inputs / "deep/kb.txt", "a|r|b\n")
    status, _, errors = run_cli(capsys, "build", "--recipe", sample, "--inputs", inputs, "--out", tmp_path / "out")
    assert status == 1
    assert errors.startswith("hopgraph: the inputs differ from the recipe's: another checksum for kb.txt; to build")
    assert not (tmp_path / "out").exists()


def test_changed_options_are_reported_and_prevent_commit(sample, inputs, tmp_path, capsys):
    arguments = ["--recipe", sample, "--inputs", inputs, "--out", tmp_path / "out", "--workers", 1, "--hops", 1]
    status, _, errors = run_cli(capsys, "build", "kb", *arguments)
    assert status == 1 and "the recipe pins" in errors and errors.endswith(": the options differ (hops is 1, not 2)\n")
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"versions": {"numpy": "1.0"}, "key": None}, r": the versions differ \(numpy is \S+, not 1\.0\)$"),
        ({"versions": None, "key": None}, "so the versions differ"),
        ({"key": "another"}, "were edited"),
    ],
)
def test_fingerprint_mismatch_is_explained(sample, inputs, tmp_path, changes, message):
    out = shutil.copytree(sample, tmp_path / "out")
    with pytest.raises(hopgraph.HopgraphError, match=message) as raised:
        hopgraph.build(
            recipe=write_edited_recipe(sample, tmp_path, fingerprint="0" * 64, **changes), inputs=inputs, out=out
        )
    assert raised.value.exit_status == 1


def test_version_mismatch_alone_is_accepted(sample, inputs, tmp_path):
    recipe = write_edited_recipe(
        sample, tmp_path, versions={"numpy": "1.0"}, fingerprint=hopgraph.info(sample)["fingerprint"]
    )
    out = shutil.copytree(sample, tmp_path / "out")
    assert hopgraph.build(recipe=recipe, inputs=inputs, out=out) == hopgraph.info(sample)


def test_string_options_are_coerced_to_field_types(sample, tmp_path):
    recipe = read_recipe(
        StoragePath.from_path(write_edited_recipe(sample, tmp_path, options={"skip_bad": "false", "hops": "3"}))
    )
    assert recipe.options == {"skip_bad": False, "hops": 3}


def test_none_option_keeps_recipe_value(sample, inputs, tmp_path):
    out = shutil.copytree(sample, tmp_path / "out")
    assert hopgraph.build(recipe=sample, inputs=inputs, out=out, split=None) == hopgraph.info(sample)


def test_files_with_same_name_are_matched_by_checksum(tmp_path):
    files = [write_file(tmp_path / directory / "kb.txt", f"{directory}|r|x\n") for directory in ("b", "", "a")]
    entries = [
        {"role": "kb", "name": "kb.txt", "sha256": StoragePath.from_path(file).compute_sha256()} for file in files
    ]
    recipe = read_recipe(
        StoragePath.from_path(write_file(tmp_path / "r.json", "\ufeff" + json.dumps({"task": "kb", "inputs": entries})))
    )
    assert recipe.locate_files(StoragePath.from_path(tmp_path)) == {"kb": list(map(StoragePath.from_path, files))}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fingerprnt": "0" * 64}, "fingerprnt: Extra inputs"),
        ({"task": "chess"}, "unknown task"),
        ({"options": {"hopps": 2}}, "unknown build option"),
        ({"options": {"lang": ["en"]}}, "lang: Input should be a valid string"),
        ({"format_version": 99}, "upgrade"),
        ({"inputs": [{"role": "corpus", "name": "kb.txt"}]}, "unknown role"),
        ({"inputs": [{"role": "kb", "name": "../kb.txt"}]}, "is not a relative path below"),
        ({"inputs": [{"role": "kb", "name": "other.txt"}]}, r"needs other\.txt in .* no file matches"),
    ],
)
def test_invalid_recipe_is_rejected(sample, inputs, tmp_path, changes, message):
    with pytest.raises(hopgraph.InputError, match=message):
        hopgraph.build(recipe=write_edited_recipe(sample, tmp_path, **changes), inputs=inputs, out=tmp_path / "out")


@pytest.mark.parametrize("file", BUNDLED_RECIPES, ids=lambda file: file.stem)
def test_bundled_recipe_has_valid_options_and_checksums(file):
    recipe = read_recipe(StoragePath.from_path(file))
    get_options_class(recipe.task).create(recipe.options, {})
    recipe.inputs = [entry for entry in recipe.inputs if entry.sha256]
    if recipe.inputs:
        files_by_role = recipe.locate_files(
            StoragePath.from_path(get_public_data("metaqa" if "metaqa" in file.stem else "pathquestion"))
        )
        assert [file.compute_sha256() for files in files_by_role.values() for file in files] == [
            entry.sha256 for entry in recipe.inputs
        ]


ABSTRACTS = "enwiki-20171001-pages-meta-current-withlinks-abstracts"


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([f"{ABSTRACTS}/AA/wiki_00.bz2"], ABSTRACTS),
        ([f"{ABSTRACTS}.tar.bz2"], f"{ABSTRACTS}.tar.bz2"),
        ([f"hotpot/{ABSTRACTS}.tar.bz2", f"old-{ABSTRACTS}.tar"], f"hotpot/{ABSTRACTS}.tar.bz2"),
        ([f"{ABSTRACTS}.tar.bz2", *(f"hotpot/{ABSTRACTS}/{name}/wiki_00.bz2" for name in "AB")], f"hotpot/{ABSTRACTS}"),
        ([f"a/{ABSTRACTS}/AA/wiki_00.bz2", f"b/{ABSTRACTS}/AA/wiki_00.bz2"], None),
    ],
)
def test_input_without_checksum_is_found_as_archive_or_nested_directory(tmp_path, paths, expected):
    for path in (*paths, "hotpot/hotpot_train_v1.1.json.gz", "hotpot_dev_fullwiki_v1.json"):
        write_file(tmp_path / path, "x")
    recipe, inputs = read_recipe(REPOSITORY / "recipes/hotpotqa-fullwiki.json"), StoragePath.from_path(tmp_path)
    if expected is None:
        with pytest.raises(hopgraph.InputError, match="both match"):
            recipe.locate_files(inputs)
    else:
        assert recipe.locate_files(inputs) == {
            "corpus": [inputs / expected],
            "train": [inputs / "hotpot/hotpot_train_v1.1.json.gz"],
            "test": [inputs / "hotpot_dev_fullwiki_v1.json"],
        }


@pytest.mark.parametrize("name", ["pql-2h", "pql-3h"])
def test_bundled_recipe_reproduces_pinned_fingerprint(name, tmp_path):
    recipe = REPOSITORY / f"recipes/{name}.json"
    info = hopgraph.build(recipe=recipe, inputs=get_public_data("pathquestion"), out=tmp_path, workers=1)
    assert info["fingerprint"] == json.loads(recipe.read_text())["fingerprint"]
