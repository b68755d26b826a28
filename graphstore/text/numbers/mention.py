"""The mention record that every tagger returns."""

from fractions import Fraction
from typing import NamedTuple

NUMBER_TYPES = ("NUMBER", "PERCENT", "MONEY", "TIME", "DATE", "DURATION", "ORDINAL", "YARD")
NUMBER, PERCENT, MONEY, TIME, DATE, DURATION, ORDINAL, YARD = NUMBER_TYPES
ENTITY = "ENTITY"

Exact = int | Fraction
Span = tuple[int, int]


class Date(NamedTuple):
    """The date components that the text determines. A year before the common era is negative: 44 BC is -44."""

    year: int | None = None
    month: int | None = None
    day: int | None = None


class Mention(NamedTuple):
    start: int
    end: int
    type: str
    value: Exact | None = None
    date: Date | None = None
