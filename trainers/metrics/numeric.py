"""DROP's exact match and F1, and its submission file."""

import re
import string
from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath, format_json
from graphstore.io.streams import get_format_suffix
from graphstore.io.text_files import read_json_members
from trainers.metrics.scoring import BLANK, JSON_LINES_SUFFIXES, Prediction, Scores, Scoring

MAX_PREDICTED_SPANS = 10_000

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


class _GoldRecord(TypedDict):
    answers: list[list[str]]
    """The spans of each alternative."""
    answer_types: list[str]


def _normalize_number(token: str) -> str | None:
    try:
        return str(float(token))
    except ValueError:
        return None


def normalize_answer(text: str) -> str:
    tokens = []
    for token in re.split("[ -]", text.lower()):
        stripped = token.translate(_NO_PUNCTUATION)
        tokens += _ARTICLE.sub(" ", _normalize_number(token) or _normalize_number(stripped) or stripped).split()
    return " ".join(tokens)


def _compute_bag_f1(predicted: set[str], gold: set[str]) -> float:
    gold_numbers = set(filter(_normalize_number, gold))
    if gold_numbers and gold_numbers.isdisjoint(predicted):
        return 0.0
    overlap_count = len(predicted & gold)
    precision, recall = (overlap_count / len(bag) if bag else 1.0 for bag in (predicted, gold))
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def score_answer(predicted: Sequence[str], gold: Sequence[str]) -> tuple[float, float]:
    """Return exact match and F1 under the best one-to-one alignment of the `predicted` and `gold` spans."""
    predicted_spans, gold_spans = list(map(normalize_answer, predicted)), list(map(normalize_answer, gold))
    predicted_bags = [set(span.split()) for span in predicted_spans]
    f1_matrix = np.array([[_compute_bag_f1(bag, set(span.split())) for bag in predicted_bags] for span in gold_spans])
    aligned_f1 = np.zeros(max(f1_matrix.shape))
    if min(f1_matrix.shape) > 1:
        from scipy.optimize import linear_sum_assignment

        rows, columns = linear_sum_assignment(-f1_matrix)
        aligned_f1[rows] = f1_matrix[rows, columns]
    else:
        aligned_f1[0] = f1_matrix.max(initial=0.0)
    is_exact = set(predicted_spans) == set(gold_spans) and len(predicted_spans) == len(gold_spans)
    # numpy's rounding, like the official scorer's, differs from Python's on some ties.
    return float(is_exact), float(np.round(aligned_f1.mean(), 2))


def _score_record(record: _GoldRecord, prediction: Prediction) -> Scores:
    """Maximize each metric over the gold alternatives. `type` is that of the last one to reach either maximum."""
    best_em, best_f1, best_type = 0.0, 0.0, BLANK
    for gold, answer_type in zip(record["answers"], record["answer_types"], strict=True):
        em, f1 = score_answer(prediction["answers"], gold)
        if em >= best_em or f1 >= best_f1:
            best_em, best_f1, best_type = max(em, best_em), max(f1, best_f1), answer_type
    return {"em": best_em, "f1": best_f1, "type": best_type}


def _score_rows(rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[Scores | None]:
    records = rows.select(["answers", "answer_types"]).to_pylist()
    return [
        None if record["answers"] is None else _score_record(record, prediction)
        for record, prediction in zip(records, predictions, strict=True)
    ]


def _write_predictions(file: StoragePath, predictions: Mapping[str, Prediction]) -> None:
    spans = {question_id: prediction["answers"] or [""] for question_id, prediction in predictions.items()}
    members = (
        f"{format_json(question_id)}:{format_json(answer[0] if len(answer) == 1 else answer)}"
        for question_id, answer in spans.items()
    )
    line_break = "" if get_format_suffix(file) in JSON_LINES_SUFFIXES else "\n"
    file.write_bytes(f"{{{line_break}{f',{line_break}'.join(members)}{line_break}}}\n".encode())


def _read_predictions(file: StoragePath) -> dict[str, Prediction]:
    predictions: dict[str, Prediction] = {}
    for line_number, question_id, answer in read_json_members(file):
        spans = answer if isinstance(answer, list) else [] if answer is None else [answer]
        if question_id is None or len(spans) > MAX_PREDICTED_SPANS or not all(isinstance(span, str) for span in spans):
            raise InputError(
                f"{file}, line {line_number}: expected one JSON object from each id to its answer, "
                f"a text or a list of up to {MAX_PREDICTED_SPANS:,} texts"
            )
        if question_id in predictions:
            raise InputError(f"{file}, line {line_number}: a second prediction for {question_id!r}")
        predictions[question_id] = {"answers": cast(list[str], spans)}
    return predictions


SCORING = Scoring(
    metrics=("em", "f1"),
    score_rows=_score_rows,
    score_record=_score_record,
    empty_prediction={"answers": [], "score": 0.0},
    write_predictions=_write_predictions,
    read_predictions=_read_predictions,
    split_group_column="passage",
)
