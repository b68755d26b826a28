"""Decisions of `planner`, which needs only the text of a question."""

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from trainers.inference.decision import ANSWERED, UNSUPPORTED, Reject, Status
from trainers.inference.kb.decision import KbDecision, create_reject_row
from trainers.inference.predictor import Predictor, split_rows
from trainers.metrics.scoring import Prediction
from trainers.model import Model, ModelTables, create_untrained_model
from trainers.registry import get_model_class

if TYPE_CHECKING:
    from graphstore.kb.typed.database import Database
    from trainers.kb.planner.model import Planner


class ProgramPredictor(Predictor[KbDecision]):
    """`model` is a bound `Planner`, which abstains by itself."""

    task = "kb"

    @property
    def database(self) -> Database:
        return cast("Planner", self.model).parser.database

    def decide(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[KbDecision]:
        decisions = []
        for row, prediction in zip(split_rows(rows), predictions, strict=True):
            reason = prediction.get("abstention_reason", "")
            status: Status = UNSUPPORTED if reason else ANSWERED
            decisions.append(KbDecision(row, prediction, status, prediction["answers"], prediction["score"], reason))
        return decisions

    def decide_row(self, row: pa.RecordBatch) -> KbDecision:
        return self.predict(row)[1][0]

    def decide_reject(self, reject: Reject) -> KbDecision | None:
        return None if (row := create_reject_row(reject)) is None else self.decide_row(row)


@functools.cache
def _load_shipped_planner() -> Model:
    return create_untrained_model(get_model_class("kb", "planner"), {}, None)


def create_shipped_predictor(tables: ModelTables) -> ProgramPredictor:
    """Return the untrained `planner` for `tables`. Raise `InputError` if they exceed the limits of a typed view."""
    model = copy.copy(_load_shipped_planner())
    model.bind(tables)
    return ProgramPredictor(model)
