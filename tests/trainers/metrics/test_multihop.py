import json

import pytest

import hopgraph
from graphstore.errors import InputError
from graphstore.format.multihop import WHOLE_PARAGRAPH
from graphstore.io.storage import StoragePath
from tests.helpers import format_json_lines, get_public_data, write_file
from trainers.metrics.multihop import SCORING, score_answer, score_facts

GOLD = {"question": "Who?", "answer": "Todd Phillips", "supporting_facts": [["A &amp; B", 0], ["C", 1]]}


@pytest.mark.parametrize(
    ("predicted", "gold", "em", "f1"),
    [
        ("The  Mill-Pond!", "millpond", 1, 1),
        ("yes it is", "yes", 0, 0),
        ("no", "no way", 0, 0),
        ("Todd", "Todd Phillips", 0, 2 / 3),
        ("go go go", "go go on", 0, 2 / 3),
        ("", "The", 1, 0),
    ],
)
def test_score_answer_returns_em_and_f1(predicted, gold, em, f1):
    score = score_answer(predicted, gold)
    assert (score.em, score.f1) == (em, pytest.approx(f1))


def test_score_facts_deduplicates_and_matches_paragraphs_by_title():
    assert score_facts([["A", 0], ["A", 0], ["B", 1]], [("A", 0)]) == (0, 0.5, 1)
    assert score_facts([["A", 0], ["A", 3]], [("A", WHOLE_PARAGRAPH)]) == (1, 1, 1)


def test_score_groups_by_type_and_counts_missing_predictions_as_wrong(tmp_path):
    records = [GOLD | {"_id": "a", "type": "bridge", "answer_aliases": ["T. P."]}, GOLD | {"_id": "b", "type": "other"}]
    gold, file = write_file(tmp_path / "gold.jsonl", format_json_lines(records)), tmp_path / "predictions.json"
    SCORING.write_predictions(
        StoragePath.from_path(file), {"a": {"answer": "Todd", "sp": [("A &amp; B", 0)], "score": 1.0}}
    )
    assert json.loads(file.read_text()) == {"answer": {"a": "Todd"}, "sp": {"a": [["A &amp; B", 0]]}}
    result = hopgraph.score("multihop", gold, file)
    assert [result[name] for name in SCORING.metrics] == pytest.approx([0, 1 / 3, 0, 1 / 3, 0, 0.2])
    assert [part["f1"] for part in result["by_type"].values()] == pytest.approx([2 / 3, 0])
    result = hopgraph.score("multihop", gold, write_file(file, '\ufeff{"Answer":\r\n{"a": "t p"}}'))
    assert (result["em"], result["sp_f1"], result["joint_em"]) == (0.5, 0, 0)
    unlabelled = write_file(gold, format_json_lines([{"_id": "a", "question": "Who?"}]))
    assert hopgraph.score("multihop", unlabelled, file)["f1"] is None


@pytest.mark.parametrize(
    "content", ['{"a": "Todd"}', "[]", '{"answer": []}', '{"answer": {"a": ["x"]}}', '{"sp": {"a": [["C", "x"]]}}', "{"]
)
def test_read_predictions_rejects_invalid_structure(tmp_path, content):
    with pytest.raises(InputError, match=r"p\.json, line 1: "):
        SCORING.read_predictions(StoragePath.from_path(write_file(tmp_path / "p.json", content)))


def test_cogqa_predictions_match_official_scorer():
    files = ("hotpot_dev_distractor_v1.subset.json.gz", "cogqa_dev_fullwiki_pred.json.gz")
    result = hopgraph.score("multihop", *(get_public_data(f"hotpotqa/{name}") for name in files))
    expected = [0.387635, 0.496182, 0.240432, 0.592113, 0.129539, 0.358682]
    assert [round(result[name], 6) for name in SCORING.metrics] == expected
