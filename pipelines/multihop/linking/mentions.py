"""Decide which occurrences of a title are mentions, in a question's inline paragraphs or in a corpus."""

from collections.abc import Sequence

import numpy as np

from graphstore.corpus.titles import TitleIndex, TitleMatches
from graphstore.format.multihop import Match, Paragraph
from graphstore.text.english import INDEX_STOP_WORDS
from graphstore.text.words import TokenizedTexts

_STOP_WORD_KEYS = TokenizedTexts(sorted(INDEX_STOP_WORDS)).keys
_SLOT_SHIFT = np.uint64(48)
_STOP_WORD_TABLE = np.zeros(1 << 16, np.uint64)
"""A perfect hash table, indexed by the highest 16 bits of a key."""
_STOP_WORD_TABLE[_STOP_WORD_KEYS >> _SLOT_SHIFT] = _STOP_WORD_KEYS
_QUOTES = list("\"'\u2018\u201c\u00ab")


def is_stop_word(keys: np.ndarray) -> np.ndarray:
    return _STOP_WORD_TABLE.take((keys >> _SLOT_SHIFT).view(np.int64)) == keys


class SourceTexts:
    """The tokenized words of `paragraphs`, each with a sentence index that is unique across all paragraphs."""

    def __init__(self, paragraphs: Sequence[Paragraph]) -> None:
        self.words = words = TokenizedTexts([paragraph.text for paragraph in paragraphs])
        # The end of a paragraph counts as a sentence with no words.
        counts = [len(paragraph.sentence_offsets) for paragraph in paragraphs]
        self._offsets = np.array([offset for paragraph in paragraphs for offset in paragraph.sentence_offsets], int)
        self._first_sentences = np.cumsum([0, *counts])
        self.sentence_of = words.get_part_indices(self._offsets + np.repeat(words.text_starts[:-1], counts))
        # Case is uninformative in a lowercase text, or in a question whose only capital is its first letter.
        self._is_cased = np.array([not (text if title else text[1:]).islower() for title, text, _ in paragraphs], bool)

    def is_lower_case(self, word_indices: np.ndarray) -> np.ndarray:
        initials = self.words.characters[self.words.starts[word_indices]]
        return np.strings.islower(initials) & self._is_cased[self.words.text_of[word_indices]]

    def is_written_as_name(self, hits: TitleMatches) -> np.ndarray:
        """Whether each of `hits` is capitalized, and either quoted or in a position that requires no capital."""
        characters, is_upper = self.words.characters, np.strings.isupper
        starts, ends, previous = (
            self.words.starts[hits.start_indices],
            self.words.ends[hits.end_indices],
            hits.start_indices - 1,
        )

        def is_sentence_start(word_indices: np.ndarray) -> np.ndarray:
            return (word_indices <= 0) | (
                self.sentence_of[word_indices] != self.sentence_of[np.maximum(word_indices - 1, 0)]
            )

        is_quoted = np.isin(characters[starts - 1], _QUOTES)
        starts_longer_name = np.isin(characters[ends], [" ", "-"]) & is_upper(characters[ends + 1])
        follows_capitalized_word = (self.words.ends[previous] == starts - 1) & is_upper(
            characters[self.words.starts[previous]]
        )
        is_capital_expected = is_sentence_start(hits.start_indices) | (
            follows_capitalized_word & ~is_sentence_start(previous)
        )
        return (
            is_upper(characters[starts])
            & ~starts_longer_name
            & np.where(is_quoted, characters[ends] != " ", ~is_capital_expected)
        )

    def build_links(self, hits: TitleMatches) -> np.ndarray:
        """Return one row for each of `hits`, with the columns of `Link`."""
        words = self.words
        sources, sentences = words.text_of[hits.start_indices], self.sentence_of[hits.start_indices]
        starts, ends = words.starts[hits.start_indices], words.ends[hits.end_indices]
        open_parentheses = np.flatnonzero(words.characters.view(np.uint32) == ord("("))
        ends = ends + (
            (words.characters[ends] == ")")
            & (open_parentheses.searchsorted(starts) < open_parentheses.searchsorted(ends))
        )
        text_offsets = words.text_starts[sources]
        spans = (starts - text_offsets, np.minimum(ends - text_offsets, self._offsets[sentences + 1]))
        return np.column_stack([sources, sentences - self._first_sentences[sources], *spans, *hits[2:]])


def find_mentions(sources: SourceTexts, index: TitleIndex, scopes: np.ndarray | None = None) -> TitleMatches:
    """Return the titles of `index` that `sources` mention, in text order, except those inside a longer mention.

    With `scopes`, of shape [word_count], a word matches only the titles of its scope.
    """
    words = sources.words
    hits = index.scan(words, sources.sentence_of, scopes)
    is_single_word = hits.start_indices == hits.end_indices
    content_word_counts = np.append(0, np.cumsum(~is_stop_word(words.keys)))
    is_common = (content_word_counts[hits.end_indices + 1] == content_word_counts[hits.start_indices]) | (
        is_single_word & (words.lengths[hits.start_indices] == 1)
    )
    # "heavy" may refer to the title "Heavy", but rarely to "Heavy (film)".
    keep_mask = ~(is_single_word & (hits.matches != Match.TITLE) & sources.is_lower_case(hits.start_indices))
    keep_mask[is_common] = sources.is_written_as_name(hits.filter_by_mask(is_common))
    hits = hits.filter_by_mask(keep_mask)
    hits = hits.filter_by_mask(np.lexsort((-hits.end_indices, hits.start_indices)))
    # The first hit to reach a word is the longest one that ends there.
    max_end_indices = np.maximum.accumulate(hits.end_indices)
    return hits.filter_by_mask(
        (hits.end_indices == max_end_indices)
        & (hits.start_indices == hits.start_indices[max_end_indices.searchsorted(max_end_indices)])
    )


def sort_links(links: np.ndarray) -> np.ndarray:
    return links[np.lexsort(links.T[::-1])]
