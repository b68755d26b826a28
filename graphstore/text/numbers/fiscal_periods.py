"""Fiscal years, quarters and half-years: `FY24`, `2023Q4`, `Q4 2023`, `1H24`. Mention offsets are token indices."""

import re

from graphstore.text import english
from graphstore.text.numbers.mention import DATE, Date, Mention
from graphstore.text.numbers.tokens import Tokens
from graphstore.text.numbers.units import has_unit
from graphstore.text.numbers.years import YEAR_PATTERN, expand_year

PERIOD_PREFIXES = english.create_word_set("fy fye cy q h hy fq")
_PERIOD_TOKENS = PERIOD_PREFIXES | english.create_word_set("qfy hfy mfy qcy m e")

_YEAR = rf"(?P<year>{YEAR_PATTERN}|\d\d)"
_FULL_YEAR = rf"(?P<year>{YEAR_PATTERN})"
_YEAR_PREFIX = r"(?:(?i:FYE?)|CY|HY)[ -]?'?"
_SUBPERIOD = r"(?:F?[Qq][1-4]|[1-4][Qq]|H[12]|[12]H)"
_TRAILING_SUBPERIOD = rf"(?:[-:/]?{_SUBPERIOD}| {_SUBPERIOD}(?! ?(?:{YEAR_PATTERN}|FY|')))"
_FORECAST_SUFFIX = "[AEF]?"
_PATTERNS = [
    re.compile(pattern + r"(?!\w|[.,]\d)")
    for pattern in (
        rf"(?:(?:{_SUBPERIOD}|[369]M)(?:[ /-]| of )?)?{_YEAR_PREFIX}{_YEAR}{_FORECAST_SUFFIX}{_TRAILING_SUBPERIOD}?",
        rf"(?:{_SUBPERIOD}|[69]M)(?:[ /-]|, | of | ?')?{_FULL_YEAR}{_FORECAST_SUFFIX}",
        rf"(?:{_SUBPERIOD}(?: ?'|[/-])|[1-4]Q|[12]H|9M|Q[1-4])(?P<year>\d\d){_FORECAST_SUFFIX}",
        rf"{_FULL_YEAR}(?:{_TRAILING_SUBPERIOD}|FY|E)",
    )
]


def read_fiscal_period(tokens: Tokens, index: int) -> Mention | None:
    """Read the period that starts at `index`. Its value and `date.year` are the year that names it.

    The month stays None, because the start of a fiscal year differs between organizations.
    """
    if _PERIOD_TOKENS.isdisjoint(tokens.words[index : index + 3]):
        return None
    for pattern in _PATTERNS:
        if result := tokens.match_pattern(pattern, index):
            match, stop = result
            if tokens.words[stop] != "%" and (" " not in match[0] or not has_unit(tokens, stop - 1, stop)):
                year = expand_year(match["year"])
                return Mention(index, stop, DATE, year, Date(year))
    return None
