"""The pattern of a numeral, and its conversion to an exact value."""

import re
import unicodedata
from fractions import Fraction

from graphstore.text.numbers.mention import Exact

MAX_DIGITS = 100
"""Longer numerals and larger exponents get no value: they take quadratic time, and overflow most JSON readers."""
FRACTION_SIGNS = "\u00bc-\u00be\u2150-\u215e"

_GROUP_SEPARATORS = "\u00a0\u2007\u2009\u202f'\u2019"
_WITH_COMMAS = r"(?!0)(?:\d{1,3}(?:,\d{3})++|\d{1,2}(?:,\d\d(?=,))++,\d{3})(?:\.\d++)?+"
_WITH_SEPARATORS = rf"\d{{1,3}}(?:[{_GROUP_SEPARATORS}]\d{{3}}(?!\d))++(?:[.,]\d++)?+"
_WITH_POINTS = r"(?!0)\d{1,3}(?:(?:\.\d{3})++,\d++|(?:\.\d{3}){2}+|(?:\.\d{3})+\.000)"
_DAY_OR_YEAR_THEN_YEAR = r"(?:[1-9]\d?|\d{4}),(?:1\d|20)\d\d(?!\d)"
_ONE_COMMA = rf"(?!{_DAY_OR_YEAR_THEN_YEAR})\d++,\d++"
# Separators are tried only at the start of a run and must fit all of it, so `22,24,26` is a list, read in linear time.
NUMERAL = (
    rf"(?=\d)(?:(?<!\d[,.{_GROUP_SEPARATORS}])(?:{_WITH_COMMAS}|{_WITH_SEPARATORS}|{_WITH_POINTS}|{_ONE_COMMA})(?![,.]?\d)"
    r"|\d++(?:\.\d++)*+)|(?<![\w.)\]%\"\u201d])\.\d++"
)

_POINT_IS_DECIMAL = re.compile(rf"\d*\.\d+|{_WITH_COMMAS}")
_COMMA_IS_DECIMAL = re.compile(rf"{_WITH_POINTS}|\d+,\d\d?|0,\d+")
_HAS_SEPARATORS = re.compile(_WITH_SEPARATORS)
_REMOVE_SEPARATORS = str.maketrans(",", ".", _GROUP_SEPARATORS)
_FRACTION_SIGN = re.compile(f"[{FRACTION_SIGNS}]")


def is_numeral(word: str) -> bool:
    return word[-1:].isdecimal() and (word[0].isdecimal() or word[0] == ".")


def is_year(word: str) -> bool:
    return len(word) == 4 and word.isdecimal() and 1000 <= int(word) < 2100


def parse_numeral(word: str) -> Exact | None:
    """Return the value of `word`, or None if its separators match no convention or it exceeds `MAX_DIGITS`."""
    if len(word) > MAX_DIGITS:
        return None
    if word.isdecimal():
        return int(word)
    if _POINT_IS_DECIMAL.fullmatch(word):
        return Fraction(word.replace(",", "")) if "." in word else int(word.replace(",", ""))
    if _HAS_SEPARATORS.fullmatch(word):
        return Fraction(word.translate(_REMOVE_SEPARATORS))
    if _COMMA_IS_DECIMAL.fullmatch(word):
        return Fraction(word.replace(".", "").replace(",", "."))
    return None


def may_be_list(word: str) -> bool:
    """Whether `word` may be a list and not a decimal: `1,3` is 1.3, or 1 and 3."""
    integer_part, comma, decimals = word.partition(",")
    return (
        bool(comma) and integer_part.isdecimal() and integer_part != "0" and len(decimals) <= 2 and decimals[0] != "0"
    )


def may_be_thousands(word: str) -> bool:
    """Whether the point in `word` may separate thousands: in `2.500`, a third decimal of 0 is unusual."""
    return word[-4:-3] == "." and word[-1] == "0" and 5 <= len(word) <= 7 and word[0] != "0"


def parse_fraction_sign(word: str) -> Fraction | None:
    if not _FRACTION_SIGN.fullmatch(word):
        return None
    return Fraction(unicodedata.normalize("NFKC", word).replace("\u2044", "/"))
