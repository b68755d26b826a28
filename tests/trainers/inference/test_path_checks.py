"""The checks of a path against a question's words. X stands for the topic."""

import itertools

import pytest

import hopgraph
from pipelines.kb.generate.phrasing import Phrases
from tests.helpers import build_kb, train_in_process
from trainers.inference.kb import path_checks, question_forms

X = question_forms.SLOTS[0]


def create_relation(label):
    return path_checks.Relation(label, Phrases.from_label(label))


@pytest.mark.parametrize(
    ("question", "path", "is_missing"),
    [
        ("the manager of the manager of the manager of X", ["manager", "manager"], True),
        ("X's boss's supervisor's manager", ["manager", "manager"], True),
        ("where does the manager of the manager of X live", ["manager", "city"], True),
        ("which city does X's manager live in", ["city"], True),
        ("the manager of X's boss", ["manager", "manager"], False),
        ("the name of the city of X", ["city"], False),
        ("the year of the start of X", ["start year"], False),
    ],
)
def test_missing_step_is_detected(question, path, is_missing):
    assert (
        path_checks.is_step_missing(
            question, list(map(create_relation, path)), {"manag", "cit", "name", "start", "year"}
        )
        == is_missing
    )


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("Who in X lives in New Delhi?", "New Delhi"),
        ("who in X lives in paris", "paris"),
        ("who in X knows rust", "rust"),
        ("who joined X in 1999", "1999"),
        ("Kindly say where Dr. X lives today", None),
        ("who in X works remotely", None),
    ],
)
def test_unlinked_name_is_found(question, name):
    assert (
        question_forms.find_unlinked_name(
            question.replace("X", X), lambda word: word not in ("lives", "knows", "works")
        )
        == name
    )


def test_ask_abstains_on_reversed_relation(tmp_path, monkeypatch):
    names = [f"Pat {letter}ey" for letter in "BCDFGHJK"]
    pairs = list(itertools.pairwise(names))
    questions = "".join(f"who shadows [{b}]\t{a}\nwho does [{a}] shadow\t{b}\n" for a, b in pairs)
    dataset, _ = build_kb(tmp_path, "".join(f"{a}|tie|{b}\n" for a, b in pairs), train=questions, hops=1, workers=1)
    train_in_process(dataset, tmp_path / "run", epochs=20, settings={"evaluations": 1})
    model = hopgraph.load(tmp_path / "run")
    assert model.ask("who shadows [Pat Cey]")["answers"] == ["Pat Bey"]
    predict = type(model.model).predict

    def predict_any_neighbour(self, rows, explain):
        """Simulate a model that falls back on the only edge of the graph."""
        (prediction,) = predict(self, rows, explain)
        fallback = {"entities": rows["nodes"][0].as_py()[1:], "answers": ["Pat Cey"], "path_edges": [[0]], "score": 0.3}
        return [prediction | fallback if len(rows["heads"][0]) == 1 else prediction]

    monkeypatch.setattr(type(model.model), "predict", predict_any_neighbour)
    assert model.ask("who does [Pat Bey] shadow")["answers"] == ["Pat Cey"]
    assert "--tie--> Pat Cey, goes the other way" in model.ask("who shadows [Pat Bey]")["explanation"]
