"""The base class that turns rows into best guesses and decisions."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import pyarrow as pa
import torch

from graphstore.format.dataset import Dataset
from graphstore.format.registry import get_task_format
from trainers.inference.decision import Decision, Reject
from trainers.metrics.scoring import Prediction, Scores
from trainers.model import Model
from trainers.registry import get_scoring
from trainers.training.run import Run

BATCH_SIZE = 64


@contextlib.contextmanager
def enter_inference_mode(model: Model) -> Iterator[None]:
    with torch.inference_mode(), model.autocast():
        yield


def split_rows(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Return each of `rows` as a batch of one row."""
    return [rows.slice(index, 1) for index in range(rows.num_rows)]


def run_model(model: Model, task: str, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
    """Return the prediction of `model` for each of `rows`, which it receives without the label columns of `task`."""
    with enter_inference_mode(model):
        task_format = get_task_format(task)
        labels = {*task_format.label_columns, *task_format.optional_labels}
        return model.predict(rows.select([name for name in rows.schema.names if name not in labels]), explain)


class Predictor[DecisionT: Decision](ABC):
    """A model and its task's abstention rules."""

    task: ClassVar[str]

    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, rows: pa.RecordBatch) -> tuple[list[Prediction], list[DecisionT]]:
        """Return `(best_guesses, decisions)`, each with one element for each of `rows`."""
        with self.model.limit_threads():
            best_guesses = run_model(self.model, self.task, rows, explain=True)
            defaults = get_scoring(self.task).empty_prediction  # A custom model may omit keys.
            return best_guesses, self.decide(rows, [defaults | guess for guess in best_guesses])

    @abstractmethod
    def decide(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[DecisionT]:
        """Apply the abstention rules to `predictions`, of which there is one for each of `rows`."""

    def decide_reject(self, reject: Reject) -> DecisionT | None:
        """Return a decision that needs no graph, or None to leave `reject` unanswered for the builder's reason."""
        return None

    def score_decisions(
        self, rows: pa.RecordBatch, decisions: Sequence[DecisionT], guess_scores: list[Scores | None]
    ) -> list[Scores | None]:
        """Score the answers in `decisions` against the stored `rows`, whose best guesses have `guess_scores`.

        The default suits rules that never change an answer. The scores are None for a row without labels, and are
        unspecified for an abstention.
        """
        return guess_scores


type PredictorFactory = Callable[[Model, Run | None, Dataset], Predictor]
"""Creates the predictor for the stored rows of a data set, to which the run's model is already bound."""
