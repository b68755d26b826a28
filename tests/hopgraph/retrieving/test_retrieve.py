"""`hopgraph retrieve`, `hopgraph.retrieve` and `Answerer.retrieve` on a lexical-only corpus."""

import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import hopgraph
from hopgraph import InputError
from hopgraph.asking.model_source import ModelSource
from tests.helpers import REPOSITORY, run_cli, write_file

NOTES = {
    "films/pond.md": "# Mill Pond\n\nA comedy, [directed](../people/ada.md) by a local artist.\n",
    "people/ada.md": "# Ada Fenwick\n\n## Youth\n\nShe grew up at Gull House.\n",
    "places.md": "# Places\n\nGull House opened in 1820.\n\n# Weather\n\nIt rains \x1b[2J daily.\n",
}
QUESTION = "Where did the maker of Mill Pond live?"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("retrieve")
    for name, content in NOTES.items():
        write_file(directory / "notes" / name, content)
    hopgraph.build("multihop", corpus=directory / "notes", lexical_only=True, out=directory / "data", progress=False)
    return directory / "data"


def test_results_have_sources_and_the_hops_that_led_to_them(data):
    retrieval = hopgraph.retrieve(data, QUESTION)
    assert retrieval["question"] == QUESTION
    film, youth, house = retrieval["results"]
    assert 1 > film.pop("score") >= youth["score"] >= house["score"] > 0
    text = "A comedy, directed by a local artist."
    assert film == {"title": "Mill Pond", "text": text, "file": "films/pond.md", "line": 3, "via": None, "headings": []}
    assert (youth["file"], youth["line"], youth["headings"]) == ("people/ada.md", 5, ["Ada Fenwick"])
    assert youth["via"] == {"result": 0, "title": "Mill Pond", "text": "directed", "match": "hyperlink"}
    assert house["via"] == {"result": 1, "title": "Youth", "text": "Gull House", "match": "shared_name"}


def test_smaller_k_gives_a_prefix(data):
    results = hopgraph.retrieve(data, QUESTION, k=1000)["results"]
    assert [hopgraph.retrieve(data, QUESTION, k=k)["results"] for k in (1, 2)] == [results[:1], results[:2]]


def test_loaded_dataset_retrieves_from_threads_without_the_reader(data, monkeypatch):
    monkeypatch.delattr(ModelSource, "load_model")
    answerer, questions = hopgraph.load(data), [QUESTION, "rains", "Is it so?", "???", "word " * 1000]
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(answerer.retrieve, questions))
    assert actual == answerer.retrieve(questions) == hopgraph.retrieve(data, questions)
    assert [len(retrieval["results"]) for retrieval in actual] == [3, 1, 0, 0, 0]


def test_command_prints_json_or_escaped_text(data, capsys):
    assert json.loads(run_cli(capsys, "retrieve", data, QUESTION, "-k", 2, "--json")[1]) == hopgraph.retrieve(
        data, QUESTION, k=2
    )
    output = run_cli(capsys, "retrieve", data, QUESTION)[1]
    assert "[2] Ada Fenwick > Youth (people/ada.md, line 5; score" in output and "via 'directed' in [1]" in output
    assert "\x1b" not in run_cli(capsys, "retrieve", data, "When does it rain daily?")[1]


def test_each_input_line_gets_one_output_line(data, capsys, monkeypatch):
    lines = b'\xef\xbb\xbfrains\r\n\n{"question": "1820"}\n\xff\n{"question": null}\n'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    status, output, _ = run_cli(capsys, "retrieve", data, "--json", "-k", 1)
    retrievals = list(map(json.loads, output.splitlines()))
    assert status == 0
    assert [(len(item["results"]), "error" in item) for item in retrievals] == [(1, False)] * 2 + [(0, True)] * 2


@pytest.mark.parametrize(
    ("question", "k"),
    [(" ", 5), (None, 5), (b"mill", 5), ("\ud800", 5), ("x" * 10_001, 5), ("mill", 0), ("mill", 1001)],
)
def test_invalid_question_or_count_is_refused(data, question, k):
    with pytest.raises(InputError):
        hopgraph.retrieve(data, question, k=k)


@pytest.mark.parametrize("path", ["1/multihop", "2/multihop"])
def test_stored_formats_open_in_lexical_only_mode(path):
    assert hopgraph.retrieve(REPOSITORY / "tests/formats/stored" / path, "Mill Pond")["results"][0]["title"]


def test_run_retrieves_from_its_dataset_argument(data):
    run = REPOSITORY / "tests/formats/stored/1/chain"
    assert hopgraph.retrieve(run, QUESTION, dataset=data) == hopgraph.retrieve(data, QUESTION)


def test_task_without_an_index_is_refused(capsys):
    status, _, errors = run_cli(capsys, "retrieve", REPOSITORY / "tests/formats/stored/2/numeric", "How many?")
    assert status == 2 and "a multihop one with --corpus" in errors
