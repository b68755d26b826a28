"""The interface for scoring, writing and reading a task's predictions. This module does not import torch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, cast

import pyarrow as pa

from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Paragraph, Span
from graphstore.io.storage import StoragePath


class Prediction(TypedDict, total=False):
    """A model's output for one question. Each task uses some of the keys, and a custom model may add others."""

    question: str | None
    score: float
    explanation: str
    answers: list[str]

    # kb: the top node and the answers, as entity indices, labels, ids and aliases.
    top_entity: int
    entities: list[int]
    top: str | None
    top_id: str
    answer_ids: list[str]
    top_names: list[str]
    answer_names: list[list[str]]
    top_keys: list[str]
    answer_keys: list[str]
    paths: list[list[list[str]]]
    path_edges: list[list[int]]
    truncated: bool

    # kb, from `planner`: its answers are values. `program` is None if it found none.
    program: str | None
    columns: list[str]
    rows: list[list[str]]
    abstention_reason: str

    # numeric: the answer type, the character offsets of its spans, and the signed operands of its sum.
    kind: str
    places: Sequence[tuple[int, int]]
    terms: Sequence[int]

    # multihop: `sp` has the supporting facts, and `chain` the paragraphs that were read, with their sentence indices.
    answer: str
    sp: list[tuple[str, int]]
    chain: list[tuple[Paragraph, list[int]]]
    span: Span | None
    abstention: float
    model_score: float


type Scores = Mapping[str, float | str | None]
"""The metrics of one question and, if the task has question types, its `type`."""

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
PREDICTION_SUFFIXES = (".json", *JSON_LINES_SUFFIXES)

BLANK = "blank"
"""The type of a question with an empty gold answer. It counts as wrong, unless all questions have this type."""


def get_metric(scores: Scores, name: str) -> float:
    return cast(float, scores[name])


def get_predicted_answers(prediction: Prediction) -> list[str]:
    """Return the answers of `prediction`, best first. A single-answer task has `answer`, which may be empty."""
    return prediction["answers"] if "answers" in prediction else [*filter(None, [prediction["answer"]])]


@dataclass(frozen=True)
class Scoring[Record]:
    metrics: Sequence[str]
    score_rows: Callable[[pa.RecordBatch, Sequence[Prediction]], list[Scores | None]]
    """Returns the scores of each row, or None for an unlabelled row."""
    score_record: Callable[[Record, Prediction], Scores]
    """Scores a labelled record of a question file against a prediction from a predictions file."""
    empty_prediction: Prediction
    write_predictions: Callable[[StoragePath, Mapping[str, Prediction]], None]
    read_predictions: Callable[[StoragePath], dict[str, Prediction]]
    split_group_column: str
    """The column that groups rows in a validation split: equal values are never separated."""
    create_completer: Callable[[Dataset], Callable[[pa.RecordBatch, Sequence[Prediction]], None]] | None = None
    """Returns a function that adds to predictions the data set's information that `score_record` needs."""

    def score_missing_prediction(self, record: Record) -> Scores:
        """Return zero for each metric, with the type of the labelled `record`."""
        return {**self.score_record(record, self.empty_prediction), **dict.fromkeys(self.metrics, 0.0)}

    def average_scores(self, scores: Sequence[Scores]) -> dict[str, float | None]:
        """Return the mean of each metric over `scores`, or None for each if `scores` is empty."""
        return {
            name: sum(get_metric(row, name) for row in scores) / len(scores) if scores else None
            for name in self.metrics
        }

    def summarize_scores(self, scores: Sequence[Scores], rejected: int = 0) -> dict[str, object]:
        """Return the means of `scores`, overall and by type. `rejected` counts labelled rejects, which score 0."""
        zero_scores: Scores = {**dict.fromkeys(self.metrics, 0.0), "type": "rejected"}
        scores = [*scores, *[zero_scores] * rejected]
        if all(row.get("type") == BLANK for row in scores):
            scores = []
        summary: dict[str, object] = {"labelled": len(scores), **self.average_scores(scores)}
        by_type = defaultdict(list)
        for row in scores:
            by_type[row.get("type")].append(row)
        if by_type.keys() <= {None, "rejected"}:
            return summary
        type_summaries = {
            question_type or "other": {"rows": len(rows), **self.average_scores(rows)}
            for question_type, rows in by_type.items()
        }
        return summary | {"by_type": dict(sorted(type_summaries.items()))}
