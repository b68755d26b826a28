"""Layers and span decoding shared by the output heads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

IMPOSSIBLE = -1e9
"""A finite substitute for log 0, which keeps gradients finite."""


def create_feed_forward(input_width: int, hidden_width: int, output_width: int, dropout: float) -> nn.Module:
    """Create a two-layer GELU network from [..., input_width] to [..., output_width]."""
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden_width, output_width)
    )


def scale_down_weights(*modules: nn.Module) -> None:
    """Scale down the output layer of each of `modules`, so that at initialization it does not dominate a prior."""
    with torch.no_grad():
        for module in modules:
            for weights in list(module.parameters())[-2:]:
                weights.mul_(0.05)


def recompute_activations[Input, Output](
    function: Callable[[Input], Output], argument: Input, device: torch.device
) -> Output:
    """Return `function(argument)`, which runs on `device`, with activation checkpointing."""
    # `checkpoint` restores a GPU's RNG state, for dropout, only if an argument is on that device.
    return checkpoint(lambda _: function(argument), torch.empty(0, device=device), use_reentrant=False)


def compute_log_probabilities(logits: torch.Tensor, dimension: int = -1) -> torch.Tensor:
    """Return the log-softmax of `logits` along `dimension`, in float32."""
    return logits.float().log_softmax(dimension)


def find_top_cells(scores: torch.Tensor, max_count: int) -> list[tuple[tuple[int, ...], float]]:
    """Return `(index, score)` for the `max_count` highest `scores`, best first, excluding masked ones."""
    values, flat_indices = scores.flatten().topk(min(max_count, scores.numel()))
    cells = np.transpose(np.unravel_index(flat_indices.cpu().numpy(), scores.shape)).tolist()
    return [(tuple(cell), value) for cell, value in zip(cells, values.tolist(), strict=True) if value > IMPOSSIBLE / 2]


def score_spans(start_scores: torch.Tensor, end_scores: torch.Tensor, max_length: int) -> torch.Tensor:
    """Map `start_scores` and `end_scores` [..., tokens] to span scores [..., tokens, max_length].

    Entry `[i, k]` is `start_scores[i] + end_scores[i + k]`.
    """
    end_windows = functional.pad(end_scores, (0, max_length), value=IMPOSSIBLE).unfold(-1, max_length, 1)
    return start_scores[..., None] + end_windows[..., :-1, :]


def find_best_span(
    start_scores: torch.Tensor, end_scores: torch.Tensor, max_length: int, segment_ids: torch.Tensor
) -> tuple[int, int, float]:
    """Return `(first, last, score)` of the best span of at most `max_length` tokens within one segment.

    `start_scores`, `end_scores` and `segment_ids` are [tokens].
    """
    crosses_segments = functional.pad(segment_ids, (0, max_length - 1)).unfold(0, max_length, 1) != segment_ids[:, None]
    scores = score_spans(start_scores, end_scores, max_length).masked_fill(crosses_segments, IMPOSSIBLE)
    (((first, end_offset), score),) = find_top_cells(scores, 1)
    return first, first + end_offset, score
