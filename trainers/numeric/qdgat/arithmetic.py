"""The two arithmetic heads: sign classification of every operand, or one softmax over operands and pairs."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from graphstore.format.numeric import CONSTANTS, MAX_TERMS, format_number
from trainers.encoders.layers import IMPOSSIBLE, compute_log_probabilities, find_top_cells
from trainers.numeric.batching import PassageGroup
from trainers.numeric.qdgat.heads import AnswerCandidate, Derivations, EncoderOutput, bias_towards_first_class

_PAIR_WIDTH = 32
_PAIR_FEATURE_COUNT = 8


class ArithmeticScorer(nn.Module):
    """Scores sums of operands. As in the shards, a term is a 1-based operand index, negated for subtraction."""

    def __init__(self, width: int, output_width: int, dropout: float) -> None:
        super().__init__()
        self.of_operand, self.of_summary = nn.Linear(width, width), nn.Linear(3 * width, width, bias=False)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(width, output_width)

    def project_operands(self, encoded: EncoderOutput) -> torch.Tensor:
        """Return the question-conditioned projection [questions, operands, output_width] of `encoded.operands`."""
        hidden = self.of_operand(encoded.operands) + self.of_summary(encoded.summary)[:, None]
        return self.output(self.dropout(functional.gelu(hidden)))

    def score_terms(self, scores: torch.Tensor, rows: np.ndarray, terms: np.ndarray) -> Derivations:
        """Look up the gold sums `terms` [sums, MAX_TERMS] of the questions `rows` [sums] in the output `scores`."""
        raise NotImplementedError

    def decode_terms(self, scores: torch.Tensor, max_count: int) -> list[tuple[Sequence[int], float]]:
        """Return up to `max_count` pairs of terms and log-probability from one question's `scores`, best first."""
        raise NotImplementedError


class SignScorer(ArithmeticScorer):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width, 3, dropout)
        bias_towards_first_class(self.output)

    def forward(self, encoded: EncoderOutput) -> torch.Tensor:
        """Return log-probabilities [questions, operands, 3], indexed by the sign: 0, +1 or -1."""
        return compute_log_probabilities(self.project_operands(encoded))

    def score_terms(self, scores: torch.Tensor, rows: np.ndarray, terms: np.ndarray) -> Derivations:
        log_odds = scores - scores[..., :1]
        return rows, scores[..., 0].sum(1)[rows] + log_odds[rows[:, None], np.abs(terms) - 1, np.sign(terms)].sum(1)

    def decode_terms(self, scores: torch.Tensor, max_count: int) -> list[tuple[Sequence[int], float]]:
        best_scores, signs = scores.max(-1)
        terms = [term if sign == 1 else -term for term, sign in enumerate(signs.tolist(), 1) if sign]
        return [(terms, float(best_scores.sum()))]


def _compute_pair_features(group: PassageGroup) -> np.ndarray:
    """Return the features [_PAIR_FEATURE_COUNT, operands, operands] of each ordered operand pair."""
    operands, nodes = group.operands, group.passage.nodes

    def compare_pairwise(values: np.ndarray) -> np.ndarray:
        values = np.concatenate([np.full(len(CONSTANTS), np.nan), values])
        return values[:, None] == values

    values, indices = np.array(operands.values, float), np.arange(len(operands.values))
    has_same_type = compare_pairwise(nodes["types"][operands.nodes]) & compare_pairwise(operands.kinds)
    features = [values[:, None] < values, values[:, None] == values, has_same_type]
    features += [compare_pairwise(nodes["sentences"][operands.nodes]), compare_pairwise(operands.nodes)]
    features += [indices[:, None] < indices, np.abs(indices[:, None] - indices) == 1]
    return np.stack([*features, np.log1p(np.abs(indices[:, None] - indices)) / 2]).astype(np.float32)


class PairScorer(ArithmeticScorer):
    """One softmax over a + b, a - b and a single operand a, which occupies the entry of a + a."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width, 4 * (1 + _PAIR_WIDTH) + 1, dropout)
        self.of_features = nn.Linear(3 * width, 2 * _PAIR_FEATURE_COUNT)

    def forward(self, encoded: EncoderOutput) -> torch.Tensor:
        """Return log-probabilities [questions, 2 operators, first operand, second operand]."""
        projected = self.project_operands(encoded).float()
        first, second = projected[..., 1:].unflatten(-1, (2, 2, -1)).permute(2, 0, 3, 1, 4)
        logits = first[..., :1] + second[..., :1].mT + first[..., 1:] @ second[..., 1:].mT / _PAIR_WIDTH**0.5
        weights = self.of_features(encoded.summary).unflatten(-1, (2, -1))
        features = encoded.to_tensor(_compute_pair_features(encoded.group))
        logits = logits + torch.einsum("qof,fab->qoab", weights, features)
        single_logits = projected[:, None, :, :1]
        if encoded.selection_logits:
            operand_logits = encoded.selection_logits.operands
            ordered = operand_logits[:, 0, :, None] + operand_logits[:, 1, None]
            logits = logits + torch.stack([ordered.logaddexp(ordered.mT) - math.log(2), ordered], 1)
            single_logits = single_logits + operand_logits[:, :1, :, None]
        eye = np.eye(logits.shape[-1], dtype=bool)
        logits = torch.where(encoded.to_tensor(eye), single_logits, logits)
        is_redundant = encoded.to_tensor(np.stack([np.tri(len(eye), k=-1, dtype=bool), eye]))
        return compute_log_probabilities(logits.masked_fill(is_redundant, IMPOSSIBLE).flatten(1)).view(logits.shape)

    def score_terms(self, scores: torch.Tensor, rows: np.ndarray, terms: np.ndarray) -> Derivations:
        is_supported = (terms[:, 2] == 0) & (terms.max(1) > 0)
        rows, (first, second) = rows[is_supported], terms[is_supported, :2].T
        first, second = np.where(first < 0, [second, first], [first, np.where(second == 0, first, second)])
        return rows, scores[rows, (second < 0).astype(int), first - 1, np.abs(second) - 1]

    def decode_terms(self, scores: torch.Tensor, max_count: int) -> list[tuple[Sequence[int], float]]:
        return [
            ([first + 1] if first == second else [first + 1, -second - 1 if subtracts else second + 1], score)
            for (subtracts, first, second), score in find_top_cells(scores, max_count)
        ]


ARITHMETIC_SCORERS = {"pairs": PairScorer, "signs": SignScorer}


class ArithmeticHead:
    def __init__(self, encoded: EncoderOutput, arithmetic: ArithmeticScorer) -> None:
        self.group, self.arithmetic, self.scores = encoded.group, arithmetic, arithmetic(encoded)

    def score_derivations(self) -> Derivations:
        rows, terms = self.group.flatten_labels("sums")
        return self.arithmetic.score_terms(self.scores, rows[::MAX_TERMS], terms.reshape(-1, MAX_TERMS))

    def decode_answers(self, row: int, max_count: int) -> list[AnswerCandidate]:
        candidates = self.arithmetic.decode_terms(self.scores[row], max_count)
        return [self._create_answer(terms, score) for terms, score in candidates]

    def _create_answer(self, terms: Sequence[int], score: float) -> AnswerCandidate:
        terms = sorted(terms, key=lambda term: term < 0)
        signed = [(term < 0, self.group.operands.values[abs(term) - 1]) for term in terms]
        total = sum((-value if subtracts else value for subtracts, value in signed), Fraction())
        formula = " ".join(f"{'+-'[subtracts]} {format_number(value)}" for subtracts, value in signed)
        return AnswerCandidate([format_number(total)], score, formula.removeprefix("+ ") or "no terms", terms=terms)
