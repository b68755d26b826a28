import json
import re
import tarfile

import pytest
import rdflib
from rdflib.compare import isomorphic

import hopgraph
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from hopgraph import InputError
from pipelines.kb.sources import rdf
from tests.helpers import build_kb, format_json_lines, get_public_data, read_file_triples, read_json_lines, write_file

EX, XSD = "http://example.org/", "http://www.w3.org/2001/XMLSchema#"
PREFIXES = f"@prefix : <{EX}> . @prefix xsd: <{XSD}> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
XML = f'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="{EX}">\n{{}}\n</rdf:RDF>'

SAME_GRAPH = {
    "kb.ttl": PREFIXES + '<a> :code 007 ; :has [ :name "Café"@fr ] .',
    "kb.trig": PREFIXES + ':g { <a> :code 007 ; :has [ :name "Café"@fr ] }',
    "kb.nt": f'# note\n<a> <{EX}code> "007"^^<{XSD}integer> .\n<a> <{EX}has> _:0 .\n_:0 <{EX}name> "Café"@fr .\n',
    "kb.nq": f'<a> <{EX}code> "007"^^<{XSD}integer> <urn:g> .\n<a> <{EX}has> _:0 .\n_:0 <{EX}name> "Café"@fr .\n',
    "kb.rdf": XML.format(
        f'<rdf:Description rdf:about="a"><e:code rdf:datatype="{XSD}integer">007</e:code>'
        '<e:has rdf:parseType="Resource"><e:name xml:lang="fr">Café</e:name></e:has></rdf:Description>'
    ),
    "kb.jsonld": json.dumps(
        {
            "@context": {"@vocab": EX},
            "@id": "a",
            "code": {"@value": "007", "@type": XSD + "integer"},
            "has": {"name": {"@value": "Café", "@language": "fr"}},
        }
    ),
}


@pytest.mark.parametrize("name", SAME_GRAPH)
@pytest.mark.parametrize("save", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_every_format_gives_the_same_ids(tmp_path, name, save):
    triples, _ = read_file_triples(write_file(tmp_path / name, save(SAME_GRAPH[name])))
    assert set(triples) == {
        ("a", EX + "code", f'"007"^^{XSD}integer'),
        ("a", EX + "has", "_:0.0"),
        ("_:0.0", EX + "name", '"Café"@fr'),
    }


def test_json_ld_numbers_keep_lexical_form(tmp_path):
    triples, _ = read_file_triples(write_file(tmp_path / "kb.jsonld", '{"@id": "urn:a", "urn:p": [1.50, 12]}'))
    assert {tail for _, _, tail in triples} == {f'"1.50"^^{XSD}double', f'"12"^^{XSD}integer'}


def test_malformed_line_is_reported_or_skipped(tmp_path):
    file = write_file(
        tmp_path / "kb.nt", "<urn:x:a> <urn:x:p> <urn:x:b> .\n<urn:x:b> <urn:x:p> .\n<urn:x:b> <urn:x:p> <urn:x:c> ."
    )
    with pytest.raises(InputError, match=r"kb\.nt, line 2: "):
        build_kb(tmp_path, file)
    dataset, info = build_kb(tmp_path, file, skip_bad=True)
    assert (info["kb"]["triples"], info["kb"]["broken_lines"]) == (2, 1)
    assert [(line["file"], line["line"]) for line in read_json_lines(dataset / "rejects.jsonl")] == [("kb.nt", 2)]


NESTED_ENTITIES = '<!ENTITY a0 "laugh">' + "".join(f'<!ENTITY a{i} "{f"&a{i - 1};" * 10}">' for i in range(1, 10))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("kb.ttl", PREFIXES + ":a :b :c .\n:a :b .\n", "line 3: "),
        ("kb.ttl", (PREFIXES + ':a :b "é" .').encode("latin-1"), "line 2: "),
        ("kb.ttl", PREFIXES + ":a :b <<( :a :b :c )>> .", "not supported"),
        ("kb.rdf", XML.format("<e:a>\n</e:b>"), "line 3: mismatched tag"),
        ("kb.rdf", XML.format('<rdf:Description rdf:ID="a" rdf:about="b"/>'), "line 2: "),
        ("kb.rdf", f"<!DOCTYPE r [{NESTED_ENTITIES}]>" + XML.format('<e:a e:b="&a9;"/>'), "amplification"),
        ("kb.jsonld", '{"@context": "http://localhost:1/context", "@id": "urn:a"}', "never fetched"),
        ("kb.jsonld", '{"@context": "context.json", "@id": "urn:a"}', "never fetched"),
        ("kb.jsonld", '{"@id": "urn:a",\n"urn:p": }', "line 2: "),
        ("kb.jsonld", '{"urn:p":' * 200 + "1" + "}" * 200, "nested more than 128"),
        ("kb.jsonld", '{"urn:p":' * 50_000 + "1" + "}" * 50_000, "nested more than 128"),
    ],
    ids=range(11),
)
def test_malformed_document_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_file_triples(write_file(tmp_path / name, content))


@pytest.mark.parametrize("declared_encoding", ["ISO-8859-1", "UTF-16", "UTF-8"])
@pytest.mark.parametrize("encoding_option", ["utf-8", "cp1252"])
def test_xml_is_decoded_as_it_declares(tmp_path, declared_encoding, encoding_option):
    content = f'<?xml version="1.0" encoding="{declared_encoding}"?>' + XML.format("<e:a><e:b>Café</e:b></e:a>")
    file = write_file(tmp_path / "kb.rdf", content.encode(declared_encoding))
    assert ("_:0.0", EX + "b", '"Café"') in read_file_triples(file, encoding=encoding_option)[0]


def test_xml_external_entity_is_not_resolved(tmp_path):
    secret = write_file(tmp_path / "other.txt", "SECRET")
    content = f'<!DOCTYPE r [<!ENTITY x SYSTEM "{secret.as_uri()}">]>' + XML.format("<e:a><e:b>-&x;-</e:b></e:a>")
    assert ("_:0.0", EX + "b", '"--"') in read_file_triples(write_file(tmp_path / "kb.rdf", content))[0]


@pytest.fixture(scope="module")
def rdf_build(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rdf")
    first = """
        :a :code "007"^^xsd:integer ; :mass "1.50E2"^^xsd:double ; :open "1"^^xsd:boolean ;
           :built "1887"^^xsd:gYear ; :founded "-0350-06-01"^^xsd:date .
        :f :title "Left|Right" .
        _:n :colour "red" .
        :mill rdfs:label "Moulin"@fr, "Old Mill"@en, "Mill" ; :near :pond1, <Caf%C3%A9> .
        :pond1 rdfs:label "Pond" . :pond2 rdfs:label "Pond" .
        :near rdfs:label "lies near" .
    """
    files = [
        write_file(directory / "a.ttl", PREFIXES + first),
        write_file(directory / "b.ttl", PREFIXES + '_:n :colour "blue" .'),
    ]
    questions = [
        {"id": "literals", "question": "?", "topics": [EX + "a"], "answers": ["007"]},
        {"id": "pipe", "question": "?", "topics": ["f"], "answers": ["Left|Right"]},
        {
            "id": "label",
            "question": "what is near Old Mill",
            "topics": ["Old Mill", EX + "mill", "Moulin"],
            "answers": ["Pond"],
        },
        {"id": "twins", "question": "where is [Pond]", "answers": ["Old Mill"]},
    ]
    return build_kb(directory, files, test=format_json_lines(questions), hops=1)


def list_node_labels(dataset, row_id):
    return [node["label"] for node in next(hopgraph.show(dataset, row_id))["nodes"]]


def test_literals_keep_lexical_form(rdf_build):
    assert sorted(list_node_labels(rdf_build[0], "literals")) == sorted(
        ["a", "007", "1.50E2", "1", "1887", "-0350-06-01"]
    )


def test_literal_with_pipe_is_one_node(rdf_build):
    assert list_node_labels(rdf_build[0], "pipe") == ["f", "Left|Right"]


def test_blank_nodes_of_two_files_are_distinct_and_deterministic(rdf_build):
    entities = Dataset(rdf_build[0]).side_table(kb.ENTITIES).to_pylist()
    assert [entity["id"] for entity in entities if entity["type"] == "blank"] == ["_:0.0", "_:1.0"]


def test_names_come_from_labels_and_identity_from_iris(rdf_build):
    dataset, info = rdf_build
    row = next(hopgraph.show(dataset, "label"))
    assert row["nodes"][0] == {"label": "Old Mill", "type": "entity", "id": EX + "mill", "distance": 0}
    assert [node["distance"] for node in row["nodes"]].count(0) == 1
    assert {"Pond", "Café"} < set(list_node_labels(dataset, "label"))
    assert {edge["relation"] for edge in row["edges"]} == {"label", "lies near"}
    assert info["splits"]["test"]["rejects"] == {"ambiguous_topic": 1}
    assert info["splits"]["test"]["coverage"]["all_answers"] == 1


@pytest.mark.parametrize(("name", "count"), [("nobel.ttl", 26_552), ("geological-chart.ttl", 12_998)])
def test_public_rdf_builds_without_questions(tmp_path, name, count):
    _, info = build_kb(tmp_path, get_public_data(f"rdf/{name}"))
    assert (info["kb"]["triples"], info["splits"]) == (count, {})


def test_schema_org_is_the_same_in_three_formats():
    turtle, lines, xml = (
        set(read_file_triples(get_public_data(f"rdf/schemaorg.{end}"))[0]) for end in ("ttl", "nt", "rdf")
    )
    assert len(turtle) == 17_949
    assert turtle == lines == xml


def to_rdflib_graph(triples):
    def to_term(name):
        if name.startswith("_:"):
            return rdflib.BNode(name)
        return rdflib.Literal(name) if name.startswith('"') else rdflib.URIRef(name)

    graph = rdflib.Graph()
    for triple in triples:
        graph.add(tuple(map(to_term, triple)))
    return graph


# Invalid files that are nevertheless accepted, since IRIs are not validated. docs/kb.md lists them.
ACCEPTED = {
    f"turtle-syntax-bad-{name}.ttl" for name in ["uri-01", "pname-03", *(f"uri-escape-0{i}" for i in range(1, 5))]
}


def test_turtle_parser_passes_w3c_suite(tmp_path, monkeypatch):
    monkeypatch.setattr(rdflib, "NORMALIZE_LITERALS", False)
    with tarfile.open(get_public_data("rdf/w3c-turtle-tests.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    directory = tmp_path / "rdf-turtle"
    terms = rdflib.Namespace("http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#")
    manifest = rdflib.Graph().parse(directory / "manifest.ttl")
    base = next(manifest.objects(None, terms.assumedTestBase))
    parsed_count, compared_count, accepted = 0, 0, set()
    for test, action in manifest.subject_objects(terms.action):
        name = action.rpartition("/")[2]
        file = write_file(tmp_path / "case.ttl", f"@base <{base}{name}> .\n".encode() + (directory / name).read_bytes())
        if "Negative" in manifest.value(test, rdflib.RDF.type):
            try:
                read_file_triples(file)
                accepted.add(name)
            except InputError as error:
                assert re.search(r"case\.ttl", str(error))
            continue
        triples, _ = read_file_triples(file)
        parsed_count += 1
        if result := manifest.value(test, terms.result):
            expected = rdflib.Graph().parse(directory / result.rpartition("/")[2], format="nt")
            ids = [
                [
                    rdf._format_literal_id(str(term), term.language, term.datatype and str(term.datatype))
                    if isinstance(term, rdflib.Literal)
                    else "_:" * isinstance(term, rdflib.BNode) + str(term)
                    for term in triple
                ]
                for triple in expected
            ]
            assert isomorphic(to_rdflib_graph(triples), to_rdflib_graph(ids)), name
            compared_count += 1
    assert (parsed_count, compared_count, accepted) == (219, 145, ACCEPTED)


@pytest.mark.parametrize(("name", "graph"), [("kb.nt", ""), ("kb.nq", "<urn:g> ")])
def test_skip_bad_reports_each_malformed_line(tmp_path, name, graph):
    lines = [
        "# comment",
        f'<urn:a> <urn:p> "a\u2028b\x0b . # c"@en-GB {graph}. # comment',
        "<urn:a> <urn:p>",
        "<urn:b> .",
        "",
        f'_:x\t<urn:p>  "\\u00e9\\n"^^<{XSD}string> {graph}.',
        '<urn:a> <urn:p> "unterminated .',
    ]
    triples, skipped = read_file_triples(write_file(tmp_path / name, "\n".join(lines)), skip_bad=True)
    assert triples == [("urn:a", "urn:p", '"a\u2028b\x0b . # c"@en-gb'), ("_:0.x", "urn:p", '"é\n"')]
    assert [report["line"] for report in skipped] == [3, 4, 7]


def test_nul_in_a_label_is_preserved(tmp_path):
    content = PREFIXES + r':a rdfs:label "x\u0000y" ; :p "\u0000", "z\u0000", "z" . :p rdfs:label "p\u0000" .'
    questions = [{"id": "q", "question": "?", "topics": ["x\0y"], "answers": ["z\0"]}]
    dataset, info = build_kb(
        tmp_path, write_file(tmp_path / "kb.ttl", content), test=format_json_lines(questions), hops=1
    )
    assert sorted(list_node_labels(dataset, "q")) == ["\0", "x\0y", "x\0y", "z", "z\0"]
    assert info["splits"]["test"]["coverage"]["all_answers"] == 1
