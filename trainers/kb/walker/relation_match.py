"""Lexical matching of relation names in a question, for relations that are rare or absent in training."""

from collections.abc import Sequence

import numpy as np

from graphstore.text.naming import split_local_name, split_name_words, stem_word
from trainers.kb.words import pad_sequences

NO_PHRASE = 0


class RelationPhraseMatcher:
    """Assigns ids from 1 to the local names of the relation `labels`. Different namespaces may share a name."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._ids: dict[tuple[str, ...], int] = {}
        phrases = [tuple(split_local_name(label)) for label in labels]
        self.relation_ids = [self._ids.setdefault(phrase, len(self._ids) + 1) for phrase in phrases]
        self._max_lengths: dict[str, int] = {}  # By first word.
        for phrase in filter(None, phrases):
            self._max_lengths[phrase[0]] = max(self._max_lengths.get(phrase[0], 0), len(phrase))

    def match_words(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """Return the phrase id and the role of each of `words`: 0 outside a phrase, 1 at its start, 2 inside it.

        The longest match takes precedence, so `track list` does not match `track`.
        """
        phrases, roles, start = [NO_PHRASE] * len(words), [0] * len(words), 0
        while start < len(words):
            length = min(self._max_lengths.get(words[start], 0), len(words) - start)
            while length and tuple(words[start : start + length]) not in self._ids:
                length -= 1
            if length:
                phrases[start : start + length] = [self._ids[tuple(words[start : start + length])]] * length
                roles[start : start + length] = [1] + [2] * (length - 1)
            start += length or 1
        return phrases, roles


class RelationWordMatcher:
    """Assigns ids from 1 to the word stems of the relation `labels`, independently of the model's vocabulary."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._ids: dict[str, int] = {}
        stems = (dict.fromkeys(map(stem_word, split_name_words(label))) for label in labels)
        self.relation_ids = pad_sequences(
            [[self._ids.setdefault(stem, len(self._ids) + 1) for stem in name] for name in stems]
        )

    def match_words(self, texts: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the stem ids [texts, words] of the tokenized `texts`, with 0 for a word in no relation name."""
        return pad_sequences([[self._ids.get(stem_word(word), 0) for word in words] for words in texts])
