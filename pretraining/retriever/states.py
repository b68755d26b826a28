"""The training data of the ranker: the states that searches pass through, and the evidence that each still lacks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.retrieval_pools import Example
from pipelines.multihop.retrieval.query import Query
from pipelines.multihop.retrieval.ranker import Weights, compute_logits
from pipelines.multihop.retrieval.retriever import MAX_CHAIN_LENGTH, Retriever
from pipelines.multihop.retrieval.search import Search

CANDIDATE_COUNT = 32
_HARD_CANDIDATE_COUNT = 24
_TEACHER_FORCING_RATE = 0.7
_LOWER_CASE_RATE = 0.15


class State(NamedTuple):
    """`CANDIDATE_COUNT` candidates of one step: the evidence, those with the highest scores, and a sample."""

    nodes: np.ndarray
    pairs: np.ndarray
    labels: np.ndarray


def _score_without_weights(nodes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Add the BM25 score, the embedding score and the strongest hops."""
    return nodes[:, 0] + nodes[:, 2] + pairs[:, :, 1:3].max(axis=0, initial=0).sum(axis=1) / 2


def collect_states(
    retriever: Retriever, example: Example, weights: Weights | None, rng: np.random.Generator
) -> Iterator[State]:
    """Yield the states of a search for `example` that follows `weights`, or else mostly the evidence."""
    question = example.question.lower() if rng.random() < _LOWER_CASE_RATE else example.question
    search, missing = Search(Query(question, retriever.indexes), retriever.options.hops), example.evidence
    for _ in range(MAX_CHAIN_LENGTH + 1):
        nodes, pairs = search.compute_features()
        labels = np.isin(search.candidates.ids, list(set().union(*missing)))
        scores = compute_logits(weights, nodes, pairs) if weights else _score_without_weights(nodes, pairs)
        order = np.argsort(-scores, kind="stable")
        if not len(order := order[~np.isin(order, search.chain)]):
            return
        with_labels = order[np.argsort(~labels[order], kind="stable")]
        sample = np.append(with_labels[:_HARD_CANDIDATE_COUNT], rng.permutation(with_labels[_HARD_CANDIDATE_COUNT:]))
        if len(rows := sample[:CANDIDATE_COUNT]) == CANDIDATE_COUNT:
            yield State(nodes[rows], pairs[:, rows], labels[rows])
        if not missing or len(search.chain) == MAX_CHAIN_LENGTH:
            return
        index = with_labels.item(0) if not weights and rng.random() < _TEACHER_FORCING_RATE else order.item(0)
        missing = [ids for ids in missing if search.candidates.ids[index] not in ids]
        search.select(index)
