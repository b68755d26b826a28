"""A KB that is indexed in many partitions gives the tables and rows that it gives in one."""

import random

import pytest

import hopgraph
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.parts import list_parts
from graphstore.io.storage import PARTIAL_PREFIX
from pipelines.build import partitioning
from pipelines.kb.index import dictionary, graph
from pipelines.kb.names import name_stages
from tests.helpers import build_kb, read_json_lines, write_file
from tests.pipelines.kb.test_name_tables import create_named_triples


def create_skewed_triples(seed, triple_count=600):
    """Most names share a prefix, one is a hub, and there are duplicates and names that differ in letter case."""
    rng = random.Random(seed)

    def choose_name():
        return rng.choice(["Hub", f"item {rng.randrange(90)}", f"Item {rng.randrange(9)}", f"é{rng.randrange(50)}"])

    return [(choose_name(), f"r{rng.randrange(3)}", choose_name()) for _ in range(triple_count)]


def write_triples(directory, triples, file_count):
    lines = ["|".join(triple) + "\n" for triple in triples]
    return [write_file(directory / f"{index}.txt", "".join(lines[index::file_count])) for index in range(file_count)]


@pytest.mark.parametrize("seed", range(2))
def test_many_partitions_equal_one(tmp_path, monkeypatch, seed):
    triples = create_skewed_triples(seed)
    files = write_triples(tmp_path, triples, 3)
    questions = "".join(f"what is {relation} of [{head}]\t{tail}\n" for head, relation, tail in triples[:40])
    whole, expected_info = build_kb(tmp_path / "whole", files, train=questions)
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 12_000)
    monkeypatch.setattr(graph, "MIN_MERGE_ROWS", 8)
    parted, info = build_kb(tmp_path / "parted", files, train=questions)

    expected, actual = Dataset(whole), Dataset(parted)
    assert len(list_parts(actual.files, kb.ADJACENCY)) > 4
    for path in filter(expected.files.__contains__, actual.format.side_tables):
        assert actual.side_table(path).equals(expected.side_table(path), check_metadata=True), path
    assert actual.list_shards("train") == expected.list_shards("train") and info["kb"] == expected_info["kb"]
    assert read_json_lines(parted / "warnings.jsonl") == read_json_lines(whole / "warnings.jsonl")
    entities, relations = (actual.side_table(path)["id"].to_pylist() for path in (kb.ENTITIES, kb.RELATIONS))
    rows = actual.side_table(kb.TRIPLES).to_pylist()
    decoded = [(entities[row["head"]], relations[row["relation"]], entities[row["tail"]]) for row in rows]
    assert decoded == sorted(set(triples))


def test_many_partitions_of_rdf_and_tables_equal_one(tmp_path, monkeypatch):
    rdf, plain = create_named_triples(0)
    lines = (" ".join(term if term[0] == '"' else f"<{term}>" for term in triple) + " .\n" for triple in rdf)
    files = [write_file(tmp_path / "kb.nt", "".join(lines)), *write_triples(tmp_path, plain, 1)]
    expected = Dataset(build_kb(tmp_path / "whole", files)[0])
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 12_000)
    actual = Dataset(build_kb(tmp_path / "parted", files)[0])
    for path in filter(expected.files.__contains__, actual.format.side_tables):
        assert actual.side_table(path).equals(expected.side_table(path), check_metadata=True), path
        assert len(list_parts(actual.files, path)) > 1 or path == kb.RELATIONS, path
    entity_parts, adjacency_parts = (list_parts(actual.files, path) for path in (kb.ENTITIES, kb.ADJACENCY))
    assert [entry["rows"] for entry in entity_parts] == [entry["rows"] for entry in adjacency_parts]


def test_name_count_above_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(name_stages, "MAX_NAMES", 2)
    with pytest.raises(hopgraph.InputError, match="has 3 names, and at most 2"):
        build_kb(tmp_path, "a|r|b\nb|r|c\n")


def test_fingerprint_of_many_partitions_ignores_order_files_and_duplicates(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 12_000)
    triples = create_skewed_triples(0)
    fingerprints = {
        build_kb(tmp_path / name, write_triples(tmp_path / name, ordered, file_count))[1]["fingerprint"]
        for name, ordered, file_count in (("a", triples, 1), ("b", sorted(triples + triples[:200]), 4))
    }
    assert len(fingerprints) == 1


def test_entity_count_above_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(dictionary, "MAX_ENTITIES", 2)
    with pytest.raises(hopgraph.InputError, match="has 3 entities, and at most 2"):
        build_kb(tmp_path, "a|r|b\nb|r|c\n")


def test_overwrite_replaces_part_directories_of_interrupted_build(tmp_path):
    out = tmp_path / "dataset"
    write_file(out / "recipe.json", '{"hopgraph": "data set", "key": "other"}')
    write_file(out / kb.TRIPLES / f"{PARTIAL_PREFIX}0", "")
    (out / kb.ADJACENCY).mkdir()
    build_kb(tmp_path, "a|r|b\n", overwrite=True)
    assert hopgraph.verify(out) == []
