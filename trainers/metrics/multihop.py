"""HotpotQA's metrics for answers, supporting facts and both, and its submission file.

A prediction is `{"answer": text, "sp": [(title, sentence), ...]}`.
"""

import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple, TypedDict, cast

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format.multihop import WHOLE_PARAGRAPH
from graphstore.io.storage import StoragePath, format_json
from graphstore.io.text_files import read_json_members
from trainers.metrics.scoring import Prediction, Scores, Scoring

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_SENTENCE_INDEX = re.compile(r"-?\d{1,9}(\.0)?")
_EXACT_MATCH_ANSWERS = {"yes", "no", "noanswer"}
_SECTIONS: Final = ("answer", "sp")

type Fact = tuple[str, int]


class _GoldRecord(TypedDict):
    answers: list[str]
    supporting_facts: list[Fact]
    question_type: str | None


class MatchScore(NamedTuple):
    em: float = 0.0
    precision: float = 0.0
    recall: float = 0.0

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall) if self.precision else 0.0


def _score_overlap[Item](predicted: Counter[Item], gold: Counter[Item], is_exact: bool) -> MatchScore:
    overlap_count = (predicted & gold).total()
    return MatchScore(
        float(is_exact), *(overlap_count / bag.total() if overlap_count else 0.0 for bag in (predicted, gold))
    )


def normalize_answer(text: str) -> str:
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def score_answer(predicted: str, gold: str) -> MatchScore:
    """Return the exact match and the token precision and recall of `predicted` against `gold`."""
    predicted_text, gold_text = normalize_answer(predicted), normalize_answer(gold)
    if predicted_text != gold_text and _EXACT_MATCH_ANSWERS & {predicted_text, gold_text}:
        return MatchScore()
    return _score_overlap(Counter(predicted_text.split()), Counter(gold_text.split()), predicted_text == gold_text)


def score_facts(predicted: Iterable[Fact], gold: Iterable[Fact]) -> MatchScore:
    """Compare sets of `(title, sentence index)` pairs, or only titles if `gold` names whole paragraphs."""
    gold_facts = set(gold)
    by_title = bool(gold_facts) and all(sentence == WHOLE_PARAGRAPH for _, sentence in gold_facts)
    predicted_facts = {(title, WHOLE_PARAGRAPH if by_title else sentence) for title, sentence in predicted}
    return _score_overlap(Counter(predicted_facts), Counter(gold_facts), predicted_facts == gold_facts)


def _score_record(record: _GoldRecord, prediction: Prediction) -> Scores:
    """Use the best score over the answer's aliases. A missing `answer` or `sp` in `prediction` scores 0."""
    answer = facts = MatchScore()
    if "answer" in prediction:
        scores = (score_answer(prediction["answer"], gold) for gold in record["answers"])
        answer = max(scores, key=lambda score: (score.em, score.f1))
    if "sp" in prediction:
        facts = score_facts(prediction["sp"], record["supporting_facts"])
    joint = MatchScore(*(answer_score * fact_score for answer_score, fact_score in zip(answer, facts, strict=True)))
    parts = {"": answer, "sp_": facts, "joint_": joint}
    metrics = {prefix + name: getattr(part, name) for prefix, part in parts.items() for name in ("em", "f1")}
    return metrics | {"type": record["question_type"]}


def _score_rows(rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[Scores | None]:
    records = rows.select(["answers", "question_type", "supporting_facts"]).to_pylist()
    for record in records:
        record["supporting_facts"] = [(fact["title"], fact["sentence"]) for fact in record["supporting_facts"]]
    return [
        None if record["answers"] is None else _score_record(record, prediction)
        for record, prediction in zip(records, predictions, strict=True)
    ]


def _write_predictions(file: StoragePath, predictions: Mapping[str, Prediction]) -> None:
    sections = {
        key: {question_id: prediction[key] for question_id, prediction in predictions.items()} for key in _SECTIONS
    }
    file.write_bytes((format_json(sections) + "\n").encode())


def _is_fact(value: object) -> bool:
    match value:
        case [str(), str(sentence_index)]:  # The reader keeps numbers as text.
            return bool(_SENTENCE_INDEX.fullmatch(sentence_index))
    return False


def _read_predictions(file: StoragePath) -> dict[str, Prediction]:
    predictions: dict[str, Prediction] = {}
    expected_format = 'one JSON object, {"answer": {id: text}, "sp": {id: [[title, sentence]]}}'
    sections = [
        (line_number, key, value)
        for line_number, name, value in read_json_members(file)
        if (key := str(name).lower()) in _SECTIONS
    ]
    if not sections:
        raise InputError(f"{file}, line 1: expected {expected_format}")
    for line_number, key, by_id in sections:
        if not isinstance(by_id, dict):
            raise InputError(f"{file}, line {line_number}: expected {expected_format}")
        for question_id, value in by_id.items():
            if key == "answer" and isinstance(value, str | None):
                predictions.setdefault(question_id, {})["answer"] = value or ""
            elif key == "sp" and isinstance(value, list) and all(map(_is_fact, value)):
                facts = cast(list[list[str]], value)
                predictions.setdefault(question_id, {})["sp"] = [(title, int(float(index))) for title, index in facts]
            else:
                raise InputError(
                    f"{file}, line {line_number}: the {key!r} of {question_id!r} is malformed; "
                    f"expected {expected_format}"
                )
    return predictions


SCORING = Scoring(
    metrics=("em", "f1", "sp_em", "sp_f1", "joint_em", "joint_f1"),
    score_rows=_score_rows,
    score_record=_score_record,
    empty_prediction={"answer": "", "sp": [], "score": 0.0},
    write_predictions=_write_predictions,
    read_predictions=_read_predictions,
    split_group_column="question",
)
