import json

import pytest

import hopgraph
from graphstore.errors import InputError
from tests.helpers import format_json_lines, get_public_data, run_cli, write_file
from trainers.metrics.numeric import normalize_answer, score_answer


def score_predictions(directory, gold, predictions):
    gold = format_json_lines(gold) if isinstance(gold, list) else json.dumps(gold)
    return hopgraph.score(
        "numeric", write_file(directory / "gold.json", gold), write_file(directory / "p.json", json.dumps(predictions))
    )


@pytest.mark.parametrize(
    ("predicted", "gold", "expected"),
    [
        (["1,000"], ["1000"], (1, 1)),
        (["-5"], ["5"], (1, 1)),
        (["12.5%"], ["12.5"], (0, 0)),
        (["3 yards"], ["4 yards"], (0, 0)),
        (["29-yard"], ["29"], (0, 0.67)),
        (["td"], ["td", "td"], (0, 0.5)),
        (["ida fenn", "ida"], ["ida", "ida fenn quill"], (0, 0.9)),
        ([], ["ida"], (0, 0)),
    ],
)
def test_score_answer_returns_em_and_f1(predicted, gold, expected):
    assert score_answer(predicted, gold) == expected


def test_scorer_matches_official_test_cases(tmp_path):
    cases = json.loads(get_public_data("drop/drop_eval_cases.json").read_text())
    for case in cases["metrics"]:
        result = score_predictions(tmp_path, [{"id": "q", "answers": [case["gold"]]}], {"q": case["prediction"]})
        lists = ([case[key]] if isinstance(case[key], str) else case[key] for key in ("prediction", "gold"))
        assert score_answer(*lists) == (result["em"], result["f1"]) == (case["em"], case["f1"]), case
    for case in cases["evaluate_json"]:
        result = score_predictions(tmp_path, case["gold"], case["prediction"])
        assert (result["em"], result["f1"]) == (case["em"], case["f1"]), case
    assert all(normalize_answer(first) == normalize_answer(second) for first, second in cases["normalize_equal"])
    assert all(normalize_answer(case["text"]) == case["normalized"] for case in cases["normalize_to"])


def test_scores_by_type_count_missing_and_blank_answers_as_wrong(tmp_path, capsys):
    answers = {"a": {"number": "3"}, "b": {"number": "4"}, "c": {"spans": ["Ida", "Bram"]}, "d": {"number": ""}}
    pairs = [{"query_id": name, "answer": answer} for name, answer in [*answers.items(), ("a", {"number": "3"})]]
    result = score_predictions(tmp_path, {"p": {"qa_pairs": pairs}}, {"a": 3, "c": ["Bram"], "d": ""})
    assert (result["rows"], result["em"], result["f1"]) == (5, 0.4, 0.5)
    assert {answer_type: (part["rows"], part["f1"]) for answer_type, part in result["by_type"].items()} == {
        "blank": (1, 0),
        "number": (3, 2 / 3),
        "spans": (1, 0.5),
    }
    assert "spans" in run_cli(capsys, "score", "numeric", tmp_path / "gold.json", tmp_path / "p.json")[1]
    assert score_predictions(tmp_path, {"p": {"qa_pairs": pairs[3:4]}}, {"d": ""})["f1"] is None


@pytest.mark.parametrize("predictions", [["3"], {"q": {"answer": "3"}}, {"q": [["3"]]}])
def test_score_rejects_invalid_predictions_structure(tmp_path, predictions):
    with pytest.raises(InputError, match="line 1: expected one JSON object from each id"):
        score_predictions(tmp_path, [{"id": "q", "answers": ["3"]}], predictions)
