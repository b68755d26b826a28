"""The manual's examples and references. tests/docs_runner.py describes how each type of code block is executed."""

import contextlib
import importlib.util
import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format.registry import FORMATS
from hopgraph import InputError
from hopgraph.demo.samples import database, kb, numeric
from tests.docs_runner import CODE_BLOCK, EXECUTED_BLOCK_TYPES, PAGES, assert_output_contains, parse_command, run_page
from tests.helpers import REPOSITORY, read_json_lines, write_file
from trainers.registry import MODELS, get_model_class

PARSE_ONLY_PAGES = {"architecture.md", "benchmarks.md", "models.md", "programs.md", "serve.md"}


@pytest.fixture(scope="module")
def readme_session(tmp_path_factory):
    """The directory and the output of the README's commands, run on the demo's input files."""
    directory = tmp_path_factory.mktemp("readme")
    kb.write_sample(directory / "hopgraph-demo/kb")
    database.write_sample(directory / "hopgraph-demo/database")
    numeric.write_sample(directory / "hopgraph-demo/numeric")
    with contextlib.chdir(directory):
        return directory, run_page("README.md").output


@pytest.fixture
def readme_project(readme_session, project, tmp_path):
    """A working directory with a copy of the README's data sets and runs, from which other pages continue."""
    shutil.copytree(readme_session[0], tmp_path, dirs_exist_ok=True)


def test_readme_examples_train_and_answer(readme_session):
    directory, output = readme_session
    assert float(output.splitlines()[-1]) > 0.9
    assert len(read_json_lines(directory / "predictions.jsonl")) == 82
    assert len(json.loads((directory / "sums.json").read_text())) == 60
    assert re.search("Fair Auk --built_at--> .* --on_island--> ", output)
    assert all((directory / page).is_file() for page in ("report.html", "answer.html"))


def test_retrieve_examples_follow_a_shared_name(project):
    assert run_page("retrieve.md").variables["retrieval"]["results"][1]["via"]["match"] == "shared_name"


def test_tutorial_prints_documented_answers(project):
    assert "test: 4 questions\nhits_at_1 100.00%" in run_page("tutorial.md").output
    assert "Glass Court" in Path("answer.html").read_text()


def test_extending_examples_train_custom_model_and_read_shards(readme_project, project, tmp_path, monkeypatch):
    result = run_page("extending.md")
    metrics = json.loads(re.search(r"(?m)^\{.*", result.output)[0])
    assert metrics["hits_at_1"] > 0.8 and "on_island" in result.output
    assert pq.read_table("answers").num_rows == sum(split["rows"] for split in hopgraph.info("data")["splits"].values())
    graph = result.variables["graphs"][0]
    assert sorted(result.variables["names"].take(graph.entity[graph.y].numpy()).to_pylist()) == sorted(graph.answers)
    assert sorted(result.sql_rows) == sorted(
        (row["id"], row["nodes"][edge["source"]]["label"], edge["relation"], row["nodes"][edge["target"]]["label"])
        for row in hopgraph.show("data", split="test")
        for edge in row["edges"]
    )
    project()  # A new command must open the run from another directory without flags.
    monkeypatch.chdir(tmp_path.parent)
    assert hopgraph.evaluate(tmp_path / "gated") == metrics


@pytest.mark.parametrize("page", ["annotate.md", "commands.md", "multihop.md", "numeric.md", "own-data.md"])
def test_page_examples_print_documented_output(readme_project, page):
    assert {"console", "text"} & {block_type for block_type, _ in CODE_BLOCK.findall(PAGES[page].read_text())}
    write_file(Path("notes.txt"), "Ada Quill ran 45 yards on March 4, 1997, and won $2.5 million.\n")
    run_page(page)


def test_databases_example_prints_documented_schema(project):
    assert "customers: 2 rows, key name" in run_page("databases.md").output


def test_documents_example_prints_documented_link(project):
    assert "Copper Squad" in run_page("documents.md").output


def test_ask_examples_return_documented_answers(readme_project):
    answers = run_page("ask.md").variables["answers"]
    assert [answer["question"] for answer in answers] == ["How many goats?", "How many hens?"]


def test_pages_examples_write_html(readme_project):
    run_page("pages.md")
    assert "Gullwick" in Path("cargo.html").read_text()
    assert "train-7" in Path("question.html").read_text()
    assert Path("errors.html").is_file()


def test_kb_example_trains_ablation(readme_project):
    run_page("kb.md")
    description = json.loads(Path("ablation/run.json").read_text())
    assert (description["model"], description["settings"]["direction"]) == ("rdas", False)


def test_scale_examples_predict_and_reproduce_fingerprint(readme_project):
    run_page("scale.md")
    predictions = pq.read_table("answers")
    assert predictions.num_rows == 82
    assert all(f"`{column}`" in PAGES["scale.md"].read_text() for column in predictions.column_names)
    assert hopgraph.info("rebuilt")["fingerprint"] == hopgraph.info("data")["fingerprint"]


def test_format_example_reads_shards_with_pandas(readme_project):
    assert str(hopgraph.open("data").schema.names) in run_page("format.md").output


@pytest.mark.parametrize("task", FORMATS)
def test_format_page_lists_every_column(task):
    documented = re.findall(r"`(\w+\*?)`", CODE_BLOCK.sub("", PAGES["format.md"].read_text()))
    pattern = re.compile("|".join(documented).replace("*", r"\w+"))
    assert [name for name in FORMATS[task].schema.names if not pattern.fullmatch(name)] == []


def test_parse_only_pages_are_those_without_executable_blocks():
    assert {
        page
        for page, path in PAGES.items()
        if not any(block_type in EXECUTED_BLOCK_TYPES for block_type, _ in CODE_BLOCK.findall(path.read_text()))
    } == PARSE_ONLY_PAGES


@pytest.mark.parametrize("page", PAGES)
def test_unexecuted_commands_parse(page):
    text = PAGES[page].read_text()
    scripts = "".join(block for block_type, block in CODE_BLOCK.findall(text) if not block_type).replace("\\\n", "")
    for arguments in re.findall(r"(?m)^hopgraph (.*)", scripts):
        parse_command(arguments, is_complete=True)
    for arguments in re.findall(r"`hopgraph ([^`]*)`", CODE_BLOCK.sub("", text)):
        parse_command(" ".join(arguments.split()), is_complete=False)


@pytest.mark.parametrize("page", PAGES)
def test_referenced_links_modules_and_paths_exist(page):
    text = PAGES[page].read_text()
    prose = CODE_BLOCK.sub("", text)
    for module in re.findall(r"\bbenchmarks\.(?!md)\w+", text):
        assert importlib.util.find_spec(module), module
    for path in re.findall(r"`((?:graphstore|hopgraph|pipelines|trainers|tests)/[\w/.]*)`", prose):
        assert all((REPOSITORY / path.replace("TASK", task)).exists() for task in MODELS), path
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert anchor in anchors, (file, anchor)


@pytest.mark.parametrize(("task", "model"), [(task, model) for task in MODELS for model in MODELS[task]])
def test_settings_tables_list_every_default(task, model):
    documented = {}
    for page in ("commands.md", f"{task}.md"):
        table = re.search(r"(?m)^\|setting\|.*\n(?:\|.*\n)+", PAGES[page].read_text())[0]
        header, _, *rows = (line.replace("`", "").split("|")[1:] for line in table.splitlines())
        documented |= {row[0]: default for row in rows if (default := row[header.index(model)])}
    defaults = get_model_class(task, model).settings_class().model_dump()
    assert documented == {
        name: value if isinstance(value, str) else str(value).lower() for name, value in defaults.items()
    }


@pytest.mark.parametrize("arguments", ["train data --out run --epoch 3", "trian data", "show DATASET [--htm FILE]"])
def test_parse_command_rejects_unknown_command_or_flag(arguments):
    with pytest.raises((InputError, AssertionError)):
        parse_command(arguments, is_complete=True)


def test_output_comparison_allows_score_within_tolerance():
    assert_output_contains("Oslo  (score 0.98)\nwhy", "Q: where\nOslo  (score 0.95)\nwhy")


@pytest.mark.parametrize("actual", ["Oslo  (score 0.80)\nwhy", "Graz  (score 0.98)\nwhy", "why\nOslo  (score 0.98)"])
def test_output_comparison_rejects_other_score_text_or_order(actual):
    with pytest.raises(AssertionError):
        assert_output_contains("Oslo  (score 0.98)\nwhy", actual)
