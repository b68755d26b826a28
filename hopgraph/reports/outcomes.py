"""Counts the questions of an evaluation by outcome, and keeps the first samples of each outcome."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from graphstore.format.dataset import Dataset
from hopgraph.reports.question_view import get_task_pages
from trainers.metrics.scoring import BLANK, Prediction, Scores
from trainers.registry import get_scoring

if TYPE_CHECKING:
    from trainers.inference.evaluation import PredictedBatch

RIGHT, MISSED, ABSENT, REJECTED, UNSCORED = "right", "missed", "absent", "rejected", "unscored"
MAX_SAMPLES = {RIGHT: 3, MISSED: 30, ABSENT: 30, REJECTED: 100, UNSCORED: 30}


class Sample(NamedTuple):
    row: pa.RecordBatch
    prediction: Prediction
    scores: Scores | None


class Outcomes:
    """Without `needs_graph`, the stored graphs do not explain the model's errors."""

    def __init__(self, dataset: Dataset, needs_graph: bool) -> None:
        self.needs_graph, self.recovered_positions = needs_graph, set[int]()
        self.pages, self.scoring = get_task_pages(dataset.task), get_scoring(dataset.task)
        self.counts: Counter[str] = Counter()
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self.typed_scores: list[Scores] = []

    def add(self, batch: PredictedBatch) -> None:
        rows, sampled_outcomes = batch.rows, {}
        coverage_mask = self.pages.get_coverage_mask(rows) if self.needs_graph else [True] * rows.num_rows
        if batch.is_recovered:
            self.recovered_positions.update(rows["position"].to_pylist())
        for index, scores in enumerate(batch.scores):
            if scores is None or scores.get("type") == BLANK:
                outcome = UNSCORED
            else:
                outcome = RIGHT if scores[self.scoring.metrics[0]] == 1 else MISSED if coverage_mask[index] else ABSENT
            self.counts[outcome] += 1
            if self.counts[outcome] <= MAX_SAMPLES[outcome]:
                sampled_outcomes[index] = outcome
        for (index, outcome), prediction in zip(
            sampled_outcomes.items(), [batch.predictions[index] for index in sampled_outcomes], strict=True
        ):
            self.samples[outcome].append(
                Sample(rows.take([index]), self.scoring.empty_prediction | prediction, batch.scores[index])
            )
        if self.pages.get_question_types and self.needs_graph:
            typed = zip(batch.scores, self.pages.get_question_types(rows), strict=True)
            self.typed_scores += [{"type": question_type, **scores} for scores, question_type in typed if scores]
