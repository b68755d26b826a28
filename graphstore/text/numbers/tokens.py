"""Tokenization for the number grammar."""

import itertools
import re

from graphstore.text.numbers.numerals import FRACTION_SIGNS, NUMERAL

DASHES = frozenset("-\u2012\u2013\u2212")
RANGE_CONNECTORS = DASHES | {"to", "and", "or", "through", "until", "/"}
APOSTROPHES = frozenset("'\u2019")
SUPERSCRIPTS = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079"
ACCENTS = "\u0300-\u036f"

_LETTERS = rf"[^\W\d{FRACTION_SIGNS}{SUPERSCRIPTS}]++"
_URL = r"(?:https?://|www\.)\S++"
# A tab and a blank line are tokens, so that no number spans two cells or paragraphs.
_TOKEN = re.compile(
    rf"({_URL}|{_LETTERS}(?:[{ACCENTS}\u00ad]++(?:{_LETTERS})?+)*+|{NUMERAL}|\u207b?[{SUPERSCRIPTS}]++|\S|\t|\n\r?\n)"
)
_HOMOGLYPHS = re.compile("[\u200b\u2060\ufeff\u2010\u2011\ufe63\uff0d\uff05\u2044\uff08\uff09]")
_ASCII_EQUIVALENTS = dict(zip(_HOMOGLYPHS.pattern[1:-1], "   ----%/()", strict=True))
_PADDING = [""] * 12


class Tokens:
    """Parallel token lists, padded with empty tokens so that lookahead and negative indices stay in bounds."""

    def __init__(self, text: str) -> None:
        parts = _TOKEN.split(_HOMOGLYPHS.sub(lambda match: _ASCII_EQUIVALENTS[match[0]], text))
        self.count = len(parts) // 2
        self.original_words: list[str] = parts[1::2] + _PADDING
        self.words: list[str] = list(map(str.lower, self.original_words))
        self.gaps: list[str] = parts[:-1:2] + [" "] * len(_PADDING)
        """The white space before each token."""
        self._offsets = list(itertools.accumulate(map(len, parts)))

    def get_character_span(self, start: int, stop: int) -> tuple[int, int]:
        """Return the character offsets of tokens `start:stop`."""
        return self._offsets[2 * start], self._offsets[2 * stop - 1]

    def match_pattern(self, pattern: re.Pattern[str], start: int) -> tuple[re.Match[str], int] | None:
        """Match `pattern` against the text of a few tokens from `start`. Return the match and its stop index.

        Each gap reads as one space and each apostrophe as `'`. A match that ends inside a token is discarded.
        """
        stop = min(start + len(_PADDING), self.count)
        parts = [
            " " * (index > start and bool(self.gaps[index])) + self.original_words[index]
            for index in range(start, stop)
        ]
        match = pattern.match("".join(parts).replace("\u2019", "'"))
        end_offsets = list(itertools.accumulate(map(len, parts)))
        return (match, start + end_offsets.index(match.end()) + 1) if match and match.end() in end_offsets else None

    def is_attached(self, index: int) -> bool:
        """Whether no whitespace separates the token at `index` from the previous token."""
        return index > 0 and not self.gaps[index]

    def is_infix(self, index: int) -> bool:
        """Whether the token at `index` has no whitespace on either side."""
        return self.is_attached(index) and self.is_attached(index + 1)

    def is_hyphen(self, index: int) -> bool:
        return self.words[index] == "-" and self.is_infix(index)

    def skip_hyphen(self, index: int) -> int:
        """Return `index + 1` if the token at `index` is a hyphen, with or without spaces, else `index`."""
        return index + 1 if self.words[index] == "-" else index

    def is_integer(self, index: int, max_digits: int) -> bool:
        return self.words[index].isdecimal() and len(self.words[index]) <= max_digits

    def continues_word(self, index: int) -> bool:
        """Whether the token at `index` is a Latin word attached to the previous token, like the `D` of `3D`."""
        return self.is_attached(index) and is_latin_word(self.words[index])


def is_latin_word(word: str) -> bool:
    """Whether `word` starts with a Latin letter or `_`. In unspaced scripts, adjacent digits do not form a name."""
    return word[:1] == "_" or (word[:1].isalpha() and word[0] < "\u0250")
