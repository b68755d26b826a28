"""Tokenization, normalization and stemming of questions and KB names."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Container

MAX_NAME_WORDS = 12

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Chinese and Japanese are written without spaces, so each of their characters is a word.
_SPACELESS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_SPACELESS}]+|[^\s_]")
_NAMESPACE_END = re.compile(r"__|[./#:]")
_PLURAL = re.compile(r"(?<=..[^su])s$")
_SUFFIX = re.compile(r"(?<=...)(?:ing|ion|ie[dr]?|e[dnr]?|or|y)$")
_SPACES = re.compile("[ \u00a0\u1680\u2000-\u200a\u202f\u205f]+")
# Soft hyphens, zero-width spaces and direction marks. The joiners U+200C and U+200D are part of a spelling.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_DOUBLED_LETTER = re.compile(r"(?<=..)([a-z])\1$")


def normalize_name(name: str) -> str:
    """Return the one spelling of all names that display like `name`: NFC, single spaces, no invisible characters."""
    if name.isascii() and "  " not in name:
        return name
    return _SPACES.sub(" ", unicodedata.normalize("NFC", _INVISIBLE.sub("", name))).strip() or name


def split_words(text: str) -> list[str]:
    """Split `text` into lowercase words and punctuation marks, also at underscores and camel-case boundaries."""
    text = unicodedata.normalize("NFC", text)
    return _WORD.findall(text.lower() if text.islower() else _CAMEL_CASE.sub(" ", text).lower())


def split_name_words(name: str) -> list[str]:
    """Return the last `MAX_NAME_WORDS` words of `name`, without punctuation. A relation's meaning is at the end."""
    return [word for word in split_words(name) if word.isalnum()][-MAX_NAME_WORDS:]


def split_local_name(name: str) -> list[str]:
    """Return the words of `name` without its namespace: `place of birth` for `people.person.place_of_birth`."""
    return split_name_words(_NAMESPACE_END.split(name)[-1]) or split_name_words(name)


@functools.lru_cache(1 << 16)
def stem_word(word: str) -> str:
    """Return the stem that the regular forms of an English `word` share, such as `directors` and `directed`."""
    return _DOUBLED_LETTER.sub(r"\1", _SUFFIX.sub("", _PLURAL.sub("", word)))


def make_name_unique(name: str, used_names: Container[str]) -> str:
    """Return `name`, with the lowest number from 2 that keeps it out of `used_names` if it is among them."""
    names = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    return next(name for name in names if name not in used_names)
