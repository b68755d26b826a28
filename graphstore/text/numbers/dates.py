"""Parse dates that include a month. Mention offsets are token indices."""

import calendar
import re

from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.cardinals import read_small_number
from graphstore.text.numbers.clocks import find_time_end
from graphstore.text.numbers.lexicon import MONTHS
from graphstore.text.numbers.mention import DATE, TIME, Date, Mention
from graphstore.text.numbers.numerals import is_year
from graphstore.text.numbers.tokens import APOSTROPHES, DASHES, RANGE_CONNECTORS, Tokens
from graphstore.text.numbers.units import has_unit, is_plural_or_measure
from graphstore.text.numbers.years import (
    YEAR_PATTERN,
    build_year_mention,
    expand_year,
    read_era,
    read_marked_year,
    read_range_end_year,
    read_year_after,
)

_LEAP_YEAR = 2000
_DAY = r"(?P<day>0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?"
_MONTH = rf"(?P<month>{'|'.join(sorted(MONTHS, key=len, reverse=True))})"
_YEAR = rf"(?P<year>{YEAR_PATTERN}|\d\d)"
_FULL_YEAR = rf"(?P<year>{YEAR_PATTERN})"
_DELIMITED_DATES = [
    re.compile(pattern + r"(?![^\WT]|[.,]\d{3})", re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_DAY}(?P<separator>[-/.]?){_MONTH}\.?(?P=separator){_YEAR}",
        rf"{_DAY}\. ?{_MONTH}\.? {_FULL_YEAR}",
        rf"{_DAY} {_MONTH}\.? (?P<year>\d\d)(?=$|[.;)\t]| ?\|)",
        rf"{_MONTH}(?P<separator>[-/]){_DAY}(?P=separator){_YEAR}",
        rf"{_FULL_YEAR}(?P<separator>[-/.]?){_MONTH}(?P=separator){_DAY}",
        rf"{_FULL_YEAR}[-/]{_MONTH}(?![ .]*\d)",
    )
]


def _continues_after_point(tokens: Tokens, index: int) -> bool:
    """Whether the point after the full month name at `index` is inside a date: `May. 6, 2014`, `6 May. 2014`.

    Otherwise it ends a sentence, as in `It ended in May. 6 people left`.
    """
    if day := _read_day(tokens, index + 2):
        return tokens.words[index - 1] == "on" or read_year_after(tokens, day[1]) is not None
    following = tokens.words[index + 3]
    ends_phrase = not following.isalpha() or following in english.PREPOSITIONS | english.CONJUNCTIONS
    return tokens.words[index] == "may" and is_year(tokens.words[index + 2]) and ends_phrase


def _read_year(tokens: Tokens, index: int) -> tuple[int | None, int] | None:
    """Read the year that ends a date, including the elided form `'14`. Return its value and its stop index."""
    apostrophe = index + (tokens.words[index] == ",")
    digits = tokens.words[apostrophe + 1]
    is_elided = tokens.words[apostrophe] in APOSTROPHES and len(digits) == 2 and digits.isdecimal()
    if is_elided and tokens.is_attached(apostrophe + 1) and not tokens.continues_word(apostrophe + 2):
        return expand_year(digits), apostrophe + 2
    return read_year_after(tokens, index)


def _read_month(tokens: Tokens, index: int) -> tuple[int, int] | None:
    word = tokens.words[index]
    if word not in MONTHS or (tokens.original_words[index].islower() and word in ("may", "march", "mar", "august")):
        is_dated = word in MONTHS and any(map(is_year, tokens.words[index + 1 : index + 4]))
        if not is_dated:
            return None
    has_point = tokens.words[index + 1] == "." and tokens.words[index + 2].isdecimal()
    if has_point and word in lexicon.FULL_MONTHS:
        has_point = _continues_after_point(tokens, index)
    return MONTHS[word], index + 1 + has_point


def _read_day(tokens: Tokens, index: int) -> tuple[int, int] | None:
    if tokens.is_integer(index, 2):
        has_suffix = tokens.is_attached(index + 1) and tokens.words[index + 1] in lexicon.ORDINAL_SUFFIXES
        day, stop = int(tokens.words[index]), index + 1 + has_suffix
    elif (spelled := read_small_number(tokens, index)) and spelled.is_ordinal:
        day, stop = int(spelled.value or 0), spelled.stop
    else:
        return None
    return (day, stop) if 1 <= day <= 31 else None


def _build_date_mention(start: int, stop: int, year: int | None, month: int, day: int | None) -> Mention:
    """Build a DATE mention. `day` becomes None if `month` lacks it (30 February), with Julian leap years."""
    day_count = calendar.monthrange(_LEAP_YEAR if year is None or year % 4 == 0 else _LEAP_YEAR + 1, month)[1]
    return Mention(start, stop, DATE, None, Date(year, month, day if day and day <= day_count else None))


def _read_day_first(tokens: Tokens, index: int) -> list[Mention]:
    """Read `4 March 1797`, `the fourth of March` or `4 to 6 March` at `index`."""
    if not (day := _read_day(tokens, index)):
        return []
    words = tokens.words
    is_score = words[index - 1] in DASHES and words[index - 2].isdecimal() and tokens.is_infix(index - 1)
    second_index = day[1] + 1
    second = _read_day(tokens, second_index) if words[day[1]] in RANGE_CONNECTORS and not is_score else None
    stop = second[1] if second else day[1]
    is_dashed = tokens.is_hyphen(stop)
    has_of = words[stop] == "of"
    month = _read_month(tokens, stop + (has_of or is_dashed))
    if not month or (second and second[0] <= day[0]) or (words[stop - 1] in lexicon.ORDINALS and not has_of):
        return []
    has_dashed_year = is_dashed and tokens.is_hyphen(month[1])
    year, end = _read_year(tokens, month[1] + has_dashed_year) or (None, month[1])
    if not second:
        return [_build_date_mention(index, end, year, month[0], day[0])]
    return [
        _build_date_mention(index, day[1], year, month[0], day[0]),
        _build_date_mention(second_index, end, year, month[0], second[0]),
    ]


def _read_month_first(tokens: Tokens, index: int) -> list[Mention]:
    """Read `March 4, 1797`, `March 1797` or `March 4-6, 1797` at `index`."""
    if not (month := _read_month(tokens, index)):
        return []
    words = tokens.words
    day = _read_day(tokens, month[1] + (words[month[1]] == "the"))
    if not day or read_era(tokens, day[1]):
        year_match = _read_year(tokens, month[1] + tokens.is_hyphen(month[1]))
        if not year_match and tokens.is_hyphen(month[1]) and tokens.is_integer(month[1] + 1, 2):
            is_range = _read_day_first(tokens, month[1] + 1) or has_unit(tokens, month[1] + 1, month[1] + 2)
            year_match = None if is_range else (None, month[1] + 2)  # The digits of `May-14` are a day or a year.
        return [_build_date_mention(index, year_match[1], year_match[0], month[0], None)] if year_match else []
    second = _read_day(tokens, day[1] + 1) if words[day[1]] in RANGE_CONNECTORS else None
    if second and (second[0] <= day[0] or _read_month(tokens, second[1]) or is_plural_or_measure(tokens, second[1])):
        second = None
    if second and has_unit(tokens, day[1] + 1, second[1]):
        second = None
    stop = second[1] if second else day[1]
    year, end = _read_year(tokens, stop) or (None, stop)
    if year is None and not second:
        is_spelled = words[stop - 1] in lexicon.ORDINALS and words[stop].isalpha()
        is_count = words[index - 1] == "in" and is_plural_or_measure(tokens, stop)  # `In May 20 ships sailed`
        if is_count or has_unit(tokens, month[1], stop) or (is_spelled and words[stop] not in english.FUNCTION_WORDS):
            return []
    if not second:
        return [_build_date_mention(index, end, year, month[0], day[0])]
    return [
        _build_date_mention(index, day[1], year, month[0], day[0]),
        _build_date_mention(day[1] + 1, end, year, month[0], second[0]),
    ]


def _read_numeric_date(tokens: Tokens, index: int) -> Mention | None:
    """Read `1797-03-04`, `17/5/2018` or `17.05.2018`. Day and month are None if their order is ambiguous."""
    words = tokens.words
    separator = words[index + 1]
    if words[index].count(".") == 2:
        parts, stop, separator = words[index].split("."), index + 1, "."
    elif (
        separator in ("-", "/")
        and words[index + 3] == separator
        and tokens.is_infix(index + 1)
        and tokens.is_infix(index + 3)
    ):
        parts, stop = words[index : index + 5 : 2], index + 5
    elif separator == "/" and tokens.is_infix(index + 1) and tokens.is_integer(index, 2) and is_year(words[index + 2]):
        is_fraction = len(words[index]) == 1 and (words[index + 2].endswith("00") or int(words[index + 2]) < 1900)
        is_month = 1 <= int(words[index]) <= 12 and not is_fraction  # `03/2020`, but not `1/2000`
        return (
            _build_date_mention(index, index + 3, int(words[index + 2]), int(words[index]), None) if is_month else None
        )
    elif (
        separator in ("-", "/")
        and tokens.is_infix(index + 1)
        and is_year(words[index])
        and tokens.is_integer(index + 2, 2)
    ):
        is_month = (
            len(words[index + 2]) == 2
            and 1 <= int(words[index + 2]) <= 12
            and not has_unit(tokens, index + 2, index + 3)
        )
        is_range = read_range_end_year(
            tokens, index + 2, build_year_mention(index, index + 1, int(words[index]))
        )  # `2011-12`, not `2014-05`
        label = words[index - 1 - (words[index - 1] == ".")]
        is_identifier = label.isalpha() and label not in english.FUNCTION_WORDS  # `ASU 2014-09`, `No. 2014-09`
        is_date = is_month and not is_range and not is_identifier
        return (
            _build_date_mention(index, index + 3, int(words[index]), int(words[index + 2]), None) if is_date else None
        )
    else:
        return None
    if not all(part.isdecimal() and len(part) <= 4 for part in parts):
        return None
    first, second, third = map(int, parts)
    if is_year(parts[0]):
        return (
            _build_date_mention(index, stop, first, second, third) if 1 <= second <= 12 and 1 <= third <= 31 else None
        )
    year = third if is_year(parts[2]) else None
    low, high = sorted((first, second))
    if not (year or (separator == "/" and len(parts[2]) == 2)) or not (1 <= low <= 12 and high <= 31):
        return None
    return (
        _build_date_mention(index, stop, year, low, high)
        if high > 12 or low == high
        else Mention(index, stop, DATE, None, Date(year))
    )


def _read_delimited_date(tokens: Tokens, index: int) -> Mention | None:
    """Read a date with a month name in a fixed format: `6-May-14`, `06MAY2014`, `May/6/2014`, `2014-May-06`."""
    if not any(word in MONTHS for word in tokens.words[index : index + 4]):
        return None
    for pattern in _DELIMITED_DATES:
        if result := tokens.match_pattern(pattern, index):
            match, stop = result
            day = int(match.groupdict().get("day", 0))
            return _build_date_mention(
                index, stop, expand_year(match["year"]), MONTHS[match["month"].lower()], day or None
            )
    return None


def _read_year_first(tokens: Tokens, index: int) -> list[Mention]:
    """Read `2014 May 6` or `2014 May 6-8`, unless the month and day have a year of their own."""
    if not is_year(tokens.words[index]):
        return []
    has_comma = tokens.words[index + 1] == "," and not tokens.words[index - 1].isalpha()
    mentions = _read_month_first(tokens, index + 1 + has_comma) if "\n" not in tokens.gaps[index + 1] else []
    partial_dates = [mention.date for mention in mentions if mention.date and mention.date.year is None]
    if not partial_dates or not all(date.day for date in partial_dates):
        return []
    year = int(tokens.words[index])
    mentions[0] = mentions[0]._replace(start=index)
    return [
        _build_date_mention(mention.start, mention.end, year, date.month or 1, date.day)
        for mention, date in zip(mentions, partial_dates, strict=True)
    ]


def read_dates(tokens: Tokens, index: int) -> list[Mention]:
    """Read the date or time at `index`. A range of days yields two mentions."""
    if delimited := _read_delimited_date(tokens, index):
        return [delimited]
    if tokens.words[index] in MONTHS:
        return _read_month_first(tokens, index)
    if stop := find_time_end(tokens, index):
        return [Mention(index, stop, TIME)]
    single = _read_numeric_date(tokens, index) or read_marked_year(tokens, index)
    return [single] if single else _read_day_first(tokens, index) or _read_year_first(tokens, index)
