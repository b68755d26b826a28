"""Parse numbers in words, or in words and digits: `two million one thousand`, `3 and a half dozen`."""

import functools
from fractions import Fraction
from typing import NamedTuple

from word2number import w2n

from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.lexicon import (
    DIGITS,
    INDEFINITE_ARTICLES,
    ORDINALS,
    SCALES,
    SCALES_AFTER_A_NUMBER,
    SMALL,
    TENS,
    ZEROS,
)
from graphstore.text.numbers.mention import Exact
from graphstore.text.numbers.numerals import MAX_DIGITS, is_numeral, parse_numeral
from graphstore.text.numbers.tokens import Tokens

_MAX_STEPS = 60
"""The maximum count of groups and scale words in one number, which bounds the work per token."""
_NAMED_DENOMINATORS = {"half": 2, "halves": 2, "quarter": 4, "quarters": 4}
_CONTINUATION_WORDS = {"and", "point", *SCALES_AFTER_A_NUMBER, *(word for word in ORDINALS if ORDINALS[word] in SCALES)}
"""An integer continues only if one of these words follows it."""
_UNITS = lexicon.DURATION_WORDS | lexicon.YARD_WORDS | lexicon.PERCENT_WORDS | lexicon.CURRENCY_NAMES
_AFTER_A_FRACTION = english.create_word_set("of are were have more less higher lower larger smaller full")
_HEDGES = english.create_word_set("than about nearly almost roughly around over under by only just least minus")
_BEFORE_A_PERIOD_HALF = english.DETERMINERS | lexicon.ORDINAL_SUFFIXES | {*ORDINALS}
_BEFORE_A_PERIOD_HALF |= english.create_word_set(
    "- other latter later last final opening upper lower left right top bottom"
)
_ORDINAL_NOUNS = english.create_word_set("quarter down place round period inning")
_VAGUE_COUNTS = english.create_word_set("several few many couple multi tens hundreds thousands")
_BEFORE_PERIODS = english.create_word_set("first last final next past previous opening through after in all for")


class Amount(NamedTuple):
    value: Exact | None
    stop: int
    """The index of the first token after the amount."""
    scale: int = 1
    """The multiplier of a scale word that applies to the whole amount, or 1."""
    is_ordinal: bool = False


@functools.cache
def _parse_word_group(words: str) -> int:
    # word2number silently returns wrong values, so it receives only groups that `read_small_number` accepts.
    return 0 if words in ZEROS else w2n.word_to_num(words)


def read_small_number(tokens: Tokens, index: int) -> Amount | None:
    """Read a spelled cardinal or ordinal below 100 at `index`."""
    words = tokens.words
    word = words[index]
    if word not in SMALL:
        return (
            Amount(_parse_word_group(ORDINALS[word]), index + 1, is_ordinal=True)
            if ORDINALS.get(word) in SMALL
            else None
        )
    if word in TENS:
        last = tokens.skip_hyphen(index + 1)
        digit = ORDINALS.get(words[last], words[last])
        # In `twenty five-yard runs` and `twenty first-class seats`, the second word belongs to the hyphenated compound.
        is_in_next_compound = (
            last == index + 1 and tokens.is_hyphen(last + 1) and (digit != words[last] or words[last + 2] in _UNITS)
        )
        is_seconds = words[last] == "second" and words[index - 1] in INDEFINITE_ARTICLES
        if digit in DIGITS and not is_in_next_compound and not is_seconds:
            return Amount(_parse_word_group(f"{word} {digit}"), last + 1, is_ordinal=digit != words[last])
    return Amount(_parse_word_group(word), index + 1)


def _read_denominator(tokens: Tokens, index: int) -> tuple[int, int, bool] | None:
    """Read a spelled denominator at `index`. Return `(value, stop, is_plural)`."""
    words = tokens.words
    if words[index] in _NAMED_DENOMINATORS:
        return _NAMED_DENOMINATORS[words[index]], index + 1, words[index].endswith("s")
    if words[index] == "one" and ORDINALS.get(scale := words[tokens.skip_hyphen(index + 1)], scale) in SCALES:
        large = apply_scales(tokens, Amount(1, index + 1), allow_fractions=False)  # `one one-hundredth`
        return (int(large.value or 1), large.stop, False) if large.is_ordinal else None
    last = tokens.skip_hyphen(index + 1) if words[index] in TENS else index
    cardinal = ORDINALS.get(words[last].removesuffix("s"))
    if cardinal is None or (last > index and cardinal not in DIGITS):
        return None
    value = SCALES.get(cardinal) or _parse_word_group(cardinal if last == index else f"{words[index]} {cardinal}")
    is_seconds = words[last].startswith("second")
    return (value, last + 1, words[last].endswith("s")) if value > 2 and not is_seconds else None


def _is_fraction_context(tokens: Tokens, start: int, stop: int, follows_whole: bool) -> bool:
    """Whether tokens `start:stop` are a fraction (`a third of them`) and not an ordinal (`a third goal`)."""
    words = tokens.words
    if words[tokens.skip_hyphen(stop)] in SCALES or words[stop] in _AFTER_A_FRACTION:
        return True
    ends_phrase = (not words[stop][:1].isalnum() and words[stop] != "-") or words[stop] in english.FUNCTION_WORDS
    return ends_phrase and (
        words[start - 1] in _HEDGES or (not words[stop].isalpha() and (follows_whole or start == 0))
    )


def _read_fraction(tokens: Tokens, start: int, numerator: Amount, follows_whole: bool = False) -> Amount | None:
    """Read the fraction whose `numerator` begins at `start`. Return None if no denominator follows."""
    words = tokens.words
    index = tokens.skip_hyphen(numerator.stop)
    if not (match := _read_denominator(tokens, index)) or numerator.value is None or numerator.is_ordinal:
        return None
    denominator, stop, is_plural = match
    is_compound, is_named = index > numerator.stop, words[index] in _NAMED_DENOMINATORS
    following = words[tokens.skip_hyphen(stop)]
    if ORDINALS.get(words[index]) in SCALES and words[start] not in INDEFINITE_ARTICLES:
        is_fraction = numerator.value == 1 and following == "of" and words[start - 1] not in english.DETERMINERS
    elif is_plural and is_named:  # Games and years have quarters too.
        is_period = words[start - 1] in _BEFORE_PERIODS and following != "of"
        is_period = is_period or words[start - 1] in ("first", "last", "final")
        is_fraction = numerator.value == denominator - 1 > 1 and (is_compound or not is_period)
    elif is_plural:
        is_fraction = True
    elif numerator.value != 1:
        is_fraction = is_compound and numerator.value < denominator and not is_numeral(words[start])
    elif follows_whole:
        is_fraction = is_named or following in _UNITS or _is_fraction_context(tokens, start, stop, follows_whole)
    elif words[start] in INDEFINITE_ARTICLES:
        is_fraction = _is_fraction_context(tokens, start, stop, follows_whole) or (is_named and following in _UNITS)
    else:
        is_modifier = tokens.is_hyphen(stop) or words[stop] in _ORDINAL_NOUNS  # `one fourth quarter goal`
        is_fraction = not is_numeral(words[start]) and (is_compound or not is_modifier)
    return Amount(Fraction(numerator.value, denominator), stop) if is_fraction else None


def _read_simple_fraction(tokens: Tokens, index: int, follows_whole: bool = False) -> Amount | None:
    numerator = Amount(1, index + 1) if tokens.words[index] in INDEFINITE_ARTICLES else read_small_number(tokens, index)
    return numerator and _read_fraction(tokens, index, numerator, follows_whole)


def read_added_fraction(tokens: Tokens, index: int) -> Amount | None:
    """Read a proper fraction introduced by `and` at `index`: `and a half`, `-and-three-quarters`."""
    index = tokens.skip_hyphen(index)
    if tokens.words[index] != "and":
        return None
    fraction = _read_simple_fraction(tokens, tokens.skip_hyphen(index + 1), follows_whole=True)
    return fraction if fraction and fraction.value is not None and fraction.value < 1 else None


def _read_spelled_decimals(tokens: Tokens, index: int) -> Amount | None:
    """Read spelled decimal digits at `index` (`point two five`), except in the idiom `at one point two ships sank`."""
    if tokens.words[index] != "point":
        return None
    digits, stop = "", index + 1
    while len(digits) < MAX_DIGITS:
        group = Amount(0, stop + 1) if tokens.words[stop] == "oh" else read_small_number(tokens, stop)
        if not group or group.is_ordinal:
            break
        digits, stop = digits + str(group.value), group.stop
    is_measured = tokens.words[stop] in lexicon.PERCENT_WORDS or tokens.words[stop] in SCALES
    is_idiom = tokens.words[index - 2 : index] == ["at", "one"] and not is_measured
    return Amount(Fraction(f"0.{digits}"), stop) if digits and not is_idiom else None


def _read_scale(tokens: Tokens, index: int, after_fraction: bool) -> tuple[int, int, bool] | None:
    """Read a scale word at `index`. Return `(multiplier, stop, is_ordinal)`."""
    words = tokens.words
    index = tokens.skip_hyphen(index)
    if after_fraction:  # `half a million`, `two thirds of a million`
        article = index + (words[index] == "of")
        index = tokens.skip_hyphen(article + 1) if words[article] == "a" else index
    if (
        words[index] in lexicon.SHORT_SCALES
        and tokens.original_words[index].isupper()
        and not tokens.is_attached(index)
    ):
        return None  # MN and TN are states.
    if words[index] in SCALES_AFTER_A_NUMBER:
        return SCALES_AFTER_A_NUMBER[words[index]], index + 1, False
    scale = SCALES.get(ORDINALS.get(words[index], ""))
    return (scale, index + 1, True) if scale else None


class _Term(NamedTuple):
    value: Exact
    scale: int
    stop: int
    follows_and: bool = False


def _read_next_group(tokens: Tokens, last: _Term, in_digits: bool, allow_and: bool) -> tuple[Amount, bool] | None:
    """Read the group that is added to the term `last`. Return it, and whether `and` or a comma precedes it."""
    words = tokens.words
    index = tokens.skip_hyphen(last.stop)
    connector = words[index] if words[index] in ("and", ",") else ""
    if (connector == "and" and not allow_and) or (connector == "," and last.scale < 1000) or last.scale < 100:
        return None
    index = tokens.skip_hyphen(index + 1) if connector else index
    if tokens.is_integer(index, 3):
        group: Amount | None = Amount(parse_numeral(words[index]), index + 1)
        is_certain = in_digits and connector == "and" and last.scale == 100
        may_scale = not connector and index == last.stop
    else:
        group = read_small_number(tokens, index)
        is_certain, may_scale = (not in_digits or last.scale == 100) and connector != ",", True
        if (
            not connector
            and words[index] in TENS
            and (smaller_terms := _read_denominator(tokens, index))
            and smaller_terms[2]
        ):
            return None  # `one hundred thirty-fifths`
    if not group or not group.value or group.value >= last.scale:
        return None
    if group.is_ordinal and words[index] == "second" and words[group.stop] == "-":
        return None
    is_scaled = may_scale and not group.is_ordinal and _read_scale(tokens, group.stop, after_fraction=False)
    return (group, bool(connector)) if is_certain or is_scaled else None


def _sum_terms(terms: list[_Term], is_ordinal: bool = False) -> Amount:
    scale = terms[0].scale if len(terms) == 1 else 1
    return Amount(sum(term.value for term in terms), terms[-1].stop, scale, is_ordinal)


def apply_scales(
    tokens: Tokens, first: Amount, in_digits: bool = False, allow_and: bool = True, allow_fractions: bool = True
) -> Amount:
    """Extend the group `first` over the scale words, further groups and fractions of the same number.

    Terms have descending scales, and a scale word multiplies all terms of a smaller scale. If the product is at least
    the scale of the preceding term, as in `two hundred and three hundred`, it starts a second number.
    """
    if first.value is None:
        scale = _read_scale(tokens, first.stop, after_fraction=False)
        return first._replace(stop=scale[1]) if scale else first
    if first.value.denominator == 1 and tokens.words[tokens.skip_hyphen(first.stop)] not in _CONTINUATION_WORDS:
        return Amount(first.value, first.stop)
    terms = [_Term(first.value, 1, first.stop)]
    for _ in range(_MAX_STEPS):
        last = terms[-1]
        if match := _read_scale(tokens, last.stop, after_fraction=0 < last.value < 1):
            scale_value, stop, is_ordinal = match
            larger_terms = [term for term in terms if term.scale >= scale_value]
            smaller_terms = terms[len(larger_terms) :]
            if not smaller_terms:
                if len(terms) > 1 or scale_value != last.scale or scale_value < 1000 or is_ordinal:
                    break
                terms = [_Term(last.value * scale_value, scale_value * scale_value, stop)]  # `a million million`
                continue
            for position, term in enumerate(smaller_terms[:-1]):
                if term.scale >= 1000 and smaller_terms[position + 1].follows_and:
                    return _sum_terms(larger_terms + smaller_terms[: position + 1])
            value = sum(term.value for term in smaller_terms) * scale_value
            if larger_terms and value >= larger_terms[-1].scale:
                return _sum_terms(larger_terms)
            terms = [*larger_terms, _Term(value, scale_value, stop, smaller_terms[0].follows_and)]
            if is_ordinal:
                return _sum_terms(terms, is_ordinal=True)
        elif last.value.denominator != 1:
            break
        elif (
            allow_and
            and allow_fractions
            and (part := read_added_fraction(tokens, last.stop))
            and part.value is not None
        ):
            if last.scale == 1:
                terms[-1] = last._replace(value=last.value + part.value, stop=part.stop)
            elif _read_scale(tokens, part.stop, after_fraction=True) or last.scale == 100:
                terms.append(_Term(part.value, 1, part.stop, follows_and=True))
            else:  # `a million and a half`
                terms[-1] = last._replace(value=last.value + part.value * last.scale, stop=part.stop)
                break
        elif not in_digits and (part := _read_spelled_decimals(tokens, last.stop)) and part.value is not None:
            terms.append(_Term(part.value, 1, part.stop))
        elif following := _read_next_group(tokens, last, in_digits, allow_and):
            group, follows_and = following
            terms.append(_Term(group.value or 0, 1, group.stop, follows_and))
            if group.is_ordinal:
                return _sum_terms(terms, is_ordinal=True)
        else:
            break
    return _sum_terms(terms)


def _is_half(tokens: Tokens, index: int) -> bool:
    """Whether `half` at `index` is the fraction (`half an hour`) and not a period (`the second half`)."""
    before, after = tokens.words[index - 1], tokens.skip_hyphen(index + 1)
    if tokens.words[tokens.skip_hyphen(after + 1) if tokens.words[after] in INDEFINITE_ARTICLES else after] in SCALES:
        return before not in ORDINALS
    following = tokens.words[after]
    if after > index + 1:  # `a half-hour`, but not `half-time`
        return following in lexicon.DURATION_WORDS and before not in ORDINALS
    if before in _BEFORE_A_PERIOD_HALF or before.endswith("ern") or following == "time":
        return False
    return before in _HEDGES or following in english.DETERMINERS or following == "of"


def _read_scores(tokens: Tokens, index: int) -> Amount | None:
    """Read a multiple of 20 at `index`: `three score and ten`, `four score years`, but not `a two score lead`."""
    words = tokens.words
    stop = tokens.skip_hyphen(index + 1) + 1
    if words[stop - 1] != "score" or words[index] not in DIGITS or words[index] == "one":
        return None
    rest = words[stop + 1] if words[stop] == "and" else ""
    if rest in DIGITS or rest in lexicon.TEENS:
        return Amount(20 * _parse_word_group(words[index]) + _parse_word_group(rest), stop + 2)
    return Amount(20 * _parse_word_group(words[index]), stop) if words[stop] == "years" else None


def _read_first_group(tokens: Tokens, index: int) -> Amount | None:
    words = tokens.words
    word = words[index]
    if fraction := _read_simple_fraction(tokens, index):
        return fraction
    if word in INDEFINITE_ARTICLES:
        return Amount(1, index + 1) if words[index + 1] in SCALES else None
    if word in SCALES or ORDINALS.get(word) in SCALES:
        return Amount(1, index)
    if word == "point":  # `up by point five`, but not `at this point five men left`
        decimals = _read_spelled_decimals(tokens, index)
        is_measured = (
            decimals and words[decimals.stop] in lexicon.PERCENT_WORDS and words[index - 1] not in english.DETERMINERS
        )
        is_long = (
            decimals and decimals.stop > index + 2 and words[index + 1] not in TENS and not words[index - 1].isalpha()
        )
        return decimals if is_measured or is_long or words[index - 1] in _HEDGES | {"is", "was"} else None
    if word == "half":
        return Amount(Fraction(1, 2), index + 1) if _is_half(tokens, index) else None
    if word == "quarter":
        is_scaled = _read_scale(tokens, index + 1, after_fraction=True) and words[index - 1] not in ORDINALS
        return Amount(Fraction(1, 4), index + 1) if is_scaled else None
    return _read_scores(tokens, index) or read_small_number(tokens, index)


def complete_amount(tokens: Tokens, start: int, first: Amount) -> Amount:
    """Extend the group `first`, which begins at `start`, to the complete number."""
    words, in_digits = tokens.words, is_numeral(tokens.words[start])
    amount = apply_scales(tokens, first, in_digits)
    if words[start - 1] == "between" and words[amount.stop] != "and" and "and" in words[start : amount.stop]:
        shorter = apply_scales(tokens, first, in_digits, allow_and=False)
        if not any(word in ("and", "to") for word in words[amount.stop : amount.stop + 3]):
            return shorter
    return _read_fraction(tokens, start, amount) or amount


def read_words(tokens: Tokens, index: int) -> Amount | None:
    """Read the number that starts with the word at `index`."""
    first = _read_first_group(tokens, index)
    if not first or first.is_ordinal:
        return first
    amount = complete_amount(tokens, index, first)
    words = tokens.words
    # A bare scale word means one of it, but not in `several thousand`, nor after digits that could not be read.
    before = words[index - 1 - (words[index - 1] in ("-", "of"))]
    is_vague = first.stop == index and (before in _VAGUE_COUNTS or is_numeral(words[index - 1]))
    return amount._replace(value=None) if is_vague else amount
