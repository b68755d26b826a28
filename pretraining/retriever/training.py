"""Fits the ranker to search states."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from pipelines.multihop.retrieval.ranker import Weights, compute_logits
from pipelines.multihop.retrieval.search import PAIR_FEATURE_COUNT
from pretraining.retriever.states import State

HIDDEN_SIZE = 32
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY, _CALIBRATION_WEIGHT = 64, 0.01, 0.05, 0.3


def _initialize_weights(node_feature_count: int) -> dict[str, torch.Tensor]:
    input_sizes = dict.fromkeys(("node", "gate"), node_feature_count) | {"pair": PAIR_FEATURE_COUNT}
    input_sizes |= dict.fromkeys(("node_hidden", "pair_hidden"), HIDDEN_SIZE)
    return {
        **{name: torch.randn(size, HIDDEN_SIZE) / math.sqrt(size) for name, size in input_sizes.items()},
        **{name: torch.zeros(HIDDEN_SIZE) for name in ("node_bias", "pair_bias", "hidden_bias", "output")},
        "linear": torch.zeros(node_feature_count),
        "output_bias": torch.full([1], -3.0),
    }


def _compute_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Each positive competes with the negatives of its state. The binary loss makes a logit a probability."""
    negatives = logits.masked_fill(labels, -1e4).logsumexp(-1, keepdim=True)
    ranking_losses = (functional.softplus(negatives - logits) * labels).sum(-1) / labels.sum(-1).clamp(min=1)
    binary_losses = functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none").sum(-1)
    return (ranking_losses + _CALIBRATION_WEIGHT * binary_losses).sum() / _BATCH_SIZE


def fit_ranker(states: Sequence[State], epoch_count: int, initial: Weights | None = None, seed: int = 0) -> Weights:
    """Return the weights after `epoch_count` passes over `states`. With `initial` weights, the rate is lower."""
    torch.manual_seed(seed)
    weights = _initialize_weights(states[0].nodes.shape[1])
    weights |= {name: torch.tensor(values) for name, values in (initial or {}).items()}
    # States with equal chain lengths have equal shapes.
    groups = [
        [torch.from_numpy(np.stack(column)) for column in zip(*group, strict=True)]
        for length in range(max(len(state.pairs) for state in states) + 1)
        if (group := [state for state in states if len(state.pairs) == length])
    ]
    batches = []
    for _ in range(epoch_count):
        epoch = [(group, rows) for group in groups for rows in torch.randperm(len(group[0])).split(_BATCH_SIZE)]
        batches += [epoch[index] for index in torch.randperm(len(epoch))]
    parameters = [values.requires_grad_() for values in weights.values()]
    optimizer = torch.optim.AdamW(parameters, weight_decay=_WEIGHT_DECAY, fused=True)
    rate = _LEARNING_RATE / (4 if initial else 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, len(batches), pct_start=0.1)
    for (nodes, pairs, labels), rows in batches:
        optimizer.zero_grad()
        _compute_loss(compute_logits(weights, nodes[rows], pairs[rows], torch), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return {name: values.detach().numpy() for name, values in weights.items()}
