"""IDF-weighted lexical overlap of a question with paragraphs and sentences."""

import re
from collections.abc import Sequence

import numpy as np

from graphstore.format.multihop import Paragraph
from graphstore.text.english import FUNCTION_WORDS
from graphstore.text.naming import stem_word

_WORD = re.compile(r"\b\w+")
_PREFIX_LENGTH = 6
"""Stems match by this many letters, so that "America" matches "American"."""


def _get_stem_prefix(word: str) -> str:
    return stem_word(word)[:_PREFIX_LENGTH]


def extract_stems(text: str) -> set[str]:
    """Return the stems of the content words of `text`."""
    return set(map(_get_stem_prefix, set(_WORD.findall(text.lower())) - FUNCTION_WORDS))


def _contains_stem(text: str, stem: str) -> bool:
    """Return whether the lowercase `text` has a word with `stem`. Substring search is faster than tokenization."""
    offset = -1
    while (offset := text.find(stem, offset + 1)) >= 0:
        if (word := _WORD.match(text, offset)) and word[0] not in FUNCTION_WORDS and _get_stem_prefix(word[0]) == stem:
            return True
    return False


class LexicalOverlap:
    """Matches the stems of `question` in `paragraphs`.

    `term_matrix` [paragraphs, stems] marks the occurrences. `weights` [stems] is the IDF, normalized to sum to 1.
    """

    def __init__(self, question: str, paragraphs: Sequence[Paragraph]) -> None:
        self._question_stems = sorted(extract_stems(question))
        self.term_matrix = self._match_stems([f"{paragraph.title} {paragraph.text}" for paragraph in paragraphs])
        document_frequencies = self.term_matrix.sum(0)
        weights = np.log((len(paragraphs) + 1) / document_frequencies.clip(min=1)) * (document_frequencies > 0)
        self.weights = weights / max(weights.sum(), 1e-6)

    def _match_stems(self, texts: Sequence[str]) -> np.ndarray:
        stems = self._question_stems
        rows = [[stem in text and _contains_stem(text, stem) for stem in stems] for text in map(str.lower, texts)]
        return np.array(rows, bool).reshape(len(texts), len(stems))

    @property
    def paragraph_scores(self) -> np.ndarray:
        """[paragraphs]: the total weight of the question stems in each paragraph."""
        return self.term_matrix @ self.weights

    def score_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return the total weight of the question stems in each of `texts`."""
        return self._match_stems(texts) @ self.weights
