"""The state of one question's search: a chain of selected paragraphs, and the candidates for its next one."""

import numpy as np

from graphstore.format.multihop import Match
from pipelines.multihop.retrieval.bridges import Bridges, find_bridges
from pipelines.multihop.retrieval.candidates import describe_candidates
from pipelines.multihop.retrieval.query import Query

SHORTLIST_SIZE = 128
"""The number of hits by BM25, and by embeddings, that may become candidates without a hop."""
_SEED_COUNT, _MENTION_COUNT, _HOP_COUNT, _RESIDUAL_COUNT = 20, 24, 14, 3
_RANK_OFFSET = 3
PAIR_FEATURE_COUNT = 24


def is_member(values: np.ndarray, others: np.ndarray | list[int]) -> np.ndarray:
    """Return `np.isin(values, others)`, with less overhead for small arrays."""
    others = np.sort(others)
    return others.searchsorted(values) < others.searchsorted(values, "right")


def _select_top(ids: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` distinct `ids` with the highest `scores`."""
    return np.array([*dict.fromkeys(ids[np.argsort(-scores, kind="stable")].tolist())][:count], int)


def _compute_reciprocal_ranks(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return 1 for each of `scores` that no score in `reference` exceeds, and less for lower ranks."""
    return _RANK_OFFSET / (_RANK_OFFSET + np.sort(-reference).searchsorted(-scores - 1e-5))


class Search:
    """The candidates for `query`, among which `select` builds a chain. Hops end `max_hops` from the seeds."""

    def __init__(self, query: Query, max_hops: int, shortlist_size: int = SHORTLIST_SIZE) -> None:
        self.query, self._max_hops, vectors = query, max_hops, query.indexes.vectors
        self.chain: list[int] = []
        """Indices into `candidates`."""
        self.bridges: list[Bridges] = []
        hits = [np.fromiter(query.bm25.select_top_hits(shortlist_size), int)]
        self._direction = np.zeros(0, np.float32)
        if vectors and query.vector is not None:
            hits.append(vectors.search(query.vector, shortlist_size))
            self._direction = vectors.standardize(query.vector)
        ranks = np.concatenate([np.arange(len(ids)) for ids in hits])
        self.shortlist = _select_top(np.concatenate(hits), -ranks, len(ranks))
        self._term_scores, self._vectors = query.bm25.score_terms(self.shortlist), self._get_vectors(self.shortlist)
        self._uncovered, self._residual = np.ones((2, len(query.keys))), self._direction
        mentioned = _select_top(query.mentions.targets, query.mention_features[:, :3].prod(axis=1), _MENTION_COUNT)
        seeds = np.unique(np.concatenate([mentioned, *(ids[:_SEED_COUNT] for ids in hits)]))
        self.candidates = describe_candidates(query, seeds, np.zeros(len(seeds), int))

    def _get_vectors(self, ids: np.ndarray) -> np.ndarray:
        vectors = self.query.indexes.vectors
        return vectors.get_vectors(ids) if vectors else np.zeros((len(ids), 0), np.float32)

    def _score_residual(self, term_scores: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the BM25 and the embedding scores for the part of the question that the chain does not cover."""
        lexical = term_scores @ self._uncovered[0] / max((self._term_scores @ self._uncovered[0]).max(initial=0), 1)
        return np.minimum(lexical, 2), np.vecdot(vectors, self._residual)

    def _add_candidates(self, ids: np.ndarray, depths: np.ndarray) -> None:
        ids, first_indices = np.unique(ids, return_index=True)
        if (is_new := ~is_member(ids, self.candidates.ids)).any():
            new_candidates = describe_candidates(self.query, ids[is_new], depths[first_indices[is_new]])
            self.candidates = self.candidates.concatenate(new_candidates)

    def select(self, index: int) -> None:
        """Append the candidate at `index` to the chain, and add the paragraphs that may follow it."""
        candidates, bridges = self.candidates, find_bridges(self.query, self.candidates.ids.item(index))
        self.chain.append(index)
        self.bridges.append(bridges)
        self._uncovered = np.minimum(self._uncovered, 1 - candidates.coverage[index])
        vector = candidates.vectors[index]
        self._residual = self._residual - vector * (self._residual @ vector) / max(vector @ vector, 1e-9)
        lexical, semantic = self._score_residual(self._term_scores, self._vectors)
        ids = np.concatenate([_select_top(self.shortlist, scores, _RESIDUAL_COUNT) for scores in (lexical, semantic)])
        depths = np.zeros(len(ids), int)
        if candidates.depths[index] < self._max_hops:
            is_new = ~is_member(bridges.targets, candidates.ids)
            targets, inverse = np.unique(bridges.targets[is_new], return_inverse=True)
            lexical, semantic = self._score_residual(self.query.bm25.score_terms(targets), self._get_vectors(targets))
            priorities = bridges.weights * np.where(bridges.matches == Match.SHARED_NAME, 1, 2) + bridges.contexts[:, 0]
            hops = _select_top(targets[inverse], priorities[is_new] + (lexical + semantic)[inverse], _HOP_COUNT)
            ids, depths = np.append(ids, hops), np.append(depths, np.full(len(hops), candidates.depths[index] + 1))
        self._add_candidates(ids, depths)

    def compute_features(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `nodes` and the `pairs` of `compute_logits`, for all candidates."""
        query, candidates, chain = self.query, self.candidates, self.chain
        bm25, shortlist_bm25 = candidates.term_scores.sum(axis=1), self._term_scores.sum(axis=1)
        similarity, shortlist_similarity = (np.vecdot(v, self._direction) for v in (candidates.vectors, self._vectors))
        has_vectors = len(self._direction) > 0
        relevance = np.column_stack(
            [
                bm25 / max(shortlist_bm25.max(initial=0), 1e-9),
                _compute_reciprocal_ranks(bm25, shortlist_bm25),
                similarity - shortlist_similarity.max(initial=0),
                _compute_reciprocal_ranks(similarity, shortlist_similarity) * has_vectors,
            ]
        )
        lexical, semantic = self._score_residual(candidates.term_scores, candidates.vectors)
        gains = np.maximum(candidates.coverage + self._uncovered - 1, 0)
        uncovered_weights = self._uncovered @ query.weights
        is_same_document = candidates.documents[:, None] == candidates.documents
        is_same_section = candidates.sections[:, None] == candidates.sections
        # The relevance of the other paragraphs of a document or section.
        support = (relevance[:, 1] + relevance[:, 3]) / (1 + has_vectors) * (1 - np.eye(len(bm25)))
        hits = query.mentions
        is_open = ~is_member(hits.start_indices, hits.start_indices[is_member(hits.targets, candidates.ids[chain])])
        open_mentions = (candidates.ids[:, None] == hits.targets) * (is_open * query.mention_features[:, 2])
        constants = [
            has_vectors,
            np.log1p(len(query.keys)) / 3,
            query.weights @ query.is_capitalized,
            uncovered_weights[1],
            open_mentions.max(initial=0),
            *(len(chain) > length for length in range(4)),
        ]
        nodes = [
            relevance,
            similarity,
            lexical,
            semantic,
            semantic - semantic.max(initial=0),
            gains @ query.weights,
            gains @ query.weights / (uncovered_weights + 0.05),
            gains[:, 0] @ (query.weights * query.is_capitalized),
            open_mentions.max(axis=1, initial=0),
            np.log1p((is_same_document * support).sum(axis=1)),
            (is_same_document * support).max(axis=1, initial=0),
            (is_same_section * support).max(axis=1, initial=0),
            candidates.features,
            np.broadcast_to(np.array(constants), (len(bm25), len(constants))),
        ]
        pairs = np.zeros((len(chain), len(bm25), PAIR_FEATURE_COUNT), np.float32)
        links = query.indexes.links.get_outgoing_links(candidates.ids)
        for position, index in enumerate(chain):
            hops = self._describe_hops(self.bridges[position])
            is_backlink = np.zeros(len(bm25))
            is_backlink[links[(links[:, 4] == candidates.ids[index]) & (links[:, 5] != Match.SHARED_NAME), 0]] = 1
            has_title_term = is_member(candidates.title_keys.ravel(), self.bridges[position].keys)
            title_scores = query.indexes.bm25.score_keys(candidates.title_keys[index]).score_terms(candidates.ids)
            source = [
                *relevance[index],
                candidates.features[index, -3],
                position == len(chain) - 1,
                position / 4,
                hops[chain, :3].max(),
                pairs[:position, index, :3].max(initial=0),
            ]
            pairs[position] = np.column_stack(
                [
                    hops,
                    (is_same_document * hops[:, 0]).max(axis=1),
                    is_backlink,
                    (has_title_term.reshape(candidates.title_keys.shape) * candidates.title_weights).sum(axis=1),
                    (title_scores > 0) @ candidates.title_weights[index],
                    is_same_document[index],
                    is_same_section[index],
                    np.vecdot(candidates.vectors, candidates.vectors[index]),
                    np.maximum(candidates.coverage[:, 1] - candidates.coverage[index, 1], 0) @ query.weights,
                    np.broadcast_to(np.array(source), (len(bm25), len(source))),
                ]
            )
        return np.column_stack(nodes).astype(np.float32), pairs

    def _describe_hops(self, bridges: Bridges) -> np.ndarray:
        """Return the strongest of `bridges` to each candidate: by match type, and weighted by its context."""
        ids = self.candidates.ids
        rows, indices = (bridges.targets[:, None] == ids).nonzero()
        matches, weights = bridges.matches[rows], bridges.weights[rows, None]
        is_name = matches == Match.SHARED_NAME
        types = np.column_stack([matches == Match.HYPERLINK, ~is_name, is_name])
        values = np.column_stack([types, 3 * bridges.contexts[rows], 3 * bridges.contexts[rows, 0] * ~is_name])
        hops = np.zeros((len(ids), values.shape[1]))
        np.maximum.at(hops, indices, values * weights)
        return np.column_stack([hops, np.log1p(np.bincount(indices, weights[:, 0] * is_name, len(ids))) / 2])
