"""Punctuation-based sentence segmentation."""

import re

from graphstore.text import english
from graphstore.text.numbers import lexicon

_ABBREVIATIONS = {*lexicon.MONTHS} - lexicon.FULL_MONTHS | english.create_word_set(
    """mr mrs ms dr prof rev hon st ste mt ft jr sr gen col lt maj capt cpt sgt adm gov sen rep pres no nos vs v vol
    fig pp ca approx est inc ltd co corp bros dept univ ave blvd rs"""
)
_CLOSING_PUNCTUATION = "\"'\u201d\u2019)\\]"
# Scraped text often lacks the space between sentences: "the half.In the third".
_BREAK = re.compile(rf"(?<![.!?])([.!?]++)[{_CLOSING_PUNCTUATION}]*+(?:\s++|(?<=[a-z0-9]\.)(?=[A-Z][a-z]))|\n\s*+")
_LAST_WORD = re.compile(r"\w+$")
_NEXT_WORD = re.compile(r"[\"'\u201c\u2018(\[]{0,3}(\w{0,20})(\.?)")
_MAX_ABBREVIATION_LENGTH = 8


def _is_break(text: str, match: re.Match[str]) -> bool:
    following, point = _NEXT_WORD.match(text, match.end()).groups()  # type: ignore[union-attr]
    if following[:1].islower():
        return match[0].count("\n") > 1  # One line break before a lowercase letter is a line wrap.
    last = _LAST_WORD.search(text[max(match.start() - _MAX_ABBREVIATION_LENGTH, 0) : match.start()])
    if match[1] != "." or not last:
        return True
    is_abbreviation = last[0].lower() in _ABBREVIATIONS or (len(last[0]) == 1 and last[0].isalpha())
    return not is_abbreviation or (following.lower() in english.FUNCTION_WORDS and not point)


def find_sentence_starts(text: str) -> list[int]:
    """Return the start offset of each sentence of `text`. The first is 0; a sentence includes trailing whitespace."""
    breaks = _BREAK.finditer(text, len(text) - len(text.lstrip()))
    return [0, *(match.end() for match in breaks if match.end() < len(text) and _is_break(text, match))]
