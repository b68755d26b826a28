"""Word overlap between a question and a text. The models always select an answer, so relevance is tested separately."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from graphstore.text.english import STOP_WORDS, create_word_set
from graphstore.text.naming import stem_word

_WORD = re.compile(r"[^\W_]{2,}")
_IGNORED_WORDS = STOP_WORDS | create_word_set("less least fewer fewest first second last total names")
_PREFIX_LENGTH = 4
"""Stems match by this many letters, so that "Brazil" matches "Brazilian"."""


def extract_content_words(text: str) -> list[str]:
    """Return the distinct casefolded words of `text`, without stop words and generic question words."""
    return [word for word in dict.fromkeys(_WORD.findall(text.casefold())) if word not in _IGNORED_WORDS]


@functools.lru_cache(1 << 16)
def _get_stem_prefix(word: str) -> str:
    """Accents are removed, because questions often omit them."""
    return stem_word("".join(unicodedata.normalize("NFD", letter)[0] for letter in word))[:_PREFIX_LENGTH]


def extract_content_stems(text: str) -> set[str]:
    return set(map(_get_stem_prefix, extract_content_words(text)))


def extract_names(question: str) -> list[str]:
    """Return the capitalized content words of `question`. Abbreviations are excluded, as a text may spell them out."""
    words = extract_content_words(question)
    capitalized = {word.casefold() for word in _WORD.findall(question)[1:] if word.istitle()}
    return [] if question.istitle() else [word for word in words if word in capitalized]


def find_missing_words(question: str, text: str) -> list[str]:
    """Return the words of `question` that `text` lacks, or an empty list if `text` is relevant.

    A relevant text contains one of the content words, and one of the names, if any.
    """
    text_stems = set(map(_get_stem_prefix, set(_WORD.findall(text.casefold()))))
    for words in (extract_content_words(question), extract_names(question)):
        missing = [word for word in words if _get_stem_prefix(word) not in text_stems]
        if words and len(missing) == len(words):
            return missing
    return []


def format_list(items: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `items` with commas, and append the number of omitted ones."""
    values = list(items)
    omitted_count = len(values) - max_count
    return ", ".join(values[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def format_quoted(words: Iterable[str]) -> str:
    return format_list(map(repr, words))
