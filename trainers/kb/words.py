"""Question tokenization and the word vocabulary."""

from collections.abc import Iterable, Sequence

import numpy as np

from graphstore.text.naming import split_words, stem_word

PAD, UNKNOWN, TOPIC, OTHER_TOPIC = range(4)
SPECIAL_WORDS = ("<pad>", "<unknown>", "<topic>", "<other topic>")
MAX_QUESTION_WORDS = 256


def question_words(question: str, mentions: Sequence[tuple[int, int]], topic: int | None = None) -> list[str]:
    """Tokenize `question`, with one placeholder per mention, so that a model cannot learn from a topic's name.

    Args:
        question: The question text.
        mentions: The character span of each topic.
        topic: The index of the only mention that becomes `<topic>`; the others become `<other topic>`. With None, all
            become `<topic>`.
    """
    words, position = [], 0
    for start, end, topic_index in sorted((*span, topic_index) for topic_index, span in enumerate(mentions)):
        if end > start >= position:
            words += split_words(question[position:start])
            words.append(SPECIAL_WORDS[TOPIC if topic in (None, topic_index) else OTHER_TOPIC])
            position = end
    return (words + split_words(question[position:]))[:MAX_QUESTION_WORDS] or [SPECIAL_WORDS[UNKNOWN]]


def pad_sequences(sequences: Sequence[Sequence[int]]) -> np.ndarray:
    """Return `sequences` as a matrix [len(sequences), max(longest length, 1)], padded with 0."""
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    matrix = np.zeros((len(sequences), max(int(lengths.max(initial=0)), 1)), np.int64)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = [item for sequence in sequences for item in sequence]
    return matrix


class Vocabulary:
    """Maps each of `words` to its index."""

    def __init__(self, words: Sequence[str]) -> None:
        self._ids = {word: word_id for word_id, word in enumerate(words)}
        self._ids_by_stem = {stem_word(word): word_id for word, word_id in reversed(self._ids.items())}

    def __len__(self) -> int:
        return len(self._ids)

    def _get_id(self, word: str) -> int:
        """An out-of-vocabulary word falls back to a word with the same stem, and then to `UNKNOWN`."""
        return self._ids.get(word) or self._ids_by_stem.get(stem_word(word), UNKNOWN)

    def has_word(self, word: str) -> bool:
        """Return whether `word`, or a word with the same stem, is in the vocabulary."""
        return self._get_id(word) != UNKNOWN

    def encode(self, texts: Iterable[Sequence[str]]) -> np.ndarray:
        """Return the word ids [texts, words] of the tokenized `texts`, padded with `PAD`."""
        return pad_sequences([list(map(self._get_id, words)) for words in texts])
