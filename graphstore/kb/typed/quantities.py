"""Finds the numbers and periods of a question. Unlike `find_numbers`, it returns every plausible reading."""

import contextlib
import re
from collections.abc import Iterator

from graphstore.kb.programs.language import Period
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.grammar import find_numbers
from graphstore.text.numbers.mention import DATE, PERCENT, TIME, Mention
from graphstore.text.numbers.numerals import NUMERAL, is_year, parse_numeral
from graphstore.text.numbers.years import expand_year

type Quantity = tuple[int, int, float | Period]
"""Character offsets and a value."""

_MULTIPLES = {"once": 1, "single": 1, "twice": 2, "double": 2, "thrice": 3, "triple": 3, "half": 0.5, "dozen": 12}
_WORD = re.compile(r"[^\W\d]+")
_NUMERAL = re.compile(rf"(?<![^\W\d])({NUMERAL})([kmb]\b)?", re.IGNORECASE)
_DECADE = re.compile(rf"\b(\d{{3}}0|\d0)['\u2019]?s\b|\b({'|'.join(word[:-1] for word in lexicon.TENS_IN_ORDER)})ies\b")
_CENTURY = re.compile(r"[ -]century")
_SUBPERIOD_NUMBERS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "last": 0, "final": 0}
_SUBPERIOD = re.compile(
    rf"\b(?:([qh])([1-4])|([1-4](?=st|nd|rd|th)|{'|'.join(_SUBPERIOD_NUMBERS)})\w*[ -](quarter|half))\b", re.IGNORECASE
)
_ISO_MONTH = re.compile(r"\b(\d{4})[-/](0[1-9]|1[0-2])\b(?![-/]\d)")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{4}")


def _create_period(start: int, end: int, year: int, month: int | None, day: int | None = None) -> Iterator[Quantity]:
    """Yield the period, unless the calendar lacks it."""
    with contextlib.suppress(ValueError, OverflowError):
        (period := Period(year, month, day)).get_bounds()
        yield start, end, period


def _create_years(start: int, end: int, *years: int) -> Iterator[Quantity]:
    for year in years:
        yield start, end, float(year)
        yield from _create_period(start, end, year, None)


def _find_nearest_year(mentions: list[Mention], offset: int) -> int | None:
    """Return the first year that ends after `offset`, or else the last year."""
    years = [(item.end, item.date.year) for item in mentions if item.date and item.date.year]
    return next((year for end, year in years if end > offset), years[-1][1] if years else None)


def _read_mention(question: str, mention: Mention, mentions: list[Mention]) -> Iterator[Quantity]:
    start, end, type_, value, date = mention
    if date and date.month:
        year = date.year or _find_nearest_year(mentions, start)
        yield from _create_period(start, end, year, date.month, date.day) if year else [(start, end, float(date.month))]
    elif date and date.year and (match := _DAY_AND_MONTH.fullmatch(question, start, end)):
        yield from _create_period(start, end, date.year, int(match[1]), int(match[2]))
        yield from _create_period(start, end, date.year, int(match[2]), int(match[1]))
    elif value is not None and (match := _CENTURY.match(question, end)):
        yield from _create_years(start, match.end(), int(value) * 100 - 99, int(value) * 100)
    elif value is not None and (type_ == DATE or is_year(question[start:end])):
        yield from _create_years(start, end, int(value))
    elif value is not None and -1e300 < value < 1e300:
        yield start, end, float(value)
        if type_ == PERCENT:
            yield start, end, float(value / 100)


def _find_ranges(question: str, mentions: list[Mention]) -> Iterator[Quantity]:
    """Yield the first and the last period of each decade, quarter and half-year."""
    for match in _DECADE.finditer(question):
        year = expand_year(match[1]) if match[1] else 1920 + 10 * lexicon.TENS_IN_ORDER.index(match[2] + "y")
        year = 1900 + int(match[1]) if year is None else year
        yield from _create_years(*match.span(), year, year + 9)
    for match in _SUBPERIOD.finditer(question):
        month_count = 3 if (match[1] or match[4])[0] in "qQ" else 6
        number = (match[2] or match[3]).lower()
        last = (int(number) if number.isdecimal() else _SUBPERIOD_NUMBERS[number]) * month_count or 12
        nearest_year = _find_nearest_year(mentions, match.start())
        for month in (last - month_count + 1, last):
            if nearest_year:
                yield from _create_period(*match.span(), nearest_year, month)
            else:
                yield *match.span(), float(month)


def find_quantities(question: str) -> list[Quantity]:
    """Return the distinct readings of the numbers and periods in `question`, the likeliest first."""
    mentions = find_numbers(question)
    quantities = list(_find_ranges(question, mentions))
    for match in _ISO_MONTH.finditer(question):
        quantities += _create_period(*match.span(), int(match[1]), int(match[2]))
    for mention in mentions:
        quantities += _read_mention(question, mention, mentions)
    date_spans = [item[:2] for item in mentions if item.type == TIME or (item.type == DATE and item.value is None)]
    for match in _WORD.finditer(question):
        word, span = match[0].lower(), match.span()
        if any(item.start <= span[0] < item.end for item in mentions):
            continue
        if word in _MULTIPLES:
            quantities.append((*span, float(_MULTIPLES[word])))
        elif word in lexicon.MONTHS:
            if year := _find_nearest_year(mentions, span[0]):
                quantities += _create_period(*span, year, lexicon.MONTHS[word])
            quantities.append((*span, float(lexicon.MONTHS[word])))
    # The grammar omits numerals that may be names, and a column may be in the unit of a scale word.
    for match in _NUMERAL.finditer(question):
        start, end = match.span()
        if (value := parse_numeral(match[1])) is None or any(low <= start < high for low, high in date_spans):
            continue
        known_values = [item[2] for item in quantities if item[0] <= start < item[1]]
        for reading in (float(value * lexicon.SCALE_LETTERS.get((match[2] or "").lower(), 1)), float(value)):
            if reading not in known_values and -reading not in known_values:
                quantities += _create_years(start, end, int(value)) if is_year(match[0]) else [(start, end, reading)]
    return list(dict.fromkeys(quantities))
