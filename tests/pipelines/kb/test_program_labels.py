import json

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format.dataset import Dataset
from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.syntax import parse_program
from graphstore.kb.typed import triples
from graphstore.kb.typed.opening import open_database
from tests.graphstore.kb.conftest import shop, write_shop  # noqa: F401
from tests.graphstore.kb.test_triples import TURTLE

QUESTIONS = {
    "How many customers are there?": ["12"],
    "In which city is Fenn?": ["Porto"],
    "Which customers are in Portugal?": ["Fenn", "Marsh", "Nobody", "Someone"],
    "Which product is the cheapest?": None,
    "In which city is [Nobody]?": ["Oslo"],
}


def build_dataset(directory, kb, questions, **options):
    lines = [json.dumps({"question": question, "answers": answers}) for question, answers in questions.items()]
    (directory / "train.jsonl").write_text("\n".join(lines))
    out = directory / options.pop("name", "data")
    info = hopgraph.build("kb", kb=kb, train=directory / "train.jsonl", out=out, workers=1, **options)
    return out, info, pq.read_table(out / "train").to_pylist()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labels")
    return build_dataset(directory, write_shop(directory), QUESTIONS, generate=40)


def test_rows_have_programs_and_need_no_topic(built):
    out, info, rows = built
    assert [row["question"] for row in rows[:4]] == list(QUESTIONS)[:4]
    assert (rows[0]["nodes"], rows[0]["programs"][0]) == ([], "customers | select count(self)")
    assert 'customers | where self = "Fenn" | select city' in rows[1]["programs"]
    assert rows[2]["programs"] == rows[3]["programs"] == []
    split = info["splits"]["train"]
    assert split["coverage"]["derivable"] == 42 / 43
    assert (split["rejects"], split["warnings"]["no_program"], info["constants"]) == ({"unknown_topic": 1}, 1, [])
    assert "programs" in hopgraph.open(out).label_columns
    assert next(iter(hopgraph.show(out)))["nodes"] == []


def test_generated_rows_carry_their_program_and_its_answers(built):
    out, _, rows = built
    database, generated = open_database(Dataset(out)), [row for row in rows if row["synthetic"]]
    assert len(generated) == 40
    for row in generated:
        (program,) = row["programs"]
        assert set(row["answers"]) == set(run_program(database, parse_program(database.schema, program)).list_answers())


@pytest.mark.parametrize("model", ["walker", "rdas"])
def test_path_models_accept_empty_graphs(built, tmp_path, model):
    hopgraph.train(built[0], model=model, out=tmp_path / "run", epochs=1, no_ray=True)
    predictions = tmp_path / "predictions.jsonl"
    hopgraph.evaluate(tmp_path / "run", split="train", predictions=predictions)
    first = json.loads(predictions.read_text().splitlines()[0])
    assert (first["top"], first["answers"]) == (None, [])


def test_constants_are_stored_and_prevent_stale_reuse(tmp_path, shop):  # noqa: F811
    paths, questions = write_shop(tmp_path), {}
    for name in ("Chai", "Tofu", "Kelp", "Honey", "Cocoa", "Figs"):
        text = f'customers | where orders.product = "{name}" and staff_count > 50 | select self'
        questions[f"Which big customers bought {name}?"] = run_program(
            shop, parse_program(shop.schema, text)
        ).list_answers()
    out, info, _ = build_dataset(tmp_path, paths, questions, test=tmp_path / "train.jsonl")
    assert info["constants"] == [
        {"column": "customers.staff_count", "value": 50, "comparator": ">", "stems": ["big", "bough"]}
    ]
    assert info["splits"]["test"]["coverage"]["derivable"] == 1
    (tmp_path / "other").mkdir()
    _, info, _ = build_dataset(tmp_path / "other", paths, QUESTIONS, test=tmp_path / "train.jsonl", reuse=out)
    assert info["constants"] == []
    assert "staff_count > 50" not in str(pq.read_table(tmp_path / "other" / "data" / "test")["programs"].to_pylist())


def test_rdf_answers_may_be_iris_and_large_graphs_get_no_programs(tmp_path, monkeypatch):
    (path := tmp_path / "people.ttl").write_text(TURTLE)
    questions = {"Who was born before 1950?": ["http://example.org/ida"], "Where was Ida born?": ["Oslo"]}
    _, _, rows = build_dataset(tmp_path, [path], questions)
    assert "Person | where born < 1950 | select self" in rows[0]["programs"]
    monkeypatch.setattr(triples, "MAX_TRIPLES", 1)
    _, info, rows = build_dataset(tmp_path, [path], questions, name="large")
    assert "programs" not in rows[0]
    assert "derivable" not in info["splits"]["train"]["coverage"]
