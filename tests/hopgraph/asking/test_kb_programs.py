"""`planner` through the public API. Unless a test says otherwise, a script replaces the network."""

import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format.dataset import Dataset
from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.syntax import parse_program
from pipelines.kb.sources import rdf
from tests.helpers import build_kb, format_json_lines, read_json_lines, run_cli, train_in_process, write_file
from tests.hopgraph.asking.helpers import assert_commands_agree
from trainers.kb.defaults import RDF_LAYOUTS
from trainers.kb.planner.parser import QuestionParser, Reading
from trainers.registry import get_default_model

CUSTOMERS = "customer_id,name,country\n1,Alder <b>Co,Peru\n2,Birch Ltd,Chile\n3,Cedar Inc,Peru\n"
ORDERS = "order_id,customer_id,total\n" + "".join(f"{100 + i},{1 + i % 2},{i}.125\n" for i in range(30))
PEOPLE = """@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:p1 a :Person ; rdfs:label "Ida Fenn" ; :age 41 . :p2 a :Person ; rdfs:label "Tom Roe" ; :age 29 ."""
CASES = [
    ("Which customers are in Peru?", 'customers | where country = "Peru" | select self', ["alder <b>co", "Cedar Inc"]),
    ("What is the mean total?", "orders | select mean(total)", ["14.62"]),
    ("How many orders has each customer?", "customers | select self, count(orders)", ["Birch Ltd, 15"]),
    ("Which orders exceed 500?", "orders | where total > 500 | select self", []),
    ("Which customers are former ones?", "? customers | select self", ["Birch Ltd"]),
    ("What is the weather?", None, ["rain"]),
]
PROGRAMS = {question: program for question, program, _ in CASES}
PROGRAMS["Who is over 40?"] = "Person | where age > 40 | select self"


@pytest.fixture
def scripted_parser(monkeypatch):
    def read_question(self, text):
        if not PROGRAMS[text]:
            return Reading(None, None, 0.0, "no program fits")
        program = parse_program(self.database.schema, PROGRAMS[text].lstrip("? "))
        verdict = (0.25, "unlikely") if PROGRAMS[text].startswith("?") else (0.75,)
        return Reading(program, run_program(self.database, program), *verdict)

    monkeypatch.setattr(QuestionParser, "read_question", read_question)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    tables = [write_file(directory / "customers.csv", CUSTOMERS), write_file(directory / "orders.csv", ORDERS)]
    records = [{"question": question, "answers": answers} for question, _, answers in CASES]
    test = write_file(directory / "test.jsonl", format_json_lines(records))
    train = write_file(directory / "train.txt", "Which customers are in Chile?\tBirch Ltd\n")
    hopgraph.build("kb", kb=tables, train=train, test=test, out=directory / "data", workers=1, progress=False)
    return directory / "data"


@pytest.fixture(scope="module")
def model(shop):
    return hopgraph.load(shop)


def test_answer_has_program_and_source_rows(model, scripted_parser):
    answer = model.ask(CASES[0][0])
    assert (answer["status"], answer["model"], answer["score"]) == ("answered", "planner", 0.75)
    assert (answer["answers"], answer["omitted_facts"]) == (["Alder <b>Co", "Cedar Inc"], 0)
    assert answer["program"] == answer["explanation"] == CASES[0][1]
    row = answer["evidence"][1]
    assert (row["file"], row["line"], row["cells"]["country"]) == ("customers.csv", 4, "Peru")
    assert "[2] customers: Cedar Inc | country: Peru | customer_id: 3 (customers.csv, line 4)" in answer.evidence_text
    assert json.loads(json.dumps(answer)) == answer


def test_numbers_are_unrounded_and_evidence_is_bounded(model, scripted_parser):
    answer = model.ask(CASES[1][0])
    assert (answer["answers"], len(answer["evidence"]), answer["omitted_facts"]) == (["14.625"], 20, 10)


def test_empty_result_is_an_answer_and_abstention_has_its_guess(model, scripted_parser):
    empty, declined, unparsed = model.ask([question for question, _, _ in CASES[3:]])
    assert (empty["status"], empty["answers"], empty["evidence"]) == ("answered", [], [])
    assert (declined["status"], declined["answers"], declined["explanation"]) == ("unsupported", [], "unlikely")
    assert (declined["guess"]["program"], len(declined["guess"]["answers"])) == ("customers | select self", 3)
    assert unparsed["status"] == "unsupported" and "guess" not in unparsed
    assert "No answer" not in empty._repr_html_() and "No answer" in declined._repr_html_()


def test_terminal_and_page_show_result_table(shop, scripted_parser, capsys, tmp_path):
    output = run_cli(capsys, "ask", shop, CASES[2][0], "--html", tmp_path / "page.html")[1]
    assert [line.split() for line in output.splitlines()[:4]] == [
        ["self", "count(orders)"],
        ["Alder", "<b>Co", "15"],
        ["Birch", "Ltd", "15"],
        ["2", "rows", "(score", "0.75)"],
    ]
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in (CASES[2][1], "<td>Alder &lt;b&gt;Co<td>15", "orders.csv, line 2"))
    assert run_cli(capsys, "ask", shop, CASES[3][0])[1].startswith("no results  (score 0.75)")


def test_evaluate_score_and_predict_compare_values(shop, tmp_path, request):
    summary = train_in_process(shop, tmp_path / "run", epochs=1, settings={"evaluations": 1})
    assert summary["model"] == "planner"
    request.getfixturevalue("scripted_parser")
    _, result = assert_commands_agree(tmp_path / "run", shop, [case[0] for case in CASES], tmp_path / "predicted")
    assert (result["rows"], result["rejected"], result["full"], result["answered"]["full"]) == (6, 0, 2 / 5, 2 / 3)
    assert pq.read_table(tmp_path / "predicted")["answers"][1].as_py() == ["14.625"]
    file, page = tmp_path / "predicted.jsonl", tmp_path / "report.html"
    assert hopgraph.evaluate(shop, predictions=file, html=page, progress=False) == result
    assert read_json_lines(file)[2]["rows"] == [["Alder <b>Co", "15"], ["Birch Ltd", "15"]]
    assert "customers | select self" in page.read_text() and "in the graph" not in page.read_text()
    scores = hopgraph.score("kb", shop.with_name("test.jsonl"), file)
    assert all(scores[name] == result[name] for name in ("hits_at_1", "full", "f1"))
    assert "What is the weather?" in hopgraph.show(shop)._repr_html_()


def test_rdf_answers_match_by_id_or_label(tmp_path, scripted_parser):
    lines = "Who is over 40?\thttp://example.org/p1\nWho is over 40?\tIda Fenn\nWho is over 40?\tTom Roe\n"
    files = {"kb": write_file(tmp_path / "people.ttl", PEOPLE), "test": write_file(tmp_path / "test.txt", lines)}
    hopgraph.build("kb", **files, out=tmp_path / "data", workers=1, progress=False)
    answer = hopgraph.ask(tmp_path / "data", "Who is over 40?")
    assert (answer["answers"], answer["answer_ids"]) == (["Ida Fenn"], ["http://example.org/p1"])
    assert hopgraph.evaluate(tmp_path / "data", progress=False)["full"] == 2 / 3
    assert get_default_model("kb", Dataset(tmp_path / "data")) == "planner"
    assert set(rdf.SUFFIXES.values()) == RDF_LAYOUTS


def test_untyped_triples_default_to_walker(sample):
    assert get_default_model("kb", Dataset(sample)) == "walker"


def test_schema_names_are_valid_in_programs(model):
    customers, orders = model.describe_schema()["classes"]
    assert customers["columns"][2] == {"name": "country", "kind": "text", "distinct": 2, "samples": ["Chile", "Peru"]}
    (relation,) = orders["relations"]
    answer = model.run_program(f"orders | top 1 by total | select {relation['name']}.country")
    assert (answer["answers"], answer["score"], answer["evidence"][0]["line"]) == (["Chile"], 1.0, 31)
    with pytest.raises(hopgraph.InputError, match="colour"):
        model.run_program("orders | select colour")


def test_walker_run_runs_programs(walker_run):
    model = hopgraph.load(walker_run)
    first = model.describe_schema()["classes"][0]
    assert model.run_program(f"{first['name']} | select count(self)")["answers"] == [str(first["rows"])]


def test_walker_passes_other_questions_to_planner(walker_run, sample_files, tmp_path, scripted_parser, monkeypatch):
    model = hopgraph.load(walker_run)
    ships = next(item["name"] for item in model.describe_schema()["classes"] if item["rows"] == 150)
    programs = {
        "which ships aren't based in Gullwick": f'{ships} | where home_port != "Gullwick" | select self',
        "How many ships are there?": f"{ships} | select count(self)",
    }
    for question, program in programs.items():
        monkeypatch.setitem(PROGRAMS, question, program)
    records = [
        {"question": text, "answers": model.run_program(program)["answers"]} for text, program in programs.items()
    ]
    dataset, _ = build_kb(tmp_path, sample_files["kb"], test=format_json_lines(records), like=walker_run, workers=1)
    answers, result = assert_commands_agree(walker_run, dataset, records, tmp_path / "predictions")
    assert [(answer["model"], answer["program"]) for answer in answers] == [("planner", p) for p in programs.values()]
    assert (result["full"], result["rejected"], result["answered"]["full"]) == (0, 1, 1)


def test_retrieve_returns_matching_rows_and_their_neighbours(shop):
    first, *others = hopgraph.retrieve(shop, "What did Birch Ltd buy?", k=3)["results"]
    assert (first["title"], first["file"], first["line"], first["via"]) == ("Birch Ltd", "customers.csv", 3, None)
    assert [(item["file"], item["via"]["result"]) for item in others] == [("orders.csv", 0)] * 2
    assert hopgraph.retrieve(shop, "Who placed order 117?", k=1)["results"][0]["line"] == 19
    assert hopgraph.retrieve(shop, "zebra")["results"] == []


def test_shipped_weights_answer_without_unused_engines(shop):
    arguments = ["ask", str(shop), "How many customers are in Peru?"]
    code = f"from hopgraph.cli import main; import sys; main({arguments!r}); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(output.split()) & {"apache_beam", "ray", "transformers", "rdflib"}
    assert output.startswith("2  (score ")
