"""Counting and superlatives: a question-conditioned soft filter over the nodes, then a count or a selection by rank."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from graphstore.format.numeric import CONSTANTS, COUNTS, ENTITY
from trainers.numeric.batching import PassageGroup
from trainers.numeric.qdgat.common_words import BagOfWordsClassifier
from trainers.numeric.qdgat.hints import PassageFeatures

_HIDDEN_WIDTH = 128
_FILTER_COUNT = 2
"""One per operand, as in "the longest field goal less the shortest pass". Counts and spans use the first."""
_ORDER_COUNT = 4
_SELECTOR_COUNT = 2 + 2 * _ORDER_COUNT
_LINK_COUNT = 4


class SelectionLogits(NamedTuple):
    """Additive terms for the heads' logits. Zero is neutral."""

    counts: torch.Tensor  # [questions, COUNTS]
    operands: torch.Tensor  # [questions, filters, operands]
    tokens: torch.Tensor  # [questions, passage tokens]


def _compute_precedence(magnitudes: np.ndarray) -> np.ndarray:
    """Return [orders, nodes, nodes]: whether node i is larger than node j, smaller, earlier in the text, or later."""
    larger = (magnitudes[:, None] > magnitudes).any(-1)
    later = np.tri(len(magnitudes), k=-1, dtype=np.bool)
    return np.stack([larger, larger.T, later.T, later])


def compute_selection_probabilities(filter_logits: torch.Tensor, magnitudes: np.ndarray) -> torch.Tensor:
    """Return the probability [..., selectors, nodes] that each selector returns each node.

    The selectors are: any node, any node that passes the filter, the first such node in each order, and the second.
    `filter_logits` is [..., nodes], and `magnitudes` is [nodes, scales].
    """
    precedes = torch.as_tensor(_compute_precedence(magnitudes), device=filter_logits.device).to(filter_logits.dtype)
    has_value = ~np.isnan(magnitudes).all(1)
    is_eligible = filter_logits.new_tensor(np.stack([has_value, has_value, *np.ones((2, len(has_value)))]))
    pass_probabilities = filter_logits.sigmoid()[..., None, :]
    no_predecessor = torch.einsum("...a,oab->...ob", functional.logsigmoid(-filter_logits), precedes).exp()
    first = pass_probabilities * no_predecessor * is_eligible
    second = first * torch.einsum("...a,oab->...ob", filter_logits.exp(), precedes)
    any_node = torch.full_like(pass_probabilities, 1 / filter_logits.shape[-1])
    return torch.cat([any_node, pass_probabilities / pass_probabilities.sum(-1, keepdim=True), first, second], -2)


def _find_linked_nodes(group: PassageGroup) -> np.ndarray:
    """Return [passage tokens, 3]: each token's node, the preceding number and the following number, or -1."""
    passage = group.passage
    number_nodes = np.flatnonzero(passage.nodes["types"] != ENTITY)
    next_indices = passage.nodes["starts"][number_nodes].searchsorted(passage.tokens.ends)
    number_nodes = np.append(number_nodes, -1)
    return np.column_stack([passage.map_tokens_to_nodes(), number_nodes[next_indices - 1], number_nodes[next_indices]])


class Selection(nn.Module):
    """Explicit counting and ranking. With few examples, a small encoder learns the filter but not these operations."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_node, self.of_summary = nn.Linear(width, _HIDDEN_WIDTH), nn.Linear(3 * width, _HIDDEN_WIDTH, bias=False)
        self.marks = nn.Linear(_HIDDEN_WIDTH, _FILTER_COUNT)
        self.choices = BagOfWordsClassifier(3 * width, _FILTER_COUNT * _SELECTOR_COUNT + 1)
        self.links = nn.Linear(width, _LINK_COUNT)
        nn.init.constant_(self.marks.bias, -3.0)
        nn.init.zeros_(self.links.weight)

    def forward(
        self,
        group: PassageGroup,
        tokens: torch.Tensor,
        common_words: torch.Tensor,
        summary: torch.Tensor,
        passage: PassageFeatures,
    ) -> SelectionLogits:
        """Score the nodes of `group`, whose `passage` must have at least one.

        `tokens` is [questions, passage tokens, width]. `common_words` and `summary` are as in `EncoderOutput`.
        """

        def to_tensor(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array, device=tokens.device)

        nodes = tokens.index_select(1, to_tensor(group.passage.tokens.find_tokens_at(group.passage.nodes["starts"])))
        hidden = functional.gelu(self.of_node(nodes) + self.of_summary(summary)[:, None])
        filter_logits = self.marks(hidden).float()
        choices = self.choices(common_words, summary)
        links = self.links(tokens).float()
        with torch.autocast(tokens.device.type, enabled=False):
            filter_logits = 12 * (filter_logits.mT / 12).tanh()  # Bound the logits, so that the odds stay finite.
            selector_weights = choices[:, 1:].unflatten(1, (_FILTER_COUNT, 1, _SELECTOR_COUNT)).softmax(-1)
            by_selector = compute_selection_probabilities(filter_logits, passage.node_magnitudes)
            probabilities = (selector_weights @ by_selector)[:, :, 0]
            # The ratio to a uniform distribution. Index -1 means no node.
            ratios = functional.pad(probabilities * filter_logits.shape[-1], (0, 1), value=1.0) + 1e-4
            operands = ratios[..., to_tensor(np.concatenate([np.full(len(CONSTANTS), -1), group.operands.nodes]))]
            linked = functional.pad(ratios[:, 0][:, to_tensor(_find_linked_nodes(group))], (0, 1), value=1.0)

            pass_probabilities = filter_logits[:, 0].sigmoid()
            mean = pass_probabilities.sum(1, keepdim=True)
            variance = (pass_probabilities * (1 - pass_probabilities)).sum(1, keepdim=True)
            deviations = torch.arange(COUNTS, device=mean.device) - mean.clamp(max=2 * COUNTS)
            distances = deviations**2 / (2 * variance + 0.5)
            counts = -functional.softplus(choices[:, :1]) * distances
            return SelectionLogits(counts, operands.log(), (links.softmax(-1) * linked).sum(-1).log())
