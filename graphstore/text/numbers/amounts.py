"""Parse the unsigned value, in digits or words, that starts at a token index."""

import itertools
import math
import re
from fractions import Fraction

from graphstore.text import english
from graphstore.text.numbers import cardinals, lexicon
from graphstore.text.numbers.cardinals import Amount
from graphstore.text.numbers.mention import Exact
from graphstore.text.numbers.numerals import MAX_DIGITS, is_numeral, is_year, parse_fraction_sign, parse_numeral
from graphstore.text.numbers.scale_suffixes import apply_scale_suffix
from graphstore.text.numbers.tokens import DASHES, SUPERSCRIPTS, Tokens

_FROM_SUPERSCRIPTS = str.maketrans(SUPERSCRIPTS + "\u207b", "0123456789-")
_SIGNS = DASHES | {"+"}
_GROUP = re.compile(r"\d{3}(?:\.\d+|,\d\d?)?")
_MAX_SPACED_GROUPS = 5
_BEFORE_A_DATE = english.create_word_set("on since until before after")
_BEFORE_A_SUCCESS_RATIO = english.create_word_set(
    "go goes going went completed completing completes passing finished shot"
)
_AFTER_A_SUCCESS_RATIO = english.create_word_set("passes passing attempts completions shooting")
_LABELS = english.create_word_set("week day round page chapter game no number")


def _read_spaced_thousands(tokens: Tokens, index: int) -> Amount | None:
    """Read space-separated digit groups (`40 000`), but not a table row or `2 100-yard games`."""
    words, stop = tokens.words, index + 1
    while tokens.gaps[stop] == " " and _GROUP.fullmatch(words[stop]):
        stop += 1
        if len(words[stop - 1]) > 3 or stop - index > _MAX_SPACED_GROUPS:
            break
    if stop == index + 1 or not tokens.is_integer(index, 3) or words[index][0] == "0":
        return None
    if is_numeral(words[index - 1]) or is_numeral(words[stop]):
        return None
    is_certain = any(word[0] == "0" for word in words[index + 1 : stop]) or words[index - 1] in lexicon.CURRENCY_SIGNS
    is_separate = words[index - 1] in _LABELS or (tokens.is_attached(index) and is_numeral(words[index - 2]))
    is_separate = is_separate or (words[stop] in ("-", "/", "%") and not is_numeral(words[stop + 1]))
    if not is_certain and (is_separate or len(words[index]) == 3):
        return None
    return Amount(parse_numeral("".join(words[index:stop])), stop)


def _read_slash_fraction(tokens: Tokens, index: int) -> tuple[int, int] | None:
    """Return `(numerator, denominator)` of `3/4`, or None for `1999/00`, `24/7`, `50/50` and longer chains."""
    words = tokens.words
    if not (words[index + 1] == "/" and tokens.is_infix(index + 1) and tokens.is_integer(index, 3)):
        return None
    if (words[index - 1] == "/" and words[index - 2].isdecimal()) or (
        words[index + 3] == "/" and words[index + 4].isdecimal()
    ):
        return None
    denominator = parse_numeral(words[index + 2]) if is_numeral(words[index + 2]) else None
    numerator = int(words[index])
    if not isinstance(denominator, int) or denominator <= (numerator if numerator > 9 else 0):
        return None
    return None if _is_success_ratio(tokens, index, numerator, denominator) else (numerator, denominator)


def _is_success_ratio(tokens: Tokens, index: int, numerator: int, denominator: int) -> bool:
    """Whether the pair at `index` counts successes and attempts: `went 18/25`, `3/5 for 32 yards`, `21/27`."""
    words = tokens.words
    if words[index + 3] == "of" or tokens.continues_word(index + 3):
        return False
    has_yards = words[index + 3] in ("for", ",") and words[index + 5] in lexicon.YARD_WORDS
    has_cue = words[index + 3] in _AFTER_A_SUCCESS_RATIO or (
        words[index - 1] in _BEFORE_A_SUCCESS_RATIO and denominator > 4
    )
    return has_yards or has_cue or (numerator > 9 and denominator < 100 and math.gcd(numerator, denominator) > 1)


def _read_digit_fraction(tokens: Tokens, index: int) -> Amount | None:
    if value := parse_fraction_sign(tokens.words[index]):
        return Amount(value, index + 1)
    if fraction_terms := _read_slash_fraction(tokens, index):
        has_suffix = (
            tokens.is_attached(index + 3) and tokens.words[index + 3].removesuffix("s") in lexicon.ORDINAL_SUFFIXES
        )
        is_cued = tokens.words[index - 1] in _BEFORE_A_DATE or fraction_terms == (9, 11)
        may_be_date = is_cued and tokens.words[index + 3] != "of" and max(fraction_terms) <= 31
        return Amount(None if may_be_date else Fraction(*fraction_terms), index + 3 + has_suffix)
    return None


def _read_exponent(tokens: Tokens, index: int, operators: tuple[str, ...]) -> Amount | None:
    """Read an exponent that starts with one of `operators` (`^-4`, `e+14`), or is in superscript digits."""
    words = tokens.words
    if not tokens.is_attached(index):
        return None
    if words[index] not in operators:
        digits, stop = words[index].translate(_FROM_SUPERSCRIPTS), index + 1
        if "^" not in operators or words[index][-1] not in SUPERSCRIPTS:
            return None
    else:
        signs = list(itertools.takewhile(_SIGNS.__contains__, words[index + 1 : index + 3]))
        stop = index + 2 + len(signs)
        if not (tokens.is_infix(stop - 2) and words[stop - 1].isdecimal()) or tokens.continues_word(stop):
            return None
        digits = "-" * (sum(sign in DASHES for sign in signs) % 2) + words[stop - 1]
    return Amount(int(digits) if len(digits) <= 4 else None, stop)


def _compute_power(factor: Exact | None, base: Exact | None, exponent: Amount) -> Amount:
    if factor is None or not base or exponent.value is None:
        return Amount(None, exponent.stop)
    power = int(exponent.value)
    digits = len(str(max(base.numerator, base.denominator) - 1)) * abs(power)
    return Amount(factor * Fraction(base) ** power if digits <= MAX_DIGITS else None, exponent.stop)


def _read_scientific(tokens: Tokens, index: int, value: Exact | None) -> Amount | None:
    words = tokens.words
    if exponent := _read_exponent(tokens, index + 1, ("e",)):
        return _compute_power(value, 10, exponent)
    if words[index + 1] in ("x", "\u00d7", "*") and words[index + 2] == "10":
        exponent = _read_exponent(tokens, index + 3, ("^",))
        return exponent and _compute_power(value, 10, exponent)
    if exponent := _read_exponent(tokens, index + 1, ("^",)):
        # A superscript after more than two digits is often a footnote marker.
        is_power = words[index + 1] == "^" or tokens.is_integer(index, 2)
        return _compute_power(1, value, exponent) if is_power else None
    return None


def _read_digits(tokens: Tokens, index: int, currency: str | None) -> Amount | None:
    words = tokens.words
    if fraction := _read_digit_fraction(tokens, index):
        return cardinals.apply_scales(tokens, fraction, in_digits=True)
    value = parse_numeral(words[index])
    if value is None and words[index].count(".") > 1:
        return None  # A version number or an IP address.
    if power := _read_scientific(tokens, index, value):
        return power
    first = _read_spaced_thousands(tokens, index) or Amount(value, index + 1)
    if tokens.is_attached(first.stop) and words[first.stop] in lexicon.ORDINAL_SUFFIXES:
        return Amount(first.value, first.stop + 1, is_ordinal=True)
    if (
        tokens.original_words[index + 1] == "d"
        and tokens.is_attached(index + 1)
        and words[index][-1] in "23"
        and tokens.is_integer(index, 3)
    ):
        return (
            Amount(value, index + 2, is_ordinal=True) if tokens.original_words[index + 2].istitle() else first
        )  # `2d Division`
    if words[index + 1] == "point" and tokens.is_integer(index, 3) and tokens.is_integer(index + 2, 3):
        is_measured = words[index + 3] in lexicon.SCALES or words[index + 3] in lexicon.PERCENT_WORDS
        first = Amount(Fraction(f"{words[index]}.{words[index + 2]}"), index + 3) if is_measured else first
    if is_year(words[index]) and words[index + 1] not in lexicon.SCALES_AFTER_A_NUMBER and not currency:
        return first
    if isinstance(value, int) and first.stop == index + 1 and words[index - 1] != "/":
        has_connector = words[index + 1] == "and" or (words[index + 1] in ("-", "+") and tokens.is_infix(index + 1))
        part_index = index + 1 + has_connector
        part = _read_digit_fraction(tokens, part_index)
        # `2 1/2` is one number, but in `Week 2 18/25` the fraction is completions and attempts.
        if part and part.value and part.value < 1 and (part.stop == part_index + 1 or tokens.is_integer(part_index, 1)):
            first = Amount(value + part.value, part.stop)
    return apply_scale_suffix(tokens, cardinals.complete_amount(tokens, index, first), currency)


def _read_digits_or_words(tokens: Tokens, index: int, currency: str | None) -> Amount | None:
    word = tokens.words[index]
    if is_numeral(word) or parse_fraction_sign(word):
        return _read_digits(tokens, index, currency)
    return cardinals.read_words(tokens, index)


def read_amount(tokens: Tokens, index: int, currency: str | None = None) -> Amount | None:
    """Read the amount at `index`. `currency` is the lowercase currency before it, which enables scale suffixes."""
    amount = _read_digits_or_words(tokens, index, currency)
    scale = lexicon.SCALED_CURRENCY_CODES.get(currency or "")
    if amount and scale and amount.scale == 1 and not amount.is_ordinal:  # `TEUR 450`
        return Amount(amount.value and amount.value * scale, amount.stop, scale)
    if amount and amount.value == 1 and tokens.words[amount.stop] == "over" and not (currency or amount.is_ordinal):
        # `one over twenty`. Before a noun, as in `one over three years`, `over` is a preposition.
        denominator = _read_digits_or_words(tokens, amount.stop + 1, currency=None)
        if (
            denominator
            and denominator.value
            and not denominator.is_ordinal
            and not tokens.words[tokens.skip_hyphen(denominator.stop)].isalpha()
        ):
            return Amount(1 / Fraction(denominator.value), denominator.stop)
    return amount
