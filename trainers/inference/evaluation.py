"""Evaluates a run on a split."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.io.storage import StoragePath
from trainers.inference.decision import ANSWERED, Decision
from trainers.inference.predictor import BATCH_SIZE, Predictor
from trainers.metrics.scoring import Prediction, Scores
from trainers.model import Model, get_default_device
from trainers.registry import get_scoring
from trainers.training import checkpoint
from trainers.training.run import BEST, Run

log = logging.getLogger("hopgraph")


def restore_best_model(run: Run) -> Model:
    """Return the model of `run` with its best weights, not yet bound to a data set."""
    model = checkpoint.create_blank_model(run)
    checkpoint.restore_checkpoint(run.root / BEST, model)
    return model.to(get_default_device()).eval()


def load_model(run: Run, dataset: Dataset) -> Model:
    """Return the best model of `run`, bound to `dataset`."""
    run.check_ready(dataset)
    model = restore_best_model(run)
    for warning in model.bind(dataset):
        log.warning(warning)
    return model


@dataclass(frozen=True)
class PredictedBatch:
    """The best guesses for a batch of rows, and their scores."""

    rows: pa.RecordBatch
    predictions: list[Prediction]
    scores: list[Scores | None]
    is_recovered: bool = False
    """Whether the build rejected these questions, and the model needs no graph."""


def _predict_batches(
    predictor: Predictor, reader: SplitReader, recovered: Iterable[Decision]
) -> Iterator[tuple[pa.RecordBatch, list[Prediction], list[Decision], bool]]:
    """Yield `(rows, best_guesses, decisions, is_recovered)` for the rows of `reader`, and then for `recovered`."""
    for rows in reader.read_batches(BATCH_SIZE):
        yield rows, *predictor.predict(rows), False
    for decision in recovered:
        yield decision.row, [decision.prediction], [decision], True


def evaluate_split(
    predictor: Predictor,
    dataset: Dataset,
    split: str,
    predictions_file: StoragePath | None,
    on_batch: Callable[[PredictedBatch], object],
) -> dict[str, object]:
    """Score `predictor` on `split` of `dataset`, call `on_batch` for each batch, and return the JSON of `evaluate`.

    The top-level metrics and `predictions_file` use the best guesses, of which a model that needs a graph has none for
    a rejected question. `answered` and `abstention_rate` use the decisions.
    """
    scoring, reader = get_scoring(dataset.task), SplitReader.open(dataset, split)
    rejects, recovered, answered_scores = [], [], list[Scores | None]()
    for reject in dataset.rejects(split):
        decision = predictor.decide_reject(reject)
        if decision and not predictor.model.needs_graph:
            recovered.append(decision)
            continue
        rejects.append(reject)
        if decision and decision.status == ANSWERED:
            answered_scores += predictor.score_decisions(decision.row, [decision], [None])
    by_position = {
        reject["position"]: (reject["id"], {"question": reject["question"]} | scoring.empty_prediction)
        for reject in rejects
    }
    scores: list[Scores] = []
    complete = scoring.create_completer(dataset) if predictions_file and scoring.create_completer else None
    for rows, predictions, decisions, is_recovered in _predict_batches(predictor, reader, recovered):
        batch = PredictedBatch(rows, predictions, scoring.score_rows(rows, predictions), is_recovered)
        scores += filter(None, batch.scores)
        is_answered = (decision.status == ANSWERED for decision in decisions)
        answered_scores += itertools.compress(predictor.score_decisions(rows, decisions, batch.scores), is_answered)
        if complete:
            complete(rows, predictions)
        if predictions_file:
            for row, prediction in zip(
                rows.select(["id", "position", "question"]).to_pylist(), predictions, strict=True
            ):
                by_position[row["position"]] = row["id"], {"question": row["question"]} | prediction
        on_batch(batch)
    if predictions_file:
        scoring.write_predictions(predictions_file, dict(by_position[position] for position in sorted(by_position)))
    # A malformed record may have had answers; in a labelled split it counts as wrong like any other reject.
    labelled_reject_count = sum(
        bool(reject["answers"] or (reject["question"] is None and scores)) for reject in rejects
    )
    row_count = len(reader) + len(recovered) + len(rejects)
    answered = scoring.summarize_scores(list(filter(None, answered_scores)))
    return {
        "split": split,
        "rows": row_count,
        "rejected": len(rejects),
        **scoring.summarize_scores(scores, labelled_reject_count),
        "abstention_rate": (row_count - len(answered_scores)) / row_count if row_count else None,
        "answered": {"rows": len(answered_scores)} | {name: answered[name] for name in scoring.metrics},
    }
