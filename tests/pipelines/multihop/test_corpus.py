"""Builds with `--corpus`."""

import pyarrow as pa
import pytest

from graphstore.corpus.index import Corpus
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Match
from graphstore.format.schema import COMMON_FIELDS
from pipelines.build.shards import ShardStatistics
from pipelines.multihop.graphs import MultihopGraphBuilder
from pipelines.multihop.options import Options
from pipelines.multihop.questions import SCHEMA
from pipelines.multihop.retrieval.retriever import Retriever
from tests.helpers import format_json_lines, read_directory, read_json_lines, run_command, write_file
from tests.pipelines.multihop.helpers import INPUT_COLUMNS, build, describe_links, read_rows

PAGES = {
    "Mill Pond (film)": ["A comedy. By Ada Fenwick.", "Long."],
    "Ada Fenwick": "She grew up in Elmsea. She liked Mill Pond.",
    "Elmsea": 'A port near Tom Reed, with <a href="rope%20%26%20Anchor">an inn</a> and <a href="Nowhere">a pier</a>.',
    "Rope &amp; Anchor": "It opened in 1820.",
    "Tom Reed": "A sailor.",
    "Una Hart": "A critic. She left Rope & Anchor.",
    "It": "A pronoun.",
    "Redirect": "",
    **{f"Filler {index}": "Some filler." for index in range(9000)},  # More than one worker's chunk.
}
QUESTION = {"question": "Whence came the maker of Mill Pond?"}
QUESTIONS = [
    QUESTION | {"id": "bare"},
    QUESTION
    | {
        "id": "labelled",
        "context": [["Ignored", ["Mill Pond."]]],
        "answer": "critic",
        "supporting_facts": [["Rope & Anchor", 0], ["Una Hart", 0], ["Una Hart", 1]],
    },
    {"id": "no title", "question": "Which critic?", "answer": "pronoun", "supporting_facts": [["It", 0]]},
    {"id": "nothing", "question": "Is it so?"},
]


@pytest.fixture(scope="module")
def build_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    lines = format_json_lines({"title": title, "text": text} for title, text in PAGES.items())
    write_file(directory / "pages/a.jsonl", lines)
    write_file(directory / "pages/b.jsonl", lines.splitlines()[0] + "\nbroken\n")
    write_file(directory / "q.jsonl", format_json_lines(QUESTIONS))
    return directory, build(
        directory / "one", corpus=directory / "pages", test=directory / "q.jsonl", skip_bad=True, workers=1
    )


def get_titles(paragraphs):
    return [paragraph["title"] for paragraph in paragraphs]


def test_retrieval_expands_mentions_and_hits_independently_of_labels(build_result):
    rows = read_rows(build_result[0] / "one", "test")
    titles = get_titles(rows["bare"]["paragraphs"])
    assert titles[:3] == ["Mill Pond (film)", "Ada Fenwick", "Elmsea"]
    assert sorted(titles[3:]) == ["Rope &amp; Anchor", "Tom Reed"]
    assert rows["bare"]["paragraphs"][0]["sentence_offsets"] == [0, 26, 31]
    assert all(rows["bare"][column] == rows["labelled"][column] for column in INPUT_COLUMNS)
    assert get_titles(rows["no title"]["paragraphs"])[:2] == ["Una Hart", "Rope &amp; Anchor"]
    assert rows["nothing"]["paragraphs"] == []


def test_hyperlinks_replace_title_matching(build_result):
    row = read_rows(build_result[0] / "one", "test")["bare"]
    assert describe_links(row, "links")[0] == ("?", "Mill Pond", "Mill Pond (film)")
    assert [link for link in describe_links(row, "links") if link[0] == "Elmsea"] == [
        ("Elmsea", "an inn", "Rope &amp; Anchor")
    ]
    assert row["links"][-1]["match"] == Match.HYPERLINK


def test_missed_gold_paragraph_is_only_in_labels(build_result):
    directory, info = build_result
    rows = read_rows(directory / "one", "test")
    assert get_titles(rows["labelled"]["missed_paragraphs"]) == ["Una Hart"]
    inn_index = get_titles(rows["labelled"]["paragraphs"]).index("Rope &amp; Anchor")
    assert rows["labelled"]["gold_paragraphs"] == [inn_index, 5]
    assert describe_links(rows["labelled"], "gold_hops") == [("Una Hart", "Rope & Anchor", "Rope &amp; Anchor")]
    assert rows["labelled"]["gold_answer_spans"] == [{"paragraph": 5, "sentence": 0, "start": 2, "end": 8}]
    assert get_titles(rows["no title"]["missed_paragraphs"]) == ["It"]
    assert info["splits"]["test"]["warnings"] == {"empty_context": 1, "gold_not_retrieved": 2}
    assert info["splits"]["test"]["coverage"]["gold_paragraphs"] == 0


def test_corpus_supports_lookup_and_options_limit_graph_size(build_result):
    directory, info = build_result
    counts = {"paragraphs": 9007, "repeated_paragraphs": 1, "empty_paragraphs": 1, "broken_lines": 1, "links": 5}
    assert info["multihop"] == counts
    assert [(line["file"], line["line"]) for line in read_json_lines(directory / "one/rejects.jsonl")] == [
        ("b.jsonl", 2)
    ]
    corpus = Corpus.from_dataset(dataset := Dataset(directory / "one"))
    [paragraph_ids] = corpus.index.look_up(["mill pond"])
    assert paragraph_ids == read_rows(directory / "one", "test")["bare"]["origins"][:1]
    assert corpus.get_paragraphs(paragraph_ids)[0].sentences == ["A comedy. By Ada Fenwick. ", "Long."]
    for options, size in ((Options(hops=0), 2), (Options(hops=1), 3), (Options(hops=8, max_paragraphs=1), 1)):
        assert (
            len(Retriever.from_dataset(dataset, options).retrieve(QUESTION["question"], options.max_paragraphs)) == size
        )


def test_output_is_identical_across_worker_counts_and_hash_seeds(build_result, monkeypatch):
    directory, _ = build_result
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    arguments = [
        "--corpus",
        "pages",
        "--test",
        "q.jsonl",
        "--out",
        "two",
        "--skip-bad",
        "--lexical-only",
        "--workers",
        2,
    ]
    result = run_command("build", "multihop", *arguments, cwd=directory)
    assert result.returncode == 0, result.stderr
    assert read_directory(directory / "two") == read_directory(directory / "one")


def test_build_rows_accepts_empty_batch(build_result):
    dataset = Dataset(build_result[0] / "one")
    schema = pa.schema([*COMMON_FIELDS[:2], *SCHEMA])
    for retriever in (None, Retriever(dataset.root, dataset.files, Options())):
        assert (
            not MultihopGraphBuilder(retriever)
            .build_rows(pa.RecordBatch.from_pylist([], schema), ShardStatistics("test"))
            .num_rows
        )
