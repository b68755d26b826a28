"""Propagate a unit, scale or era between the endpoints of a range: `15-20%`, `$2 to 3 million`, `264-241 BC`."""

from fractions import Fraction
from typing import NamedTuple

from graphstore.text.numbers.mention import DATE, DURATION, MONEY, NUMBER, ORDINAL, TIME, YARD, Date, Mention
from graphstore.text.numbers.numerals import is_numeral
from graphstore.text.numbers.tokens import DASHES, Tokens
from graphstore.text.numbers.units import find_currency_before

_MAX_RATIO = 10
"""`from 3 to 2 million` falls by a third, but `from 500 to 2 million` starts at 500."""
_MAX_CONNECTOR_TOKENS = 3
_FINAL_CONNECTORS = (["and"], [",", "and"], ["-", "and"], ["-", ",", "and"])


class ScaledMention(NamedTuple):
    mention: Mention
    """Its offsets are token indices."""
    scale: int = 1


def _is_range(tokens: Tokens, first: Mention, second: Mention) -> bool:
    connector = tokens.words[first.end : second.start] if second.start - first.end <= _MAX_CONNECTOR_TOKENS else []
    if connector == ["and"]:
        return tokens.words[first.start - 1] == "between"
    if len(connector) == 1 and connector[0] in DASHES:
        return tokens.is_attached(first.end) == tokens.is_attached(second.start)
    return connector in (["to"], ["or"], ["-", "to"], ["-", "to", "-"])


def _infer_range_start_year(tokens: Tokens, first: Mention, second: Mention) -> Mention:
    """Return `first` as a year in the era of `second`, if it is a plain number that starts a range of years."""
    if not (second.date and second.date.year and first.end == first.start + 1 and isinstance(first.value, int)):
        return first
    if second.date.year < 0 and first.value > -second.date.year:
        return first._replace(type=DATE, date=Date(-first.value))
    is_earlier_year = tokens.is_integer(first.start, 3) and 0 < first.value < second.date.year < 1000
    return first._replace(type=DATE, date=Date(first.value)) if is_earlier_year else first


def _shares_thousands(tokens: Tokens, first: Mention, second: Mention) -> bool:
    """Whether `first` omits the thousands of `second`, as in `9-10,000 men`."""
    low, high = tokens.words[first.end - 1], tokens.words[second.start]
    if not (high.endswith(",000") and tokens.is_integer(first.end - 1, 3) and first.value == int(low)):
        return False
    return int(low) * 1000 < (second.value or 0) <= int(low) * 2000


def _propagate_scale_and_type(tokens: Tokens, left: ScaledMention, right: ScaledMention) -> tuple[Mention, Mention]:
    first, second = left.mention, right.mention
    low, high = (
        abs(Fraction(first.value or 0)) * (right.scale if left.scale == 1 else 1),
        abs(Fraction(second.value or 0)),
    )
    connector = tokens.words[first.end]
    are_adjacent = low < high <= 2 * low + right.scale and high.denominator == 1
    if (
        connector == "or" and not are_adjacent
    ) or low >= _MAX_RATIO * high > 0:  # `two or three days`, not `64 or 29.1%`
        return first, second
    if connector in DASHES and low > high and right.scale == 1 and second.type in (DURATION, YARD):  # `a 10-6 year`
        return first, second
    last_word = tokens.words[first.end - 1 - (tokens.words[first.end - 1] == ")")]
    is_bare = first.type == NUMBER or (first.type == MONEY and is_numeral(last_word))
    has_currency = any(
        find_currency_before(tokens, index) == second.start for index in range(second.start + 1, second.end)
    )
    if first.type == NUMBER and has_currency:
        return first, second
    if is_bare and left.scale == 1:
        first = first._replace(value=(first.value or 0) * right.scale)
    if first.type == NUMBER:
        return first._replace(type=second.type), second
    is_money = first.type == MONEY and second.type == NUMBER
    is_money = is_money and (
        (is_bare and (connector in DASHES or right.scale > 1)) or (connector in DASHES and right.scale > 1)
    )
    return first, second._replace(type=MONEY) if is_money else second


def propagate_yard_unit(tokens: Tokens, mentions: list[ScaledMention]) -> None:
    """Retype as YARD, in place, the list that the last of `mentions` ends: `kicks of 23, 35 and 47 yards`."""
    first_index = len(mentions) - 1
    while first_index and mentions[first_index - 1].mention.type == NUMBER:
        end, start = mentions[first_index - 1].mention.end, mentions[first_index].mention.start
        connector = tokens.words[end : min(start, end + _MAX_CONNECTOR_TOKENS + 1)]
        if connector not in (_FINAL_CONNECTORS if first_index == len(mentions) - 1 else ([","], ["-", ","])):
            break
        first_index -= 1
    first = mentions[first_index].mention
    if tokens.words[first.start - 1] in ("of", "from") or tokens.words[first.end] == "-":
        mentions[first_index:] = [
            item._replace(mention=item.mention._replace(type=YARD)) for item in mentions[first_index:]
        ]


def propagate_range_units(
    tokens: Tokens, left: ScaledMention, right: ScaledMention
) -> tuple[ScaledMention, ScaledMention]:
    """Return `left` and `right` with type, scale and era propagated if they form a range. Spans are unchanged."""
    first, second = left.mention, right.mention
    if first.value is None or not _is_range(tokens, first, second):
        return left, right
    if second.type == TIME:
        is_hour = first.type == NUMBER and first.value in range(1, 13)
        return (ScaledMention(Mention(first.start, first.end, TIME)) if is_hour else left), right
    if second.value is None:
        return left, right
    if second.type == DATE:
        return left._replace(mention=_infer_range_start_year(tokens, first, second)), right
    is_plural_or_measure = first.type == DATE and first.end == first.start + 1 and tokens.words[first.start - 1] != "in"
    if (
        is_plural_or_measure and first.value % 50 == 0 and first.value < second.value <= 3 * first.value
    ):  # `1500-2000 men`
        left = ScaledMention(first._replace(type=NUMBER, date=None))
    if {left.mention.type, second.type} & {DATE, ORDINAL}:
        return left, right
    if tokens.words[first.end] in DASHES and _shares_thousands(tokens, first, second):
        left = left._replace(mention=left.mention._replace(value=first.value * 1000))
    if left.mention.type == second.type == NUMBER and right.scale == 1:  # Usually a score: nothing to propagate.
        return left, right
    first, second = _propagate_scale_and_type(tokens, left, right)
    return left._replace(mention=first), right._replace(mention=second)
