"""Labels and language tags as Wikidata's dumps use them."""

import pytest

import hopgraph
from tests.helpers import build_kb, format_json_lines, write_file

WIKIDATA = "http://www.wikidata.org/"
LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
PREFIXES = f"""
@prefix wd: <{WIKIDATA}entity/> . @prefix wdt: <{WIKIDATA}prop/direct/> . @prefix p: <{WIKIDATA}prop/> .
@prefix ps: <{WIKIDATA}prop/statement/> . @prefix pq: <{WIKIDATA}prop/qualifier/> .
@prefix psv: <{WIKIDATA}prop/statement/value/> . @prefix wdtn: <{WIKIDATA}prop/direct-normalized/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix wikibase: <http://wikiba.se/ontology#> .
@prefix schema: <http://schema.org/> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix : <http://example.org/> .
"""


def build_rows(directory, files, topics, **options):
    """Build a one-hop graph for each topic, and return the rows of `show` by topic."""
    paths = [write_file(directory / name, PREFIXES * name.endswith(".ttl") + text) for name, text in files.items()]
    questions = format_json_lines([{"id": topic, "question": "?", "topics": [topic]} for topic in topics])
    dataset, _ = build_kb(directory, paths, test=questions, hops=1, workers=1, **options)
    return {row["id"]: row for row in hopgraph.show(dataset)}


def list_triples(row):
    labels = [node["label"] for node in row["nodes"]]
    return {(labels[edge["source"]], edge["relation"], labels[edge["target"]]) for edge in row["edges"]}


def test_direct_claim_has_the_label_of_its_property(tmp_path):
    content = """
        wd:Q1 rdfs:label "Руна Вельде"@ru, "رونا فيلده"@ar, "Runa Velde"@mul ; wdt:P19 wd:Q2 .
        wd:Q2 rdfs:label "Tarvik"@en .
        wd:P19 rdfs:label "place of birth"@en ; wikibase:directClaim wdt:P19 .
    """
    rows = build_rows(tmp_path, {"kb.ttl": content}, ["Runa Velde", "place of birth"])
    assert ("Runa Velde", "place of birth", "Tarvik") in list_triples(rows["Runa Velde"])
    assert rows["place of birth"]["nodes"][0]["id"] == WIKIDATA + "entity/P19"


def test_property_links_decide_in_any_namespace(tmp_path):
    links = ["directClaim", "directClaimNormalized", "claim", "statementProperty", "statementValue", "qualifier"]
    links += ["qualifierValueNormalized", "reference", "referenceValue"]
    content = "".join(f':a :{link} :b . :P{link} wikibase:{link} :{link} ; rdfs:label "of {link}" .' for link in links)
    rows = build_rows(tmp_path, {"kb.ttl": content}, ["a"])
    assert list_triples(rows["a"]) == {("a", f"of {link}", "b") for link in links}


def test_truthy_extract_takes_labels_from_another_file_without_links(tmp_path):
    files = {
        "truthy.nt": "".join(
            f"<{WIKIDATA}entity/Q1> <{WIKIDATA}prop/direct/{name}> <{WIKIDATA}entity/Q2> .\n" for name in ("P19", "P20")
        ),
        "labels.nt": f'<{WIKIDATA}entity/P19> <{LABEL}> "Geburtsort"@de .\n'
        f'<{WIKIDATA}entity/P19> <{LABEL}> "place of birth"@en .\n',
        "more.ttl": ":a p:P19 :b ; ps:P19 :c ; pq:P19 :d ; psv:P19 :e ; wdtn:P19 :f .",
    }
    rows = build_rows(tmp_path, files, ["Q1", "a"], lang="de")
    assert list_triples(rows["Q1"]) == {("Q1", "Geburtsort", "Q2"), ("Q1", "P20", "Q2")}
    assert list_triples(rows["a"]) == {("a", "Geburtsort", tail) for tail in "bcdef"}


@pytest.mark.parametrize(
    ("language", "tags"),
    [
        ("en", ["en", "en-GB", "", "mul", "ar"]),
        ("de-CH", ["de-ch", "de", "de-at", "", "mul", "en", "en-ca", "del"]),
        ("zh-Hant-TW", ["zh-hant-tw", "zh-hant", "zh", "zh-cn", "mul", "en"]),
    ],
)
def test_labels_follow_language_fallback_order(tmp_path, language, tags):
    """Item N has labels in `tags[N:]`. Their texts sort in the opposite order, so a tie gives the wrong label."""
    literals = [f'"name {9 - index}"{"@" * bool(tag)}{tag}' for index, tag in enumerate(tags)]
    content = "".join(f"wd:Q{index} schema:name {', '.join(literals[index:])} .\n" for index in range(len(tags)))
    rows = build_rows(tmp_path, {"kb.ttl": content}, [f"wd:Q{index}" for index in range(len(tags))], lang=language)
    assert [row["nodes"][0]["label"] for row in rows.values()] == [f"name {9 - index}" for index in range(len(tags))]


def test_names_in_a_full_dump_resolve_to_the_item(tmp_path):
    content = """
        wd:Q1 rdfs:label "Runa Velde"@mul ; skos:prefLabel "Runa Velde"@mul ; schema:name "Runa Velde"@mul ;
            skos:altLabel "R. Velde"@en ; schema:description "painter"@en ;
            wdt:P742 "Vela"@en ; p:P742 :statement .
        :statement ps:P742 "Vela"@en .
        wd:P742 rdfs:label "nickname"@en .
        <https://en.wikipedia.org/wiki/Runa_Velde> a schema:Article ; schema:about wd:Q1 ; schema:name "Runa Velde"@en .
        <https://www.wikidata.org/wiki/Special:EntityData/Q1> schema:about wd:Q1 .
        wd:Q3 owl:sameAs wd:Q1 .
        wd:Q4 rdfs:label "Runa Velde Prize"@en ; skos:altLabel "Runa Velde"@en .
        skos:altLabel rdfs:label "alternative label"@en .
    """
    topics = ["Runa Velde", "R. Velde", "Vela", "Q1"]
    rows = build_rows(tmp_path, {"kb.ttl": content}, topics)
    assert {topic: row["nodes"][0]["id"] for topic, row in rows.items()} == dict.fromkeys(
        topics, WIKIDATA + "entity/Q1"
    )
