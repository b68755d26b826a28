"""Partial and fuzzy matching of names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from rapidfuzz import fuzz, process, utils

from graphstore.arrays import concatenate_ranges
from graphstore.kb.lookup import NameIndex
from graphstore.text.words import TokenizedTexts
from pipelines.kb.names.tables import MAX_DOCUMENT_FREQUENCY, compute_word_keys

_MIN_SUGGESTION_SIMILARITY = 65
_MIN_MISSPELLING_SIMILARITY = 85
_MAX_EXHAUSTIVE_ENTRIES = 2000
"""An index up to this size is searched exhaustively."""
_MAX_QUERY_LENGTH, _MAX_QUERY_WORDS = 300, 8
_WORD_HASH_MASK = np.uint64(2**32 - 1)


class SimilarNames:
    def __init__(self, names: NameIndex, word_table: pa.RecordBatch) -> None:
        self._names = names
        self._keys, self._postings = (column.to_numpy() for column in word_table.columns)

    def find_containing(self, words: TokenizedTexts, indices: Sequence[int]) -> dict[int, int]:
        """Map the row of each name that contains all `words` at `indices` to its number of other words.

        Middle names are not counted. The result is empty if every word's posting list is truncated.
        """
        keys = compute_word_keys(words, np.array(indices))
        lows, highs = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        rarest = int((highs - lows).argmin())
        if not 0 < highs[rarest] - lows[rarest] < MAX_DOCUMENT_FREQUENCY:
            return {}
        rows = np.unique(self._postings[lows[rarest] : highs[rarest]])
        name_words = TokenizedTexts(self._names.get_spellings(rows))
        contains_all = np.ones(len(rows), bool)
        for key in words.keys[indices]:
            contains_all &= np.bincount(name_words.text_of[name_words.keys == key], minlength=len(rows)) > 0
        word_counts = np.bincount(name_words.text_of, minlength=len(rows))
        first, last = words.keys[indices[0]], words.keys[indices[-1]]
        has_same_ends = (name_words.keys[word_counts.cumsum() - word_counts] == first) & (
            name_words.keys[word_counts.cumsum() - 1] == last
        )
        extra_counts = np.where(has_same_ends & (len(indices) > 1), 0, word_counts - len(indices))
        return dict(zip(rows[contains_all].tolist(), extra_counts[contains_all].tolist(), strict=True))

    def _find_candidate_rows(self, name: str) -> np.ndarray:
        if len(self._keys) <= _MAX_EXHAUSTIVE_ENTRIES:
            return np.unique(self._postings)
        words = TokenizedTexts([name])
        longest = np.argsort(-words.lengths, kind="stable")[:_MAX_QUERY_WORDS]
        keys = np.concatenate([compute_word_keys(words, longest, use_suffix) for use_suffix in (False, True)])
        indices = self._keys.searchsorted(keys)
        lows = np.maximum(self._keys.searchsorted(keys & ~_WORD_HASH_MASK), indices - MAX_DOCUMENT_FREQUENCY)
        highs = np.minimum(self._keys.searchsorted(keys | _WORD_HASH_MASK, "right"), indices + MAX_DOCUMENT_FREQUENCY)
        return np.unique(self._postings[concatenate_ranges(lows, highs - lows)])

    def is_misspelling(self, text: str) -> bool:
        """Whether `text` is within about one edit in seven characters of a whole name."""
        spellings = self._names.get_spellings(self._find_candidate_rows(text[:_MAX_QUERY_LENGTH]))
        match = process.extractOne(
            text,
            spellings,
            scorer=fuzz.ratio,
            processor=utils.default_process,
            score_cutoff=_MIN_MISSPELLING_SIMILARITY,
        )
        return match is not None

    def find_nearest(self, name: str, count: int = 3) -> list[str]:
        """Return up to `count` names of distinct entities that resemble `name`, most similar first."""
        name = name[:_MAX_QUERY_LENGTH]
        rows = self._find_candidate_rows(name)
        spellings = self._names.get_spellings(rows)
        choices, queries = list(map(utils.default_process, spellings)), [utils.default_process(name)]
        scores = np.mean(
            [process.cdist(queries, choices, scorer=scorer)[0] for scorer in (fuzz.ratio, fuzz.token_set_ratio)], 0
        )
        name_by_entity: dict[int, str] = {}
        for index in np.argsort(-scores, kind="stable").tolist():
            if scores[index] < _MIN_SUGGESTION_SIMILARITY or len(name_by_entity) == count:
                break
            name_by_entity.setdefault(self._names.get_candidates(rows[index])[0][1], spellings[index])
        return list(name_by_entity.values())
