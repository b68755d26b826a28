"""The public transforms, in a user's pipeline."""

import random
import runpy

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import hopgraph
from hopgraph.beam import DeriveAnswers, ExtractSubgraphs, LinkParagraphs, WriteDataset
from hopgraph.demo.samples import numeric
from pipelines.beam import records
from tests.helpers import REPOSITORY, read_directory, read_json_lines


def create_pipeline():
    return beam.Pipeline(argv=["--runner=FnApiRunner"])


def test_the_example_runs(tmp_path):
    runpy.run_path(REPOSITORY / "examples/beam_pipeline.py")["main"](str(tmp_path))
    assert [row["question"] for row in hopgraph.show(tmp_path / "sums")] == ["How many more goats?"]
    assert hopgraph.verify(tmp_path / "sums") == [] and not (tmp_path / "sums/.hopgraph-work").exists()
    [subgraph], [reject], [linked] = (
        read_json_lines(tmp_path / f"{n}.jsonl") for n in ("subgraphs", "rejects", "linked")
    )
    assert [node["label"] for node in subgraph["nodes"]] == ["Salt Road", "Ida Fenn", "Moorgate"]
    assert (reject["reason"], reject["record"]) == ("unknown_topic", {"question": "who directed [Glass Orchard]"})
    labels = [node["label"] for node in linked["nodes"]]
    assert ("Salt Road", "Ida Fenn") in [(labels[edge["source"]], labels[edge["target"]]) for edge in linked["edges"]]


def read_rows(dataset, split):
    return pq.read_table(dataset / split).drop_columns(["position"]).to_pylist()


def test_extraction_matches_build_and_rejects_malformed_records(sample):
    rows = read_rows(sample, "dev")
    questions = [{key: row[key] for key in ("id", "question", "answers")} for row in rows]
    with create_pipeline() as pipeline:
        graphs, rejects = pipeline | beam.Create([*questions, {"id": "x"}]) | ExtractSubgraphs(sample, columns=True)
        assert_that(graphs, equal_to(rows), label="graphs")
        assert_that(rejects | beam.Map(lambda reject: reject["reason"]), equal_to(["broken_record"]), label="rejects")
    with pytest.raises(hopgraph.InputError, match="of the task kb, not multihop"):
        LinkParagraphs(sample)


def test_a_written_data_set_does_not_depend_on_the_order_of_its_collection(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RECORDS_PER_FILE", 10)
    questions = read_json_lines(numeric.write_sample(tmp_path)["train"])[:50]
    train, test = questions[:40], questions[40:]
    with create_pipeline() as pipeline:
        for name in "ab":
            splits = {"train": random.Random(name).sample(train, 40), "test": test}
            collections = {split: pipeline | f"{name} {split}" >> beam.Create(splits[split]) for split in splits}
            written = collections | name >> WriteDataset("numeric", tmp_path / name, ner="rules")
            assert_that(written, equal_to([str(tmp_path / name)]), label=f"check {name}")
    assert read_directory(tmp_path / "a") == read_directory(tmp_path / "b")
    assert [split["rows"] for split in hopgraph.info(tmp_path / "a")["splits"].values()] == [40, 10]
    with create_pipeline() as pipeline:
        graphs, _ = pipeline | beam.Create(test) | DeriveAnswers(ner="rules", columns=True)
        # As text, since an entity's value is NaN.
        assert_that(graphs | beam.Map(repr), equal_to(list(map(repr, read_rows(tmp_path / "a", "test")))))
