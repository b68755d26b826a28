"""Scoring of paragraph sets, and beam search over them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from graphstore.format.multihop import Match
from graphstore.text.words import unescape_html
from trainers.encoders.layers import create_feed_forward, scale_down_weights
from trainers.multihop.batching import Question

MAX_CHAIN_LENGTH = 4
_MATCH_TYPE_COUNT = Match.SHORT_FORM + 1
_PARAGRAPH_FEATURE_COUNT = _MATCH_TYPE_COUNT + 4
_PAIR_FEATURE_COUNT = _MATCH_TYPE_COUNT + 2
_PROJECTION_WIDTH = 16
_HIDDEN_WIDTH = 64

ChainIndices = tuple[int, ...]
"""Sorted indices into the ranked paragraphs."""


class RankingFeatures(NamedTuple):
    """Link and lexical overlap features of a question's candidate paragraphs."""

    paragraph_features: np.ndarray  # [paragraphs, _PARAGRAPH_FEATURE_COUNT]
    pair_features: np.ndarray
    """[source, target, _PAIR_FEATURE_COUNT]: link match types, and the linking sentence's question overlap."""
    term_matrix: np.ndarray  # [paragraphs, stems]
    weights: np.ndarray  # [stems]


def extract_features(question: Question, paragraph_indices: Sequence[int]) -> RankingFeatures:
    """Compute the features of the paragraphs of `question` at `paragraph_indices`."""
    positions = {index: position for position, index in enumerate(paragraph_indices)}
    paragraph_features = np.zeros((len(paragraph_indices), _PARAGRAPH_FEATURE_COUNT), np.float32)
    pair_features = np.zeros((len(paragraph_indices), len(paragraph_indices), _PAIR_FEATURE_COUNT), np.float32)
    mentions, overlap = question.mentions, question.overlap
    best_matches = np.full(len(question.text) + 1, _MATCH_TYPE_COUNT)
    for link in mentions.values():
        best_matches[link.start : link.end] = best_matches[link.start : link.end].clip(max=link.match)
    for index, position in positions.items():
        if mention := mentions.get(index):
            paragraph_features[position, mention.match] = 1
            # Whether another paragraph has a stronger match on the same characters.
            paragraph_features[position, -4] = best_matches[mention.start : mention.end + 1].min() < mention.match
    paragraph_scores = overlap.paragraph_scores
    title_scores = overlap.score_texts([unescape_html(question.paragraphs[index].title) for index in paragraph_indices])
    overlaps = paragraph_scores[list(paragraph_indices)]
    paragraph_features[:, -3:] = np.column_stack([overlaps, overlaps / max(paragraph_scores.max(), 1e-6), title_scores])
    links = [link for link in question.get_outgoing_links(paragraph_indices) if link.target in positions]
    sentence_scores = {
        index: overlap.score_texts(question.paragraphs[index].sentences) for index in {link.source for link in links}
    }
    max_scores = {index: scores.max() for index, scores in sentence_scores.items()}
    for link in links:
        features = pair_features[positions[link.source], positions[link.target]]
        score = sentence_scores[link.source][link.sentence]
        features[min(link.match, Match.SHORT_FORM)] = 1  # A shared name counts as the weakest match type.
        features[-2:] = max(features[-2], score), max(features[-1], score == max_scores[link.source])
    term_matrix = overlap.term_matrix[list(paragraph_indices)]
    return RankingFeatures(paragraph_features, pair_features, term_matrix, overlap.weights)


class ChainScorer(nn.Module):
    """Scores a chain as a sum of paragraph, pair, question coverage and length terms."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pool, self.relevance = nn.Linear(width, width), nn.Linear(width, 1)
        self.code = nn.Linear(width, _PROJECTION_WIDTH)
        self.own = create_feed_forward(_PARAGRAPH_FEATURE_COUNT + _PROJECTION_WIDTH, _HIDDEN_WIDTH, 1, 0)
        self.between = create_feed_forward(
            2 * (_PARAGRAPH_FEATURE_COUNT + _PROJECTION_WIDTH + _PAIR_FEATURE_COUNT) + 1, _HIDDEN_WIDTH, 1, 0
        )
        self.length = nn.Linear(_PROJECTION_WIDTH, MAX_CHAIN_LENGTH)
        scale_down_weights(self.own, self.between, self.length)
        # CPU training has few steps, so the link and coverage weights start from informative priors.
        by_match = torch.tensor([2.0, 2.0, 2.0, 1.5, 0.7])
        self.mentioned, self.linked = nn.Parameter(by_match / 2), nn.Parameter(by_match.clone())
        self.coverage = nn.Parameter(torch.tensor(4.0))
        self.lengths = nn.Parameter(torch.tensor([-3.0, 0.0, -3.0, -4.0]))

    def compute_relevance(self, vectors: torch.Tensor) -> torch.Tensor:
        """Map the ranker's `vectors` [..., width] to the cross-encoder's logits [...]."""
        return self.relevance(self.pool(vectors).tanh())[..., 0].float()

    def forward(self, vectors: torch.Tensor, features: Sequence[RankingFeatures]) -> list[ChainScores]:
        """Score the concatenated paragraph `vectors` [paragraphs, width] of the questions that `features` describes.

        Returns each question's scores on the CPU, where the beam search runs.
        """
        sizes = np.array([len(item.paragraph_features) for item in features])
        # Padding repeats a question's last paragraph, which leaves every maximum unchanged.
        padded_indices = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        arrays = [
            (
                item.paragraph_features[indices],
                item.pair_features[np.ix_(indices, indices)],
                (~item.term_matrix[indices] * item.weights) @ item.term_matrix[indices].T,
            )
            for item, indices in zip(features, padded_indices, strict=True)
        ]
        paragraph_features, pair_features, coverage_gains = (
            torch.as_tensor(np.stack(column, dtype=np.float32), device=vectors.device)
            for column in zip(*arrays, strict=True)
        )
        vectors = vectors[torch.as_tensor(padded_indices + (sizes.cumsum() - sizes)[:, None], device=vectors.device)]
        # Cross-encoder logits have a large range.
        relevance = self.compute_relevance(vectors) / 3
        projections, (max_relevance, best_index) = self.code(vectors).tanh().float(), relevance.max(1, keepdim=True)
        inputs = torch.cat([paragraph_features, projections], -1)
        singles = relevance - max_relevance + self.own(inputs)[..., 0]
        singles = singles + paragraph_features[..., :_MATCH_TYPE_COUNT] @ self.mentioned
        endpoints = torch.broadcast_tensors(inputs[:, :, None], inputs[:, None])
        pair_inputs = [*endpoints, pair_features, pair_features.transpose(1, 2), coverage_gains[..., None]]
        directed = self.between(torch.cat(pair_inputs, -1))[..., 0]
        links = (pair_features[..., :_MATCH_TYPE_COUNT] * self.linked).amax(-1)
        pairs = directed + directed.mT + torch.maximum(links, links.mT)
        lengths = self.lengths + 4 * self.length(projections.take_along_dim(best_index[..., None], 1)[:, 0])
        *parts, coverage = (part.float().cpu() for part in (singles, pairs, lengths, self.coverage))
        return [
            ChainScores(singles[:size], pairs, lengths, coverage, item)
            for singles, pairs, lengths, size, item in zip(*parts, sizes, features, strict=True)
        ]


class ChainScores(NamedTuple):
    singles: torch.Tensor  # [paragraphs]
    pairs: torch.Tensor  # [padded paragraphs, padded paragraphs]
    lengths: torch.Tensor  # [MAX_CHAIN_LENGTH]
    coverage: torch.Tensor  # A scalar weight.
    features: RankingFeatures

    def score_chains(self, chains: Sequence[ChainIndices]) -> torch.Tensor:
        """Score `chains` of equal length. Each member adds only its best pair score, so length alone gains nothing."""
        members = np.array(chains)
        size = members.shape[1]
        covered = self.features.term_matrix[members].any(1) @ self.features.weights
        scores = self.singles[members].sum(1) * 2 / max(size, 2) + self.lengths[size - 1]
        scores = scores + self.coverage * torch.as_tensor(covered, dtype=scores.dtype)
        if size == 1:
            return scores
        others = np.stack([np.delete(members, position, 1) for position in range(size)], 1)
        return scores + self.pairs[members[..., None], others].amax(-1).mean(-1)

    def run_beam_search(
        self, beam_size: int, max_length: int, gold: ChainIndices = ()
    ) -> tuple[list[ChainIndices], torch.Tensor]:
        """Return every chain that the search visits, always including `gold`, and their scores.

        The best `beam_size` chains of each length are extended, up to `max_length` paragraphs.
        """
        visited: list[ChainIndices] = []
        scores: list[torch.Tensor] = []
        beam: list[ChainIndices] = [()]
        for size in range(1, min(max_length, len(self.singles)) + 1):
            extended = {tuple(sorted({*chain, index})) for chain in beam for index in range(len(self.singles))}
            chains = sorted(chain for chain in extended | {gold} if len(chain) == size)
            visited += chains
            scores.append(self.score_chains(chains))
            beam = [chains[index] for index in scores[-1].argsort(descending=True, stable=True)[:beam_size].tolist()]
        return visited, torch.cat(scores)
