"""One build of many cases, with inline paragraphs."""

import json

import pytest

import hopgraph
from graphstore.corpus.index import Corpus
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from tests.helpers import format_json_lines, get_public_data, read_json_lines, run_command, write_file
from tests.pipelines.multihop.helpers import INPUT_COLUMNS, build, describe_links, read_rows
from trainers.metrics.multihop import SCORING

FILM = ["Mill Pond (film)", ["Mill Pond is a comedy.", " Ada Fenwick made it.", " Tom Reed hated it."]]
ADA = ["Ada Fenwick", ["Ada Fenwick was born in Norway.", " She made Mill Pond in Norway."]]
TOM = ["Tom Reed", ["Tom Reed is a critic from Norway."]]


def create_case(name, context, question="Where is it?", **labels):
    return {"_id": name, "question": question, "context": context, **labels}


CASES = [
    create_case(
        "bridge",
        [FILM, TOM, ADA],
        "Where was the maker of Mill Pond born?",
        answer="Norway",
        type="bridge",
        supporting_facts=[["Mill Pond (film)", 1], ["Ada Fenwick", 0]],
    ),
    create_case(
        "apart", [TOM, ADA], answer="NORWAY", type="bridge", supporting_facts=[["Tom Reed", 0], ["Ada Fenwick", 0]]
    ),
    create_case("no context", [], answer="Norway"),
    create_case("empty paragraph", [["Mill Pond", [""]]], answer="no"),
    create_case(
        "invalid facts",
        [["Mill Pond (film)", ["It is a comedy."]]],
        answer="Norway",
        supporting_facts=[["Mill Pond (film)", 4], ["Mill Pond", 0]],
    ),
    create_case(
        "html entity", [["Rope &amp; Anchor", ["It is an inn."]], ["Quay Street", ["Rope & Anchor stands here."]]]
    ),
    create_case(
        "comparison",
        [["Fen Gazette", ["Fen Gazette is a weekly."]], ["Moor Herald", ["Moor Herald is a daily."]]],
        "Is Fen Gazette older than Moor Herald?",
        answer="yes",
        type="comparison",
        supporting_facts=[["Fen Gazette", 0], ["Moor Herald", 0]],
    ),
    create_case("duplicate", [TOM], "How many goats?"),
    create_case("duplicate", [TOM], "How many hens?"),
    create_case("long", [["Road", ["The road was quiet."] * 2000 + ["", "Tom Reed paid."]], TOM]),
    {
        "id": "one title",
        "question": "Who sang where Tom Reed lives?",
        "answer": "Ida",
        "answer_aliases": ["Ida Moss"],
        "question_decomposition": [{}, {}],
        "paragraphs": [
            {"title": "Elmsea", "paragraph_text": "Elmsea is wet. Ida sang in Elmsea.", "is_supporting": True},
            {"title": "Elmsea", "paragraph_text": "Elmsea has a pier. Ida owns it.", "is_supporting": False},
            {"title": "Tom Reed", "paragraph_text": "He is old. He lives in Elmsea.", "is_supporting": True},
        ],
    },
]


def perturb_record(record):
    """Return `record` without labels, with reversed paragraphs, and with no-break spaces."""
    unlabelled = {key: record[key] for key in ("_id", "id", "question") if key in record}
    if "context" in record:
        return unlabelled | {
            "context": [
                [title, [sentence.replace(" ", " \u00a0") for sentence in sentences]]
                for title, sentences in record["context"][::-1]
            ]
        }
    return unlabelled | {
        "paragraphs": [
            {"title": paragraph["title"], "text": paragraph["paragraph_text"]}
            for paragraph in record["paragraphs"][::-1]
        ]
    }


@pytest.fixture(scope="module")
def build_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("multihop")
    train = write_file(directory / "train.json", json.dumps(CASES, indent=1))
    test = write_file(directory / "test.jsonl", format_json_lines(map(perturb_record, CASES)))
    return directory / "dataset", build(directory / "dataset", train=train, test=test, workers=2)


@pytest.fixture(scope="module")
def rows(build_result):
    return read_rows(build_result[0], "train")


def test_build_stores_link_cycle_and_gold_graph(rows):
    row = rows["bridge"]
    assert [paragraph["title"] for paragraph in row["paragraphs"]] == ["Ada Fenwick", "Mill Pond (film)", "Tom Reed"]
    assert row["origins"] == [2, 0, 1]
    root, hop = ("?", "Mill Pond", "Mill Pond (film)"), ("Mill Pond (film)", "Ada Fenwick", "Ada Fenwick")
    back, distractor = ("Ada Fenwick", "Mill Pond", "Mill Pond (film)"), ("Mill Pond (film)", "Tom Reed", "Tom Reed")
    assert describe_links(row, "links") == [root, back, hop, distractor]
    assert describe_links(row, "gold_hops") == [root, hop]
    assert row["gold_paragraphs"] == [0, 1]
    assert row["gold_sentences"] == [{"paragraph": 0, "sentence": 0}, {"paragraph": 1, "sentence": 1}]
    assert row["gold_answer_spans"] == [{"paragraph": 0, "sentence": 0, "start": 24, "end": 30}]
    assert len(rows["apart"]["gold_answer_spans"]) == 2


def test_graph_ignores_labels_paragraph_order_and_no_break_spaces(build_result, rows):
    unlabelled = read_rows(build_result[0], "test")
    assert list(unlabelled) == list(rows)
    for name, row in unlabelled.items():
        assert row["answers"] is None and not row["gold_hops"] and not row["supporting_facts"]
        assert all(row[column] == rows[name][column] for column in INPUT_COLUMNS if column != "origins")


def test_invalid_labels_produce_warnings_and_keep_rows(build_result, rows):
    warnings = {
        (warning["id"], warning["reason"])
        for warning in read_json_lines(build_result[0] / "warnings.jsonl")
        if warning["split"] == "train"
    }
    assert warnings == {
        ("no context", "empty_context"),
        ("no context", "answer_not_found"),
        ("empty paragraph", "empty_paragraph"),
        ("invalid facts", "unknown_supporting_sentence"),
        ("invalid facts", "unknown_supporting_title"),
        ("invalid facts", "answer_not_found"),
        ("duplicate#2", "repeated_id"),
    }
    assert len(rows) == len(CASES) and rows["duplicate#2"]["question"] == "How many hens?"
    assert [tuple(fact.values()) for fact in rows["invalid facts"]["supporting_facts"]] == [
        ("Mill Pond (film)", 4),
        ("Mill Pond", 0),
    ]
    assert not any(
        rows["invalid facts"][name] for name in ("gold_paragraphs", "gold_sentences", "gold_hops", "gold_answer_spans")
    )


def test_links_decode_html_entities_and_omit_self_references(rows):
    assert describe_links(rows["html entity"], "links") == [("Quay Street", "Rope & Anchor", "Rope &amp; Anchor")]
    assert describe_links(rows["comparison"], "links") == [("?", name, name) for name in ("Fen Gazette", "Moor Herald")]
    assert rows["comparison"]["gold_answer_spans"] == rows["apart"]["links"] == []


def test_long_paragraph_keeps_all_sentence_indices(rows):
    assert describe_links(rows["long"], "links") == [("Road", "Tom Reed", "Tom Reed")]
    assert rows["long"]["links"][0]["sentence"] == 2001


def test_paragraphs_with_same_title_stay_separate(rows):
    row = rows["one title"]
    assert [(link["source"], link["target"]) for link in row["links"]] == [(-1, 2), (2, 0), (2, 1)]
    assert (row["answers"], row["question_type"], row["gold_paragraphs"]) == (["Ida", "Ida Moss"], "2hop", [1, 2])
    assert [tuple(sentence.values()) for sentence in row["gold_sentences"]] == [(1, 1), (2, 1)]


def test_info_and_show_report_coverage_and_graph(build_result):
    dataset, info = build_result
    assert info["splits"]["train"]["coverage"] == {"bridge_links": 2 / 4, "gold_paragraphs": 4 / 5}
    assert info["splits"]["test"]["coverage"] == {"bridge_links": None, "gold_paragraphs": None}
    [shown_row] = hopgraph.show(dataset, "html entity", split="train")
    assert [(node["label"], node["type"]) for node in shown_row["nodes"]] == [
        ("Quay Street", "paragraph"),
        ("Rope &amp; Anchor", "paragraph"),
        ("Where is it?", "question"),
    ]
    assert [(edge["source"], edge["target"], edge["text"]) for edge in shown_row["edges"]] == [(0, 1, "Rope & Anchor")]
    assert Corpus.from_dataset(Dataset(dataset)) is None


def test_scoring_uses_original_supporting_facts(build_result, rows):
    [batch] = SplitReader.open(Dataset(build_result[0]), "train").read_batches(100)
    prediction = {"answer": "Norway", "sp": [("Mill Pond (film)", 4)]}
    scores = dict(zip(rows, SCORING.score_rows(batch, [prediction] * len(batch)), strict=True))
    assert (scores["invalid facts"]["em"], scores["invalid facts"]["sp_f1"], scores["html entity"]) == (1, 2 / 3, None)


def test_malformed_record_fails_command_with_line_number(tmp_path):
    file = write_file(tmp_path / "q.jsonl", format_json_lines([CASES[0], create_case("bad", [["Mill Pond"]])]))
    result = run_command("build", "multihop", "--train", file, "--out", tmp_path / "out", "--workers", 1)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert f"{file}, line 2: each entry of 'context' must be [title, text]" in result.stderr


def test_hotpotqa_links_are_sparse_and_connect_gold_paragraphs(tmp_path):
    info = build(tmp_path / "out", test=get_public_data("hotpotqa/hotpot_dev_distractor_v1.subset.json.gz"), workers=1)
    assert info["splits"]["test"]["coverage"]["bridge_links"] >= 0.95
    assert info["splits"]["test"]["mean_linked_pairs"] <= 12
