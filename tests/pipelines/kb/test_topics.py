"""Entity linking, and the alignment of plain names with RDF terms."""

import random

import pytest

import hopgraph
from graphstore.format.dataset import Dataset
from graphstore.text.words import TokenizedTexts
from pipelines.kb.index.opening import open_index
from pipelines.kb.topics.linking import LinkingFailure
from tests.helpers import read_json_lines, write_file
from tests.pipelines.kb.test_extraction import make_index

FILMS = "".join(f"Reel {number}|has_genre|Drama\n" for number in range(6))
TRIPLES = f"""{FILMS}Salt Road|directed_by|Ida Marie Fenn
Salt Road|release_year|1997
Salt Road|has_tags|harbour
Salt Road|has_tags|film
Salt Road|also_known_as|La Route du Sel
Harbour|directed_by|Tom Roe
Glass|directed_by|Ann Roe
It|directed_by|Zoë O'Hara
(Nine) Lives!|directed_by|Tom Roe
Salt|written_by|Tom_van_Elm
"""
TURTLE = """@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:mill rdfs:label "Old Mill"@en, "Moulin"@fr ; :near :pond1 ; <http://www.w3.org/2002/07/owl#sameAs> <urn:x:Old_Mill> .
:pond1 rdfs:label "Pond" . :pond2 rdfs:label "Pond" . :near rdfs:label "lies near" .
:Fen_Bridge :near :pond2 .
"""
TABLE = "head;relation;tail\nOld Mill;lies near;Fen Bridge\n:pond1;near;<http://example.org/pond2>\nPond;depth;3\n"
QUESTIONS = """Question,Topic,Answer
who directed Salt Road,,Ida Marie Fenn
who directed the film Salt Road,,Ida Marie Fenn
what did Tom Roe direct,,"Harbour, (Nine) Lives!"
who directed [Salt Rood],,x
what is near it,:Fen_Bridge,Old Mill;Pond
"""
EX = "http://example.org/"


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("topics")
    kb = [
        write_file(directory / name, text) for name, text in {"a.txt": TRIPLES, "b.ttl": TURTLE, "c.csv": TABLE}.items()
    ]
    files = {"kb": kb, "train": write_file(directory / "q.csv", QUESTIONS), "out": directory / "dataset"}
    hopgraph.build("kb", **files, lang="fr", split="1:1", split_by="topic", workers=1, progress=False)
    return directory / "dataset"


@pytest.fixture(scope="module")
def index(dataset_path):
    dataset = Dataset(dataset_path)
    return open_index(dataset.root, dataset.files)


@pytest.mark.parametrize(
    ("question", "topics"),
    [
        ("Who directed the film Salt Road?", {"Salt Road": "Salt Road"}),
        ("who directed the film salt road", {"Salt Road": "salt road"}),
        ("WHO DIRECTED SALT ROAD", {"Salt Road": "SALT ROAD"}),
        ("Salt was written by whom?", {"Salt": "Salt"}),
        ("what genre is Harbour", {"Harbour": "Harbour"}),
        ("which film is about harbour", {"harbour": "harbour"}),
        ("who directed It", {"It": "It"}),
        ("who directed (Nine) Lives!", {"(Nine) Lives!": "(Nine) Lives!"}),
        ("what did Zoe OHara's friend Zoe O'Hara make", {"Zoë O'Hara": "Zoe O'Hara"}),
        ("what did Tom van Elm write", {"Tom_van_Elm": "Tom van Elm"}),
        ("who directed La Route du Sel", {"Salt Road": "La Route du Sel"}),
        ("what did Ida Fenn direct", {"Ida Marie Fenn": "Ida Fenn"}),
        ("what did Fenn direct in 1997", {"Ida Marie Fenn": "Fenn", "1997": "1997"}),
        ("which drama did Captain Tom Roe direct", {"Drama": "drama", "Tom Roe": "Tom Roe"}),
        ("what is near the Old Mill", {EX + "mill": "Old Mill"}),
        ("what is near Fen Bridge", {EX + "Fen_Bridge": "Fen Bridge"}),
    ],
)
def test_linker_returns_topics_and_spans(index, question, topics):
    [actual] = index.linker.link_topics([question])
    assert {index.names.get_ids([entity])[0]: question[start:end] for entity, start, end in actual} == topics


@pytest.mark.parametrize(
    ("question", "reason", "suggestions"),
    [
        ("who directed the film Glass Orchard", "unknown_topic", ["Glass"]),
        ("who directed Harbuor", "unknown_topic", ["Harbour", "harbour"]),
        ("what did Roe direct", "ambiguous_topic", ["Ann Roe", "Tom Roe"]),
        ("who directed it", "no_topic", []),
        ("?", "no_topic", []),
    ],
)
def test_linker_fails_instead_of_substituting_entity(index, question, reason, suggestions):
    [failure] = index.linker.link_topics([question])
    assert isinstance(failure, LinkingFailure)
    assert (failure.reason, list(failure.suggestions)) == (reason, suggestions)


def test_linking_is_independent_of_batch(index):
    questions = ["Salt", "Road by Tom", "", "Roe directed Glass", "who directed Salt Road"]
    assert index.linker.link_topics(questions) == [index.linker.link_topics([question])[0] for question in questions]


def test_build_links_topics_groups_splits_and_suggests_names(dataset_path):
    rows = {row["question"]: row for row in hopgraph.show(dataset_path)}
    first, second = rows["who directed Salt Road"], rows["who directed the film Salt Road"]
    assert (first["nodes"][0]["id"], first["split"], first["nodes"]) == ("Salt Road", second["split"], second["nodes"])
    assert rows["what did Tom Roe direct"]["answers"] == ["Harbour", "(Nine) Lives!"]
    [reject] = read_json_lines(dataset_path / "rejects.jsonl")
    assert "'Salt Rood' is not in the knowledge base; the nearest names are 'Salt Road'" in reject["detail"]


def test_table_names_align_with_rdf_terms(dataset_path):
    row = next(row for row in hopgraph.show(dataset_path) if row["question"] == "what is near it")
    ids = [node["id"].removeprefix(EX) for node in row["nodes"]]
    near = {(ids[edge["source"]], ids[edge["target"]]) for edge in row["edges"] if edge["relation"] == "lies near"}
    assert near == {("mill", "Fen_Bridge"), ("Fen_Bridge", "pond2"), ("mill", "pond1"), ("pond1", "pond2")}
    assert row["nodes"][ids.index("mill")]["label"] == "Moulin"
    [warning] = [
        line for line in read_json_lines(dataset_path / "warnings.jsonl") if line["reason"] == "ambiguous_name"
    ]
    assert warning["file"] == "c.csv" and f"{EX}pond1, {EX}pond2" in warning["detail"]


@pytest.mark.parametrize("seed", range(3))
def test_word_index_matches_linear_scan(seed):
    rng = random.Random(seed)
    words = sorted({"".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 9))) for _ in range(900)})
    names = sorted({" ".join(rng.sample(words, rng.randint(1, 3))) for _ in range(1500)})
    similar = make_index([(0, 0, 1)], names).linker._similar
    for name in rng.sample(names, 40):
        query_words = name.split()[:2]
        expected = {row for row, other in enumerate(names) if set(query_words) <= set(other.split())}
        assert similar.find_containing(TokenizedTexts(query_words), range(len(query_words))).keys() == expected
        if len(name) > 8:
            assert name in similar.find_nearest("z" + name[1:]) and name in similar.find_nearest(name[:-1] + "z")
