"""`build kb` stores tables as a typed KB and as triples."""

import json

import numpy as np
import pytest

import hopgraph
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.kb.typed.database import Source
from graphstore.kb.typed.stored import open_stored_database
from hopgraph import InputError
from hopgraph.cli.render import format_info
from pipelines.kb.relational import triples
from pipelines.kb.relational.in_memory import load_database
from tests.helpers import write_file
from tests.pipelines.kb.relational.helpers import SHOP, read_classes, write_tables

QUESTIONS = [
    {"question": "Who does Ida Fenn report to?", "answers": ["Noor Vale"]},
    {"question": "Who shipped order 10249?", "answers": ["Speedy Express"]},
]


def build_tables(source, out, **options):
    return hopgraph.build("kb", kb=source, out=out, workers=1, progress=False, **options)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    questions = write_file(directory / "questions.jsonl", "\n".join(map(json.dumps, QUESTIONS)))
    build_tables(write_tables(directory / "tables", SHOP), directory / "data", test=questions)
    return directory


def test_stored_database_equals_the_loaded_one(shop):
    stored, loaded = open_stored_database(Dataset(shop / "data")), load_database(shop / "tables")
    assert stored.schema == loaded.schema
    assert read_classes(stored) == read_classes(loaded)
    for domain in range(len(stored.schema.domains)):
        assert stored.get_values(domain) == loaded.get_values(domain)
    assert stored.get_sources(3, np.array([1])) == [Source("orders.csv", 4, "orders")]
    assert stored.get_ids(2, np.array([1, 0])) == ["order-details:10248:2", "order-details:10248:1"]


def test_each_row_is_one_entity(shop):
    dataset = Dataset(shop / "data")
    stored, entities = open_stored_database(dataset), dataset.side_table(kb.ENTITIES).to_pylist()
    labels = {entity["id"]: entity["label"] for entity in entities}
    for domain in stored.schema.classes:
        ids = stored.get_ids(domain, np.arange(stored.get_size(domain)))
        assert [labels[entity_id] for entity_id in ids] == stored.get_values(domain).to_pylist()
    assert labels["customers:BON"] == labels["customers:CAC"] == "Bon App"
    assert "NULL" not in labels.values()


def test_questions_get_graphs_of_labelled_rows(shop):
    assert hopgraph.info(shop / "data")["splits"]["test"]["coverage"]["all_answers"] == 1
    row = next(iter(hopgraph.show(shop / "data")))
    labels = [node["label"] for node in row["nodes"]]
    facts = {(labels[edge["source"]], edge["relation"], labels[edge["target"]]) for edge in row["edges"]}
    assert {("Ida Fenn", "reportsTo", "Noor Vale"), ("Ida Fenn", "type", "employees")} <= facts
    assert ("10248", "orderDate", "1996-07-04") in facts


def test_summary_shows_the_schema(shop):
    text = format_info(hopgraph.info(shop / "data"))
    assert "orders: 3 rows, key orderID, label orderID\n" in text
    assert "  shipVia -> shippers (shipperID)\n" in text


def test_written_schema_gives_the_same_data_set(shop, tmp_path):
    options = {"test": shop / "questions.jsonl", "schema": shop / "data" / "schema.yaml"}
    info = build_tables(shop / "tables", tmp_path / "data", **options)
    assert info["fingerprint"] == hopgraph.info(shop / "data")["fingerprint"]
    assert str(shop) not in (tmp_path / "data" / "manifest.json").read_text()


def test_corrected_schema_is_used_and_inherited(shop, tmp_path, monkeypatch):
    text = (
        "shippers: ignored\ncustomers: {label: customerID, columns: {country: ignored}}\n"
        "products:\n  key: productName\n  columns: {rating: text}\n"
    )
    info = build_tables(shop / "tables", tmp_path / "data", schema=write_file(tmp_path / "schema.yaml", text))
    classes = read_classes(open_stored_database(Dataset(tmp_path / "data")))
    assert "shippers" not in classes and "country" not in classes["customers"]
    assert classes["orders"]["customer"] == ["ALF", "BON", "ALF"]
    assert classes["products"]["rating"] == ["3", "1", "2"]
    changes = hopgraph.diff(shop / "data", tmp_path / "data", sample=20)["sources"]["columns"]["sample"]
    assert {"table": "products", "column": "rating", "type": "text"} in [change["after"] for change in changes]

    monkeypatch.setattr(triples, "RUN_BYTES", 200)  # The division into runs does not change the content.
    assert (
        build_tables(shop / "tables", tmp_path / "like", like=tmp_path / "data")["fingerprint"] == info["fingerprint"]
    )


def test_recipe_and_reuse_cover_the_typed_tables(shop, tmp_path, caplog):
    out = tmp_path / "data"
    hopgraph.build(recipe=shop / "data", inputs=shop, out=out, reuse=shop / "data", workers=1, progress=False)
    assert "reused the index" in caplog.text
    assert read_classes(open_stored_database(Dataset(out)))["orders"]["freight"] == [32.38, 11.6, 5]
    part = out / kb.CLASSES / "part-00000.arrow"
    content = part.read_bytes().replace(b"Alfa", b"Beta")
    part.unlink()
    part.write_bytes(content)
    assert hopgraph.verify(out) == ["kb/classes.arrow/part-00000.arrow has changed"]
    with pytest.raises(InputError, match="is damaged"):
        open_stored_database(Dataset(out)).get_values(0)


def test_names_that_are_rdf_syntax_stay_distinct(tmp_path):
    text = 'id,a/b#c,"q""x",empty\na:b,1,"say ""hi""",\na%3Ab,2,x@en,\nc/d,3,_:y,\n'
    build_tables(write_file(tmp_path / "_.csv", text), tmp_path / "data")
    dataset = Dataset(tmp_path / "data")
    entities = dataset.side_table(kb.ENTITIES).to_pydict()
    assert {"a:b", "a%3Ab", "c/d", 'say "hi"', "_:y", "_"} <= set(entities["label"])
    assert entities["type"].count("entity") == 4
    assert set(dataset.side_table(kb.RELATIONS)["label"].to_pylist()) == {"type", "label", "a/b#c", 'q"x'}
    assert read_classes(open_stored_database(dataset))["_"]["empty"] == [None] * 3


def test_triples_have_no_typed_tables(tmp_path):
    build_tables(write_file(tmp_path / "kb.txt", "ada|knows|bo\nbo|knows|cy\n"), tmp_path / "data")
    assert open_stored_database(Dataset(tmp_path / "data")) is None
    assert not (tmp_path / "data" / "schema.yaml").exists()


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"kb.txt": "ada|knows|bo\nbo|knows|cy\n"}, {}, "kb.txt holds triples and .*people.csv holds tables"),
        ({"kb.nt": "<a> <b> <c> .\n"}, {}, "kb.nt holds triples"),
        ({"a.sqlite": "text"}, {"key": "name"}, "--key reads neither"),
        ({}, {"key": "name", "schema": {}}, "--key reads tables as triples"),
        ({}, {"schema": {"peeple": {}}}, "'peeple', which is no table; choose from people"),
        ({}, {"schema": {"people": {"key": "city"}}}, "people.csv, line 3: the key city .* repeats"),
        ({}, {"schema": {"people": "ignored"}}, "no table has a row"),
    ],
)
def test_invalid_call_is_refused_and_leaves_no_data_set(tmp_path, files, options, message):
    files = {"people.csv": "name,city,age\nAda,Elm,30\nBo,Elm,41\n"} | files
    write_tables(tmp_path, files)
    with pytest.raises(InputError, match=message):
        build_tables([tmp_path / name for name in files], tmp_path / "data", **options)
    assert not (tmp_path / "data" / "recipe.json").exists()
