"""Retrieve a question's paragraphs: select the best candidate, add its neighbours, and score them all again."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from graphstore.corpus.index import Corpus, CorpusLinks
from graphstore.corpus.vectors import VectorIndex
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Match
from graphstore.format.parts import list_parts, memory_map_table
from graphstore.io.storage import FileEntry, StoragePath
from pipelines.build.in_memory import verify_mapped_tables
from pipelines.multihop.corpus.bm25 import Bm25
from pipelines.multihop.options import Options
from pipelines.multihop.retrieval.embedder import resolve_embedder
from pipelines.multihop.retrieval.query import Indexes, Query
from pipelines.multihop.retrieval.ranker import compute_logits, load_weights
from pipelines.multihop.retrieval.search import SHORTLIST_SIZE, Search, is_member

MAX_CHAIN_LENGTH = 4
"""The number of paragraphs that are selected one at a time. The others are ranked as successors of those."""
_MIN_CHAIN_LENGTH, _MIN_CANDIDATE_COUNT, _MIN_EXTENSION_LOGIT = 2, 20, -2.5
"""A chain with this length and this many candidates is extended only by one with these log odds."""
_MIN_VIA_WEIGHT = 0.6
"""A shared name with a lower weight is too frequent to explain a seed."""


class Via(NamedTuple):
    """The mention that leads to a hit: the characters `start:end` of the earlier hit at the index `source`."""

    source: int
    start: int
    end: int
    match: Match


class Hit(NamedTuple):
    paragraph_id: int
    score: float
    """The ranker's probability that the paragraph is evidence, capped at that of the previous hit."""
    via: Via | None


def _find_via(search: Search, index: int, rank: int) -> Via | None:
    """Return the strongest hop to the candidate at `index` from the first `rank` paragraphs of the chain."""
    paragraph_id, is_seed = search.candidates.ids[index], search.candidates.depths[index] == 0
    hops = [
        (bridges.matches[row] == Match.SHARED_NAME, -bridges.weights[row], source, row)
        for source, bridges in enumerate(search.bridges[:rank])
        for row in np.flatnonzero(bridges.targets == paragraph_id)
        if not (is_seed and bridges.matches[row] == Match.SHARED_NAME and bridges.weights[row] < _MIN_VIA_WEIGHT)
    ]
    if not hops:
        return None
    *_, source, row = min(hops)
    bridges = search.bridges[source]
    return Via(source, bridges.starts.item(row), bridges.ends.item(row), Match(bridges.matches.item(row)))


class Retriever:
    """Searches the corpus in `files` below `root`, with embeddings if it has them. Threads may share it."""

    def __init__(self, root: StoragePath, files: Mapping[str, FileEntry], options: Options) -> None:
        self.corpus, self.links, self.options = Corpus(root, files), CorpusLinks(root, files), options
        bm25, vectors, embedder = Bm25(memory_map_table(root, files, multihop.TERMS), len(self.corpus)), None, None
        if list_parts(files, multihop.EMBEDDINGS):
            vectors, embedder = (
                VectorIndex(memory_map_table(root, files, multihop.EMBEDDINGS)),
                resolve_embedder(options),
            )
        self.indexes = Indexes(self.corpus, self.links, bm25, vectors, embedder)

    @classmethod
    def from_dataset(cls, dataset: Dataset, options: Options | None = None) -> Self | None:
        """Verify and map the corpus of `dataset`, or return None if it has none.

        `options` default to those of `dataset`. The embedding model is always the one that embedded the corpus.
        """
        if not list_parts(dataset.files, multihop.PARAGRAPHS):
            return None
        verify_mapped_tables(dataset)
        stored_options = Options.create({}, dataset.manifest["options"]).pin_models(dataset.manifest)
        retriever = cls(dataset.root, dataset.files, stored_options)
        retriever.options = options or stored_options
        return retriever

    def retrieve(self, question: str, count: int) -> list[Hit]:
        """Return up to `count` paragraphs for `question`, best first."""
        search = Search(Query(question, self.indexes), self.options.hops, max(SHORTLIST_SIZE, count))
        weights, logits = load_weights(self.indexes.vectors is not None), []
        while True:
            scores = compute_logits(weights, *search.compute_features()).round(9)  # Ties must not depend on the BLAS.
            order = np.argsort(-scores, kind="stable")
            order = order[~is_member(order, search.chain)]
            if not len(order) or len(search.chain) == min(MAX_CHAIN_LENGTH, count - 1):
                break
            is_sufficient = len(search.chain) >= _MIN_CHAIN_LENGTH and len(order) >= _MIN_CANDIDATE_COUNT
            if is_sufficient and scores[order[0]] < _MIN_EXTENSION_LOGIT:
                break
            logits.append(scores[order[0]])
            search.select(order.item(0))
        indices = [*search.chain, *order.tolist()][:count]
        probabilities = np.exp(-np.logaddexp(0, -np.minimum.accumulate([*logits, *scores[order]]))).tolist()
        ids = search.candidates.ids
        hits = [
            Hit(ids.item(index), probabilities[rank], _find_via(search, index, rank if self.options.hops else 0))
            for rank, index in enumerate(indices)
        ]
        unranked = search.shortlist[~is_member(search.shortlist, ids)][: count - len(hits)]
        return hits + [Hit(paragraph_id, 0.0, None) for paragraph_id in unranked.tolist()]
