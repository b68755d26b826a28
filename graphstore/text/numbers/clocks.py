"""Recognize times of day and game clock values."""

from graphstore.text.numbers.cardinals import read_small_number
from graphstore.text.numbers.tokens import APOSTROPHES, Tokens
from graphstore.text.numbers.units import is_plural_or_measure


def _find_meridiem_end(tokens: Tokens, index: int) -> int | None:
    """Return the stop index of `pm`, `a.m.` or `o'clock` at `index`, or None."""
    words = tokens.words
    if words[index] in ("am", "pm", "noon", "midnight"):
        return index + 1
    if words[index] in ("a", "p") and words[index + 1 : index + 3] == [".", "m"]:
        return index + 3 + (words[index + 3] == ".")
    return (
        index + 3 if words[index] == "o" and words[index + 1] in APOSTROPHES and words[index + 2] == "clock" else None
    )


def _is_sexagesimal_field(tokens: Tokens, index: int) -> bool:
    digits = tokens.words[index + 1].partition(".")[0]
    return (
        tokens.words[index] == ":"
        and tokens.is_infix(index)
        and len(digits) == 2
        and digits.isdecimal()
        and int(digits) < 60
    )


def _find_hour_end(tokens: Tokens, index: int) -> int | None:
    """Return the stop index of an hour from 1 to 12 at `index`, or None."""
    if tokens.is_integer(index, 2):
        return index + 1 if 1 <= int(tokens.words[index]) <= 12 else None
    hour = read_small_number(tokens, index)
    return hour.stop if hour and not hour.is_ordinal and 1 <= (hour.value or 0) <= 12 else None


def find_time_end(tokens: Tokens, index: int) -> int | None:
    """Return the stop index of a time at `index`: `10:35`, `10.35 pm`, `half past five`, `0800 hours`."""
    words = tokens.words
    if tokens.is_integer(index, 2) and _is_sexagesimal_field(tokens, index + 1):
        stop = index + 5 if _is_sexagesimal_field(tokens, index + 3) else index + 3
        return _find_meridiem_end(tokens, stop) or stop
    if words[index + 1] in ("hours", "hrs") and len(words[index]) == 4 and words[index].isdecimal():
        is_clock = int(words[index][:2]) < 24 and int(words[index][2:]) < 60
        return index + 2 if is_clock and (words[index][0] == "0" or words[index - 1] == "at") else None
    hours, point, minutes = words[index].partition(".")
    if point and len(hours) <= 2 and len(minutes) == 2 and minutes.isdecimal():
        return _find_meridiem_end(tokens, index + 1)
    connector = tokens.skip_hyphen(index + 1)
    is_offset = words[connector] == "past" and words[index] in ("half", "quarter", "five", "ten", "twenty")
    if (is_offset or words[index : index + 2] == ["quarter", "to"]) and (end := _find_hour_end(tokens, connector + 1)):
        return (
            None if is_plural_or_measure(tokens, end) or words[end] == "-" else _find_meridiem_end(tokens, end) or end
        )
    if not (end := _find_hour_end(tokens, index)):
        return None
    spelled = read_small_number(tokens, tokens.skip_hyphen(end)) if words[index].isalpha() else None
    if spelled and not spelled.is_ordinal and 10 <= (spelled.value or 0) < 60:
        is_time = words[index - 1] in ("at", "by", "until") and not is_plural_or_measure(tokens, spelled.stop)
        return _find_meridiem_end(tokens, spelled.stop) or (spelled.stop if is_time else None)
    return _find_meridiem_end(tokens, end)
