"""Scoring of "A or B" questions: each option attends to an amount and a date, and their values are compared."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from trainers.encoders.layers import IMPOSSIBLE
from trainers.numeric.batching import AnnotatedText
from trainers.numeric.qdgat.common_words import BagOfWordsClassifier
from trainers.numeric.qdgat.heads import EncoderOutput
from trainers.numeric.qdgat.hints import PassageFeatures, compute_decayed_sums, map_tokens_to_words

_DECAYS = (0.5, 0.8, 0.95)
_FEATURE_COUNT = 2 * len(_DECAYS) + 8
_AMOUNTS_AND_DATES = [0, 2]
_NODE_SCALE = 0.25
"""Keeps the first updates from outweighing the prior feature weights."""
_CRITERION_COUNT = len(_AMOUNTS_AND_DATES) + 2


def label_option_words(question: AnnotatedText) -> np.ndarray:
    """Label each word of `question`: -1 in the option before the last "or", 1 in the option after it, else 0."""
    spans = list(zip(question.word_starts, question.word_ends, strict=True))
    sides = np.zeros(len(spans), int)
    or_indices = [index for index in range(1, len(spans) - 1) if question.text[slice(*spans[index])].lower() == "or"]
    if or_indices:
        or_index = or_indices[-1]
        gaps = {index: question.text[spans[index - 1][1] : spans[index][0]] for index in range(1, or_index)}
        # Without a preceding punctuation mark, assume that the first option is one word longer than the second.
        start_indices = [
            index for index, gap in gaps.items() if gap.strip() and " " in gap and not set(gap).isdisjoint(",:;?-")
        ]
        sides[max(start_indices, default=max(2 * or_index - len(spans), 0)) : or_index], sides[or_index + 1 :] = -1, 1
    return sides


def _normalize_by_max(values: np.ndarray) -> np.ndarray:
    return values / max(values.max(initial=0), 1e-6)


class _Option(NamedTuple):
    word_mask: np.ndarray
    """[words]: the passage words that occur in this option and not in the other."""
    position: int
    features: np.ndarray
    """[nodes, _FEATURE_COUNT]: each node's proximity to those words."""


def _locate_option(passage: PassageFeatures, question_stems: np.ndarray, sides: np.ndarray, side: int) -> _Option:
    option_stems, node_words = question_stems[sides == side], passage.node_words.clip(max=len(passage.stems) - 1)
    word_mask = np.isin(passage.stems, np.setdiff1d(option_stems, question_stems[sides == -side]))
    stem_weights = passage.weights[passage.stems]
    weights = stem_weights * (word_mask + 0.2 * np.isin(passage.stems, option_stems))
    weights = weights * (1 + passage.match_bigrams(option_stems))
    density = weights * (weights + sum(compute_decayed_sums(weights, 0.7)))
    position, peak = int(density.argmax()), _normalize_by_max(density)
    context = stem_weights * np.isin(passage.stems, question_stems[sides == 0])
    columns = [sums for decay in _DECAYS for sums in compute_decayed_sums(weights * peak, decay)]
    columns += [np.bincount(passage.sentences, weights)[passage.sentences], np.add(*compute_decayed_sums(context, 0.7))]
    features = [_normalize_by_max(column[node_words]) for column in columns]
    features += [word_mask[node_words], passage.sentences[node_words] == passage.sentences[position]]
    for has_value in ~np.isnan(passage.node_magnitudes[:, _AMOUNTS_AND_DATES]).T:
        steps = np.cumsum(has_value) - has_value[node_words < position].sum()
        # The last node with a value before `position`, and the first one after it.
        features += [has_value & (steps == 0), has_value & (steps == 1)]
    return _Option(word_mask, position, np.column_stack(features).astype(np.float32))


class Comparison(nn.Module):
    """Explicit comparison. With few examples, a small encoder does not learn to match, look up and compare."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.prior = nn.Parameter(torch.tensor([1.0] * 2 * len(_DECAYS) + [2, 1, 0, 1, 1, 1, 1, 1]))
        self.of_node = nn.Linear(width, _FEATURE_COUNT + 1)
        self.directions = BagOfWordsClassifier(width, _CRITERION_COUNT)
        nn.init.zeros_(self.of_node.weight)
        nn.init.zeros_(self.of_node.bias)

    def _compare_options(
        self, nodes: torch.Tensor, passage: PassageFeatures, first: _Option, second: _Option
    ) -> torch.Tensor:
        """Return [4] values in [-1, 1], positive if `second` has the greater amount, date, position and frequency."""
        features = nodes.new_tensor(np.stack([first.features, second.features]))
        node_logits = (features * (self.prior + nodes[:, 1:])).sum(-1) + nodes[:, 0]
        criteria = []
        for magnitudes in passage.node_magnitudes[:, _AMOUNTS_AND_DATES].T:
            signs = nodes.new_tensor(np.nan_to_num(np.sign(magnitudes - magnitudes[:, None])))
            # One softmax over node pairs, so that the two options cannot select the same node.
            is_invalid = np.isnan(magnitudes + magnitudes[:, None]) | np.eye(len(magnitudes), dtype=bool)
            pair_logits = (node_logits[0, :, None] + node_logits[1]).masked_fill(
                nodes.new_tensor(is_invalid).bool(), IMPOSSIBLE
            )
            criteria.append((pair_logits.flatten().softmax(0) * signs.flatten()).sum())
        frequencies = [int(np.bincount(passage.stems[option.word_mask]).max(initial=0)) for option in (first, second)]
        fixed_criteria = np.sign([second.position - first.position, frequencies[1] - frequencies[0]])
        return torch.cat([torch.stack(criteria), nodes.new_tensor(fixed_criteria)])

    def forward(self, encoded: EncoderOutput, passage: PassageFeatures) -> torch.Tensor:
        """Return [questions, tokens]: the log-probability of each token's option, or 0 outside both options."""
        group = encoded.group
        node_tokens = encoded.to_tensor(
            group.passage.tokens.find_tokens_at(group.passage.nodes["starts"]) + group.passage_start
        )
        token_sides = np.zeros((group.size, group.length), np.float32)
        logits = [encoded.tokens.new_zeros((), dtype=torch.float32)] * group.size
        for row, question in enumerate(group.questions):
            if not (sides := label_option_words(question)).any():
                continue
            question_stems = passage.get_stem_ids(question)
            first, second = (_locate_option(passage, question_stems, sides, side) for side in (-1, 1))
            in_question = sides[map_tokens_to_words(question)]
            token_sides[row, group.question_start :][: len(in_question)] = in_question
            passage_sides = 1 * second.word_mask - first.word_mask
            token_sides[row, group.passage_start :] = passage_sides[map_tokens_to_words(group.passage)]
            other_tokens = encoded.to_tensor(np.flatnonzero(in_question == 0) + group.question_start)
            directions = self.directions(
                encoded.common_words[row, other_tokens], encoded.tokens[row, other_tokens].mean(0)
            )
            nodes = self.of_node(_NODE_SCALE * encoded.tokens[row, node_tokens]).float()
            logits[row] = (directions * self._compare_options(nodes, passage, first, second)).sum()
        signs = encoded.to_tensor(token_sides)
        return signs.abs() * functional.logsigmoid(signs * torch.stack(logits)[:, None])
