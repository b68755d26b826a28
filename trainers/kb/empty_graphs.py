"""Lets models of graphs accept the rows that have no topic, and therefore no nodes."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch

from graphstore.arrays import get_offsets
from graphstore.format.kb import NOT_FOUND
from trainers.metrics.scoring import Prediction
from trainers.model import Model


def mask_nonempty_graphs(rows: pa.RecordBatch) -> np.ndarray:
    return np.diff(get_offsets(rows["nodes"])) > 0


def skip_empty_in_loss[M: Model](
    loss: Callable[[M, pa.RecordBatch], torch.Tensor],
) -> Callable[[M, pa.RecordBatch], torch.Tensor]:
    """Decorate the method `loss`, so that an empty graph has a loss of 0."""

    @functools.wraps(loss)
    def compute_loss(model: M, rows: pa.RecordBatch) -> torch.Tensor:
        if (mask := mask_nonempty_graphs(rows)).all():
            return loss(model, rows)
        losses = next(model.parameters()).sum().mul(0).repeat(len(mask))  # It is differentiable if all are empty.
        if mask.any():
            losses[np.flatnonzero(mask).tolist()] = loss(model, rows.filter(mask)).to(losses.dtype)
        return losses

    return compute_loss


def skip_empty_in_predict[M: Model](
    predict: Callable[[M, pa.RecordBatch, bool], list[Prediction]],
) -> Callable[..., list[Prediction]]:
    """Decorate the method `predict`, so that an empty graph has no answer."""

    @functools.wraps(predict)
    def predict_rows(model: M, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        if (mask := mask_nonempty_graphs(rows)).all():
            return predict(model, rows, explain)
        predictions = iter(predict(model, rows.filter(mask), explain) if mask.any() else ())
        return [
            next(predictions)
            if has_nodes
            else Prediction(top_entity=NOT_FOUND, entities=[], top=None, answers=[], score=0.0)
            for has_nodes in mask
        ]

    return predict_rows
