"""A question, and its matches with a corpus that do not depend on the chain."""

from dataclasses import dataclass

import numpy as np

from graphstore.corpus.index import Corpus, CorpusLinks
from graphstore.corpus.vectors import VectorIndex
from graphstore.format.multihop import Paragraph
from graphstore.text.words import TokenizedTexts, combine_keys
from pipelines.multihop.corpus.bm25 import Bm25
from pipelines.multihop.linking.mentions import SourceTexts, find_mentions, is_stop_word
from pipelines.multihop.retrieval.embedder import Embedder

MAX_TERMS = 48
"""A longer question is matched by its rarest terms."""
_MIN_PREFIX_LENGTH, _PREFIX_LENGTH, _MAX_SUFFIX_LENGTH, _PREFIX_MATCH = 3, 5, 3, 0.8
_MIN_COSINE, _FULL_COSINE = 0.25, 0.75


@dataclass(frozen=True)
class Indexes:
    corpus: Corpus
    links: CorpusLinks
    bm25: Bm25
    vectors: VectorIndex | None
    embedder: Embedder | None
    """None, like `vectors`, in a lexical-only corpus."""


def compute_bigram_keys(keys: np.ndarray) -> np.ndarray:
    return combine_keys(keys[:-1], keys[1:])


def _compute_prefix_keys(words: TokenizedTexts, indices: np.ndarray, length: np.ndarray | int) -> np.ndarray:
    return words.compute_affix_keys(indices, np.minimum(words.lengths[indices], length), last=False)


class Query:
    """The distinct terms of `question`. `keys`, `weights` and `is_capitalized` have shape [term_count]."""

    def __init__(self, question: str, indexes: Indexes) -> None:
        self.indexes, source = indexes, SourceTexts([Paragraph.from_question(question)])
        self._words = words = source.words
        terms = np.flatnonzero(~is_stop_word(words.keys))
        self.bigram_keys = np.unique(compute_bigram_keys(words.keys[terms]))
        terms = terms[np.unique(words.keys[terms], return_index=True)[1]]
        idf = indexes.bm25.compute_idf(words.keys[terms]).astype(np.float64)
        rarest = np.argsort(-idf, kind="stable")[:MAX_TERMS]
        self._terms, self.idf = terms[rarest], idf[rarest]
        self.keys, self.weights = words.keys[self._terms], self.idf / max(self.idf.sum(), 1e-9)
        self.is_capitalized = np.strings.isupper(words.characters[words.starts[self._terms]]) & (self._terms > 0)
        self._prefixes = _compute_prefix_keys(words, self._terms, _MIN_PREFIX_LENGTH)
        self.bm25 = indexes.bm25.score_keys(self.keys)
        self.vector = indexes.embedder.embed_question(question) if indexes.embedder else None

        self.mentions = hits = find_mentions(source, indexes.corpus.index)
        is_inside = (self._terms >= hits.start_indices[:, None]) & (self._terms <= hits.end_indices[:, None])
        target_counts = np.bincount(hits.start_indices)[hits.start_indices]
        is_name = np.strings.isupper(words.characters[words.starts[hits.start_indices]]) & (hits.start_indices > 0)
        self.mention_features = np.column_stack(
            [1 / target_counts, is_inside @ self.weights, np.minimum(is_inside @ self.idf / 15, 1), is_name]
        )

    def match_words(self, words: TokenizedTexts, indices: np.ndarray) -> np.ndarray:
        """Return how well each word at `indices` matches each term, with shape [len(indices), 2, term_count].

        The first value compares spellings: 1 if equal, and less for a common prefix. The second also credits words
        whose input embeddings are similar.
        """
        _, first, inverse = np.unique(words.keys[indices], return_index=True, return_inverse=True)
        distinct = indices[first]
        spelling = (words.keys[distinct, None] == self.keys).astype(np.float32)
        rows, columns = (_compute_prefix_keys(words, distinct, _MIN_PREFIX_LENGTH)[:, None] == self._prefixes).nonzero()
        # Words match by a long prefix, or if one is the other plus a short suffix.
        lengths = words.lengths[distinct[rows]], self._words.lengths[self._terms[columns]]
        length = np.minimum(np.minimum(*lengths), _PREFIX_LENGTH)
        prefixes = _compute_prefix_keys(words, distinct[rows], length)
        is_match = prefixes == _compute_prefix_keys(self._words, self._terms[columns], length)
        is_match &= (length == _PREFIX_LENGTH) | (np.maximum(*lengths) <= length + _MAX_SUFFIX_LENGTH)
        spelling[rows, columns] = np.maximum(spelling[rows, columns], is_match * _PREFIX_MATCH)
        meaning = spelling
        if self.indexes.embedder:
            cosines = self.indexes.embedder.compare_words(words.keys[distinct], self.keys)
            meaning = np.maximum(spelling, np.minimum((cosines - _MIN_COSINE) / (_FULL_COSINE - _MIN_COSINE), 1))
        return np.stack([spelling, meaning], axis=1)[inverse]
