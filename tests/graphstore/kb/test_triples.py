from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import hopgraph
from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.side_tables import InMemoryTables
from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.syntax import parse_program
from graphstore.kb.typed import triples
from graphstore.kb.typed.opening import open_database
from graphstore.kb.typed.triple_values import parse_values

TURTLE = """
@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
:Poet rdfs:subClassOf :Person .
:ida a :Poet ; rdfs:label "Ida" ; :born "1901-02-03"^^:odd ; :birthPlace :Oslo, :Norway ;
    :field :verse ; :living false .
:tom a :Person ; rdfs:label "Tom" ; :born "1950-06-07T08:00:00Z" ; :birthPlace :Bergen, :Norway ; :living true .
:verse rdfs:label "poetry" .
:Oslo a :City ; :founded "1040" ; owl:sameAs <http://example.com/Oslo> .
:Bergen a :City ; :founded 1070 .
:Norway a :Country, :Nation ; :code "NO" .
"""


def build_database(directory, files, **options):
    for name, text in files.items():
        (directory / name).write_text(text)
    hopgraph.build("kb", kb=[directory / name for name in files], out=directory / "out", workers=1, **options)
    return open_database(Dataset(directory / "out"))


def create_database(facts):
    ids, relations = sorted({name for fact in facts for name in fact[::2]}), sorted({fact[1] for fact in facts})
    rows = [{"head": ids.index(h), "relation": relations.index(r), "tail": ids.index(t)} for h, r, t in facts]
    tables = {
        kb.ENTITIES: pa.table({"id": ids, "label": ids, "type": ["entity"] * len(ids)}),
        kb.RELATIONS: pa.table({"id": relations, "label": relations}),
        kb.TRIPLES: pa.Table.from_pylist(rows),
    }
    return open_database(InMemoryTables("facts", tables))


def get_answers(database, text):
    return sorted(run_program(database, parse_program(database.schema, text)).list_answers())


def list_class_names(database):
    return [database.schema.domains[domain].name for domain in database.schema.classes]


def test_rdf_types_are_classes(tmp_path):
    database = build_database(tmp_path, {"people.ttl": TURTLE})
    assert set(list_class_names(database)) >= {"Person", "Poet", "City", "Country Nation"}
    for program, expected in {
        "Person | where born < 1950 | select self": ["Ida"],
        "Person | where living = true | select `birthPlace City`": ["Bergen"],
        "Poet | select field": ["poetry"],
        "City | select max(founded)": ["1070"],
        "City | select sameAs": ["http://example.com/Oslo"],
        "`Country Nation` | select count(Person)": ["2"],
    }.items():
        assert get_answers(database, program) == expected
    poets = database.schema.classes[list_class_names(database).index("Poet")]
    assert database.get_ids(poets, np.array([0])) == ["http://example.org/ida"]
    assert database.get_sources(poets, np.array([0]))[0].file == "people.ttl"


def test_wide_tables_are_classes(tmp_path):
    files = {
        "staff.csv": "name,team,manager,city,start year\n"
        "Noor,,,Oslo,2012\nIda,Pay,Noor,Graz,2015\nTom,Pay,Ida,Graz,2019\n",
        "teams.csv": "name,product,city\nPay,Ledgerline,Oslo\n",
    }
    database = build_database(tmp_path, files, key="name")
    assert list_class_names(database) == ["staff", "teams"]
    assert get_answers(database, "staff | where `start year` > 2015 | select manager.team.product") == ["Ledgerline"]
    assert database.get_sources(1, np.array([0]))[0].file == "teams.csv"


def test_untyped_subjects_are_grouped_by_their_relations():
    facts = [("Ida", "employer", "Acme"), ("Tom", "employer", "Zed"), ("Acme", "founded", "1990")]
    database = create_database(facts)
    assert get_answers(database, "employer | select self") == ["Acme", "Zed"]
    assert get_answers(database, "entity | where employer.founded = 1990 | select self") == ["Ida"]


def test_relations_that_share_objects_lead_to_one_class():
    facts = [(f"film {index}", "director", f"person {index}") for index in range(20)]
    facts += [(f"film {index}", "writer", f"person {index + 5}") for index in range(20)]
    program = 'entity | where self = "film 0" | select writer.entity[director]'
    assert get_answers(create_database(facts), program) == ["film 5"]


def test_sparse_subjects_are_one_class():
    database = create_database([(f"n{index}", f"r{index}", f"n{index + 1}") for index in range(40)])
    assert get_answers(database, 'entity | where self = "n7" | select r7.r8.r9') == ["n10"]


def test_inverse_relation_is_dropped_and_odd_values_are_kept():
    facts = [(f"p{index}", "team", f"t{index % 2}") for index in range(30)]
    facts += [(team, "member", person) for person, _, team in facts]
    facts += [(f"p{index}", "age", str(index or "unknown")) for index in range(30)]
    assert sorted(link.name for link in create_database(facts).schema.links) == ["age", "age text", "team"]


@pytest.mark.parametrize(
    ("texts", "expected_kind"),
    [
        (["$1,200", "-3.5", "1e3"], "number"),
        (["007", "012"], "text"),
        (["31/01/2020", "01/02/2020"], "date"),
        (["03/01/2020", "01/02/2020"], "text"),
        (["+1952-03-11T00:00:00Z", "1960-01-01"], "date"),
        (["TRUE", "false"], "boolean"),
    ],
)
def test_kind_follows_from_spelling(texts, expected_kind):
    assert parse_values(pa.array(texts), np.ones(len(texts)))[0] == expected_kind


@pytest.mark.parametrize("version", ["1", "2"])
def test_stored_formats_open_up_to_the_size_limit(version, monkeypatch):
    dataset = Dataset(Path(__file__).parents[2] / "formats" / "stored" / version / "kb")
    database = open_database(dataset)
    edge_count = sum(len(database.get_edges(link).heads) for link in range(len(database.schema.links)))
    assert edge_count >= dataset.manifest["side"]["kb"]["triples"]
    monkeypatch.setattr(triples, "MAX_TRIPLES", 1)
    with pytest.raises(InputError, match="programs run on at most 1;"):
        open_database(dataset)
