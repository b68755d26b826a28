"""Parsing the distinct cells of a column as dates."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.typed.database import SECONDS_PER_DAY
from graphstore.text.naming import split_words

_MONTHS = split_words("january february march april may june july august september october november december")
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?[ \x{202f}]?"
    r"(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:[-+]\d\d(?::?\d\d)?)?)?"
)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_ORDINAL_DAY, _MONTH_NAME = rf"{_DAY}(?:st|nd|rd|th|\.)?", r"(?P<month>[a-z]{3,9})\.?"
_UNAMBIGUOUS = (
    rf"(?P<year>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_ORDINAL_DAY}(?: of |[-/ ]?){_MONTH_NAME},?[-/ ]?{_YEAR}",
    rf"{_MONTH_NAME}[-/ ]{_ORDINAL_DAY}(?:, ?|[-/ ]){_YEAR}",
)
_DAY_FIRST = rf"{_DAY}(?:[-/]|\. ?){_MONTH}(?:[-/]|\. ?){_YEAR}"
_MONTH_FIRST = rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}"
_DOTTED = rf"{_DAY}\. ?{_MONTH}\. ?(?P<year>\d{{4}})"
_COMPACT = r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)"
_SERIAL, _SERIAL_OF_1970 = r"^[1-5]\d{4}(\.\d+)?$", 25_569
"""The day numbers of spreadsheets, from 1927 to 2064."""
_CENTURY_PIVOT, _BIRTH_CENTURY_PIVOT = 69, 30
"""A two-digit year from this one on is in the 1900s: as in POSIX and, for dates of birth, as in spreadsheets."""


def _parse_matches(parts: pa.StructArray, century_pivot: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds since 1970 of the regular expression groups `parts`, and whether each date is valid."""
    year, day, hour, minute, second = (
        pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()
        for name in ("year", "day", "hour", "minute", "second")
    )
    month_indices = pc.index_in(parts.field("month"), pa.array(_MONTH_NUMBERS, parts.field("month").type))
    month = np.array([*_MONTH_NUMBERS.values(), 0])[month_indices.fill_null(-1).to_numpy()]
    is_short = pc.binary_length(parts.field("year")).to_numpy() == 2
    year = year + is_short * np.where(year < century_pivot, 2000, 1900)
    is_am, is_pm = (np.asarray(pc.equal(parts.field("half"), half)) for half in ("am", "pm"))
    hour = np.where((is_am | is_pm) & (hour <= 12), hour % 12 + 12 * is_pm, hour)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_valid = (days.astype("datetime64[M]") == months) & (year > 0) & (month > 0)
    seconds = days.astype(np.int64) * SECONDS_PER_DAY + hour * 3600 + minute * 60 + second
    return seconds, is_valid & (hour < 24) & (minute < 60) & (second <= 60)


def parse_dates(texts: pa.Array, date_type: str, allows_compact: bool = False, is_birth: bool = False) -> pa.Array:
    """Return the timestamp that each of `texts` spells, or null. Time zones and fractions of seconds are dropped.

    Args:
        texts: The cells.
        date_type: One of `DATE_TYPES`. Plain `date` accepts only spellings whose order is not in doubt.
        allows_compact: Whether to accept `19970315`, and the day numbers of spreadsheets.
        is_birth: Whether these are dates of birth, of which `3/15/55` is in 1955.
    """
    century_pivot = _BIRTH_CENTURY_PIVOT if is_birth else _CENTURY_PIVOT
    ordered = {"date day first": _DAY_FIRST, "date month first": _MONTH_FIRST}.get(date_type, _DOTTED)
    seconds, is_parsed = np.zeros(len(texts), np.int64), np.zeros(len(texts), bool)
    rows, texts = np.arange(len(texts)), pc.ascii_lower(texts)
    for pattern in (*_UNAMBIGUOUS, ordered, *[_COMPACT] * allows_compact):
        parts = pc.extract_regex(texts, f"^{_WEEKDAY}{pattern}{_TIME}$")
        if (is_match := np.asarray(parts.is_valid())).any():
            seconds[rows[is_match]], is_parsed[rows[is_match]] = _parse_matches(parts.filter(is_match), century_pivot)
            rows, texts = rows[~is_match], texts.filter(~is_match)
        if not len(texts):
            break
    if allows_compact and (is_serial := np.asarray(pc.match_substring_regex(texts, _SERIAL))).any():
        days = texts.filter(is_serial).cast(pa.float64()).to_numpy() - _SERIAL_OF_1970
        seconds[rows[is_serial]], is_parsed[rows[is_serial]] = np.rint(days * SECONDS_PER_DAY), True
    return pa.array(seconds, pa.timestamp("s"), mask=~is_parsed)
