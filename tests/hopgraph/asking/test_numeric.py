import json
import shutil
from fractions import Fraction

import pytest

import hopgraph
from hopgraph.demo.samples import numeric
from tests.helpers import build_numeric, run_cli, write_file
from tests.hopgraph.asking.helpers import ask_lines, assert_commands_agree, assert_graphs_match_build, read_test_rows

PASSAGE = (
    "\n\nThe quay of Gullwick opened in 1750 and was rebuilt in 1790.\n"
    "The Auk landed 40 crates. The Tern landed 15 crates.\nSalt made up 20% of the cargo.\n"
)
DIFFERENCE_QUESTION = "How many more crates did the Auk land than the Tern?"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("numeric")
    hopgraph.build("numeric", out=directory / "data", workers=1, progress=False, **numeric.write_sample(directory))
    hopgraph.train(
        directory / "data", out=directory / "run", no_ray=True, progress=False, **numeric.TRAINING | {"epochs": 2}
    )
    return directory


@pytest.fixture(scope="module")
def qdgat(directory):
    return hopgraph.load(directory / "run")


def test_ask_matches_build_and_reasoning_derives_answer(qdgat, directory):
    rows = read_test_rows(directory / "data", "id", "question", "passage")
    answers = assert_graphs_match_build(qdgat, directory / "data", rows)
    hopgraph.evaluate(directory / "run", predictions=directory / "predicted.json", progress=False)
    predicted = json.loads((directory / "predicted.json").read_text())
    assert {answer["reasoning"]["kind"] for answer in answers} >= {"arithmetic", "passage_span", "multi_span", "count"}
    for row, answer in zip(rows, answers, strict=True):
        assert predicted[answer["id"]] in (answer["answers"], *answer["answers"])
        answer_type, spans = answer["reasoning"].values()
        if answer_type == "arithmetic":
            assert sum(Fraction(span["sign"] + span["value"]) for span in spans) == Fraction(*answer["answers"])
        elif answer_type != "count":
            assert [span["text"] for span in spans] == answer["answers"]
        for span in (span for span in spans if span["segment"] == "passage"):
            assert row["passage"][span["start"] : span["end"]] == span["text"]
            assert any(item["start"] <= span["start"] < item["end"] for item in answer["evidence"])


def test_arithmetic_answer_has_operands_and_lines(qdgat, directory, tmp_path, capsys):
    file = write_file(tmp_path / "log.txt", ("\ufeff" + PASSAGE.replace("\n", "\r\n")).encode())
    answer = qdgat.ask(DIFFERENCE_QUESTION, file)
    assert answer["explanation"].startswith("40 - 15 = 25")
    assert answer.evidence_text == (
        "[1] The Auk landed 40 crates. (log.txt, line 4)\n[2] The Tern landed 15 crates. (log.txt, line 4)"
    )
    assert (
        json.loads(run_cli(capsys, "ask", directory / "run", DIFFERENCE_QUESTION, "--context", file, "--json")[1])
        == answer
    )
    assert hopgraph.ask(directory / "run", DIFFERENCE_QUESTION, context=str(file)) == answer
    assert hopgraph.ask(directory / "run", DIFFERENCE_QUESTION, context=PASSAGE)["reasoning"] == answer["reasoning"]
    rest = qdgat.ask("How many percent of the cargo was not salt?", PASSAGE)
    assert [(span["segment"], span["text"]) for span in rest["reasoning"]["places"]] == [
        (None, "100"),
        ("passage", "20%"),
    ]


@pytest.mark.parametrize("question", ["Who won the election?", "How many crates did the Zephyr land?"])
def test_ask_abstains_on_unrelated_question(qdgat, question):
    answer = qdgat.ask(question, PASSAGE)
    assert (answer["status"], answer["answers"], answer["evidence"]) == ("unsupported", [], [])
    assert answer["guess"]["answers"]
    assert bool(answer["notes"]) == ("Zephyr" not in question)


def test_ask_accepts_wording_from_similar_training_passages(qdgat):
    assert qdgat.ask("Which ships called?", PASSAGE)["status"] == "answered"
    assert qdgat.ask("Which ships called?", "The barn held 40 goats and 15 hens.")["status"] == "unsupported"


def test_ask_works_without_dataset(directory, tmp_path):
    run = shutil.copytree(directory / "run", tmp_path / "run")
    write_file(run / "run.json", (run / "run.json").read_text().replace('/data"', '/gone"'))
    answer = hopgraph.ask(run, DIFFERENCE_QUESTION, context=PASSAGE)
    assert (answer["answers"], answer.graph["passage"]) == (["25"], PASSAGE.strip())
    assert hopgraph.ask(run, "Who won the election?", context=PASSAGE)["status"] == "unsupported"


def test_inline_passage_overrides_context(directory, tmp_path, capsys, monkeypatch):
    record = json.dumps({"Question": DIFFERENCE_QUESTION, "Passage": PASSAGE.replace("40", "50")})
    answers = ask_lines(
        capsys,
        monkeypatch,
        f"{record}\n{DIFFERENCE_QUESTION}".encode(),
        directory / "run",
        "--context",
        write_file(tmp_path / "log.txt", PASSAGE),
    )
    assert [answer["answers"] for answer in answers] == [["35"], ["25"]]


def test_invalid_context_raises(qdgat, tmp_path):
    for context, message in (
        (None, "--context FILE"),
        (" \n", "1 to 100,000 characters"),
        (["a list"], "of type list"),
        (str(write_file(tmp_path / "secret.txt", PASSAGE)), "pass a Path"),
        (tmp_path / "absent.txt", "no such file"),
        (write_file(tmp_path / "old.txt", b"a\nb \xe9"), "line 2: this is not UTF-8"),
        (write_file(tmp_path / "long.txt", "word " * 100_000), "up to 100,000 characters"),
        ("1, " * 5000, "divide the passage"),
    ):
        with pytest.raises(hopgraph.InputError, match=message):
            qdgat.ask(DIFFERENCE_QUESTION, context)


def test_evaluate_and_predict_abstain_like_ask(directory, tmp_path):
    cases = [
        (DIFFERENCE_QUESTION, PASSAGE, "answered"),
        ("Which ships called?", PASSAGE, "answered"),
        ("Who won the election?", PASSAGE, "unsupported"),
        ("How many crates did the Zephyr land?", PASSAGE, "unsupported"),
        (DIFFERENCE_QUESTION, "1, " * 5000, "bad_question"),
    ]
    records = [{"question": question, "passage": passage, "answers": ["25"]} for question, passage, _ in cases]
    dataset, _ = build_numeric(tmp_path, test=records, like=directory / "run", workers=1)
    answers, result = assert_commands_agree(directory / "run", dataset, records, tmp_path / "predictions")
    assert [answer["status"] for answer in answers] == [status for *_, status in cases]
    assert result["answered"] == {"rows": 2, "em": 0.5, "f1": 0.5}
