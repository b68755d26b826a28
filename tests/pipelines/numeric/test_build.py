import json

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.errors import InputError
from graphstore.format.numeric import FORMAT
from pipelines.numeric import text_index, texts
from tests.helpers import build_numeric, get_public_data, read_directory, read_json_lines, run_cli
from tests.pipelines.annotation.conftest import classifier_directory  # noqa: F401
from tests.pipelines.numeric.conftest import RECORDS


@pytest.fixture(scope="module")
def rows(cases):
    return {row["id"]: row for row in hopgraph.show(cases[0], split="train")}


def read_report(dataset, report_name, split):
    return {
        (line["id"], line["reason"])
        for line in read_json_lines(dataset / f"{report_name}.jsonl")
        if line["split"] == split
    }


def get_span_texts(row, derivation_type):
    return [span["text"] for span in row["derivations"][derivation_type]]


def test_graph_links_numbers_by_type_and_entities_by_sentence(rows):
    row = rows["several"]
    nodes = row["nodes"]
    assert all(row[node["segment"]][node["start"] : node["end"]] == node["label"] for node in nodes)
    assert len({node["type"] for node in nodes}) >= 8
    edges = {
        (nodes[edge["source"]]["label"], nodes[edge["target"]]["label"], edge["relation"]) for edge in row["edges"]
    }
    assert edges == {(target, source, relation) for source, target, relation in edges}
    assert {
        ("45-yard", "7 yards", "YARD"),
        ("1946", "November 1, 1946", "DATE"),
        ("Ida Fenn", "45-yard", "ENT+DIGIT"),
        ("Cora Venn", "1946", "ENT+DIGIT"),
    } <= edges
    pairs = {(source, target) for source, target, _ in edges}
    assert not pairs & {("Bram Quill", "45-yard"), ("Cora Venn", "45-yard"), ("Ida Fenn", "Salt Harbour")}
    assert all(edge["source"] != edge["target"] for edge in row["edges"])


def test_summary_counts_match_show_output(cases, rows):
    summary = cases[1]["splits"]["train"]
    for part in ("nodes", "edges"):
        assert summary[f"mean_{part}"] == pytest.approx(sum(len(row[part]) for row in rows.values()) / len(rows))
    assert summary["rows"] + summary["rejected"] == len(RECORDS)
    assert summary["coverage"]["derivable"] == pytest.approx(1 - 1 / len(rows))


def test_build_finds_each_derivation_type(rows):
    assert rows["difference"]["derivations"]["arithmetic"] == ["+ 40 - 15"]
    assert rows["count"]["derivations"]["count"] == [2]
    assert (get_span_texts(rows["choice"], "question_span"), get_span_texts(rows["choice"], "passage_span")) == (
        ["geese"],
        [],
    )
    assert get_span_texts(rows["several"], "multi_span") == ["Ida Fenn", "Bram Quill", "Ida Fenn"]
    assert rows["several"]["answers"] == [["Ida Fenn", "Bram Quill"]]
    assert get_span_texts(rows["date"], "passage_span") == ["November 1, 1946"]
    assert "+ 100 - 2.5" in rows["millions"]["derivations"]["arithmetic"]
    assert get_span_texts(rows["alternatives"], "passage_span") == ["Salt Harbour", "Harbour"]
    assert get_span_texts(rows["long"], "passage_span") == ["37"]


def test_edge_cases_produce_warnings_or_rejects(cases, rows):
    assert not any(rows["underivable"]["derivations"].values())
    assert [node["value"] for node in rows["digits"]["nodes"]] == [None]
    assert read_report(cases[0], "warnings", "train") == {
        ("underivable", "no_derivation"),
        ("empty", "empty_passage"),
        ("wide", "too_many_sums"),
    }
    assert read_report(cases[0], "rejects", "train") == {("table", "passage_too_large")}


def test_duplicate_id_keeps_both_questions(cases):
    assert [(row["id"], row["answers"]) for row in hopgraph.show(cases[0], split="dev")] == [
        ("q1", ["40"]),
        ("q1#2", ["15"]),
    ]
    assert read_report(cases[0], "warnings", "dev") == {("q1#2", "repeated_id")}


def test_graphs_do_not_depend_on_answers(cases):
    labelled, unlabelled = (
        pq.read_table(cases[0] / split).drop_columns(FORMAT.label_columns) for split in ("train", "test")
    )
    assert str(labelled.to_pylist()) == str(unlabelled.to_pylist())  # As text, so that NaN equals NaN.
    assert cases[1]["splits"]["test"]["coverage"] == {"derivable": None}


def test_show_prints_text(cases, capsys):
    status, text, _ = run_cli(capsys, "show", cases[0], "several", "--split", "train")
    assert status == 0 and "answers: Ida Fenn + Bram Quill" in text and "by multi span: Ida Fenn | Bram" in text
    assert "45-yard <--YARD--> 7 yards" in text and "7 yards <--YARD--> 45-yard" not in text


def test_model_build_is_identical_across_workers_and_batches(classifier_directory, tmp_path, monkeypatch):  # noqa: F811
    filler = "the road was quiet . " * 100
    records = [
        {
            "passage": f"{filler}Ada Quill paid {n} in Fenwick .",
            "question": f"what did Bram pay in {n // 2} ?",
            "answers": [n],
        }
        for n in range(20, 60)
        for _ in range(2)
    ]
    options = {"split": "8:2", "ner": "transformers", "ner_model": classifier_directory, "workers": 1}
    dataset, info = build_numeric(tmp_path, train=records, **options | {"workers": 2})
    options |= {"train": tmp_path / "train.jsonl", "progress": False}
    monkeypatch.setattr(text_index, "CHUNK_CHARACTERS", 100)
    hopgraph.build("numeric", out=tmp_path / "again", **options)
    monkeypatch.delattr(texts, "load_recorded_model")  # No text is left to annotate.
    hopgraph.build("numeric", out=tmp_path / "reused", reuse=dataset, **options)
    assert read_directory(dataset) == read_directory(tmp_path / "again") == read_directory(tmp_path / "reused")
    assert info["versions"]["ner_revision"].startswith("sha256:") and str(
        classifier_directory.parent
    ) not in json.dumps(info)
    shown = list(hopgraph.show(dataset))
    assert all({"Bram", "Ada Quill", "Fenwick"} <= {node["label"] for node in row["nodes"]} for row in shown)
    train, dev = ({row["passage"] for row in shown if row["split"] == split} for split in ("train", "dev"))
    assert (len(train), len(dev), len(train | dev)) == (32, 8, 40)


def test_invalid_arguments_fail_before_writing_output(tmp_path):
    with pytest.raises(InputError, match="needs questions"):
        hopgraph.build("numeric", ner="rules", out=tmp_path / "data")
    with pytest.raises(InputError, match="no such directory"):
        build_numeric(tmp_path, train=RECORDS[:1], ner="transformers", ner_model="./missing")
    assert not (tmp_path / "dataset").exists()


def test_drop_answers_are_over_98_percent_derivable(tmp_path):
    _, info = build_numeric(tmp_path, test=get_public_data("drop/drop_dev_subset.json.gz"))
    assert info["splits"]["test"]["rows"] == 1870
    assert info["splits"]["test"]["coverage"]["derivable"] > 0.982
