"""Input and output types of the answer heads, and the count head.

Each head has `score_derivations()`, which scores the gold derivations, and `decode_answers(row, max_count)`, which
returns the best candidates for one question.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from trainers.encoders.layers import compute_log_probabilities, find_top_cells
from trainers.numeric.batching import PassageGroup
from trainers.numeric.qdgat.selection import SelectionLogits


@dataclass
class EncoderOutput:
    """The input of the answer heads for one group."""

    group: PassageGroup
    tokens: torch.Tensor  # [questions, tokens, width]
    question: torch.Tensor  # [questions, width]
    common_words: torch.Tensor  # [questions, question tokens, vocabulary], one-hot
    summary: torch.Tensor  # [questions, 3 width]
    operands: torch.Tensor  # [questions, operands, width]
    selection_logits: SelectionLogits | None

    def to_tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.tokens.device)


Derivations = tuple[np.ndarray, torch.Tensor]
"""The row index and the log-probability of each gold derivation."""


class AnswerCandidate(NamedTuple):
    spans: list[str]
    log_probability: float
    explanation: str
    offsets: Sequence[tuple[int, int]] = ()
    """The character offsets of each span in its text."""
    terms: Sequence[int] = ()
    """The terms of a sum, encoded as in the shards."""


def bias_towards_first_class(layer: nn.Module) -> None:
    """Raise the class 0 bias of a per-token classifier `layer`; a uniform start would give a very large loss."""
    with torch.no_grad():
        list(layer.parameters())[-1][0] += 4.0


class CountHead:
    def __init__(self, encoded: EncoderOutput, counter: nn.Module) -> None:
        logits = counter(encoded.summary) + (encoded.selection_logits.counts if encoded.selection_logits else 0)
        self.group, self.counts = encoded.group, compute_log_probabilities(logits)

    def score_derivations(self) -> Derivations:
        rows, counts = self.group.flatten_labels("counts")
        return rows, self.counts[rows, counts]

    def decode_answers(self, row: int, max_count: int) -> list[AnswerCandidate]:
        return [
            AnswerCandidate([str(count)], score, "a count")
            for (count,), score in find_top_cells(self.counts[row], max_count)
        ]
