"""Abbreviated scales after a numeral: `10k`, `$5m`, `Rs 12L`. An unknown or ambiguous one makes the value None."""

import re

from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.cardinals import Amount
from graphstore.text.numbers.numerals import is_numeral
from graphstore.text.numbers.tokens import APOSTROPHES, Tokens
from graphstore.text.numbers.units import find_unit_after, is_plural_or_measure

_UNKNOWN_SCALE_WORD = re.compile(r"(?!pavil|vermil|pill|postil|cotil)[a-z]+(?:ill?ion|illiard|illon|illionen)e?s?")
_UNKNOWN_MONEY_SCALES = english.create_word_set(
    "mill trill mrd md mds mld mdr mia mio mmm mns bns thou thous ths tsd qn qd quad arab kharab wan"
)
_PRICE_QUALIFIERS = english.create_word_set(
    "ea each per pp pa pm pw pcm pd ph mo off only net gross plus ono obo incl excl x s"
)
"""Suffixes of a price that are not scales, as in `$5ea`."""


def _get_currency_after(tokens: Tokens, index: int) -> str | None:
    """Return the token at `index` if it is the currency of the preceding amount, as in `5m euros`."""
    word = tokens.words[index]
    is_sign = word in lexicon.CURRENCY_SIGNS and not is_numeral(tokens.words[index + 1])
    return word if is_sign or word in lexicon.CURRENCY_NAMES or word in lexicon.CURRENCY_CODES else None


def _get_scale(tokens: Tokens, amount: Amount, currency: str | None) -> int | None:
    """Return the multiplier that the token at `amount.stop` denotes, if it unambiguously denotes one."""
    suffix, original_word = tokens.words[amount.stop], tokens.original_words[amount.stop]
    if currency and currency.strip(".") in lexicon.LAKH_CURRENCIES and suffix in lexicon.INDIAN_SCALES:
        scale = lexicon.INDIAN_SCALES[suffix]
        return scale if scale > amount.scale else None  # `2 lakh cr`
    if amount.scale > 1:
        return None
    if currency:
        return lexicon.SCALE_LETTERS.get(suffix) or lexicon.SHORT_SCALES.get(suffix)
    is_decimal = amount.value is not None and amount.value.denominator != 1
    is_scale = tokens.is_attached(amount.stop) and (original_word in ("K", "M") or (suffix == "b" and is_decimal))
    return lexicon.SCALE_LETTERS[suffix] if is_scale or original_word == "k" else None


def _may_be_scale(tokens: Tokens, amount: Amount, currency: str | None) -> bool:
    """Whether the token at `amount.stop`, which has no known multiplier here, may nevertheless be a scale."""
    index = amount.stop
    suffix, original_word, is_attached = tokens.words[index], tokens.original_words[index], tokens.is_attached(index)
    if suffix in ("cr", "crs") or (
        _UNKNOWN_SCALE_WORD.fullmatch(suffix) and suffix not in lexicon.SCALES_AFTER_A_NUMBER
    ):
        return True
    if amount.scale > 1:
        return False
    if currency is None:  # Metres, millimetres and litres, or millions and lakhs.
        is_count = (
            original_word in ("L", "B")
            and is_plural_or_measure(tokens, index + 1)
            and (original_word == "B" or is_attached)
        )
        return original_word in ("M", "MM") or (original_word == "m" and is_attached) or is_count
    if suffix in _PRICE_QUALIFIERS or suffix in english.FUNCTION_WORDS or find_unit_after(tokens, index - 1, amount):
        return False
    if is_attached:
        return tokens.continues_word(index) and suffix not in lexicon.SCALED_CURRENCY_CODES
    following = tokens.words[index + 1]
    ends_phrase = not following.isalpha() or following in english.FUNCTION_WORDS
    is_abbreviation = (
        tokens.is_attached(index + 1) and following == "." and tokens.continues_word(index + 2)
    )  # `$5 U.S.`
    is_letter = len(suffix) == 1 and suffix.isascii() and suffix.isalpha() and not is_abbreviation
    return suffix in _UNKNOWN_MONEY_SCALES or (ends_phrase and (is_letter or suffix == "grand"))


def apply_scale_suffix(tokens: Tokens, amount: Amount, currency: str | None) -> Amount:
    """Extend `amount` over a scale suffix. `currency` is the lowercase currency before the numeral, or None."""
    index = amount.stop
    if not tokens.words[index].isalpha() or amount.is_ordinal:
        return amount
    following = tokens.words[index + 1]
    if tokens.is_attached(index + 1):
        is_rate = following == "/" and currency is None  # `5m/s`, but `$5m/year`
        if is_rate or following in ("&", "\u00b2", "\u00b3") or following.isdecimal():
            return amount
        if not tokens.is_attached(index) and (tokens.is_hyphen(index + 1) or following in APOSTROPHES | {"/"}):
            is_range = is_numeral(tokens.words[index + 2]) or tokens.words[index + 2] in lexicon.CURRENCY_SIGNS
            if not is_range and not (following == "/" and tokens.words[index + 2] in lexicon.DURATION_WORDS):
                return amount
    currency = currency or _get_currency_after(tokens, index + 1)
    if scale := _get_scale(tokens, amount, currency):
        return Amount(amount.value and amount.value * scale, index + 1, amount.scale * scale)
    return Amount(None, index + 1) if _may_be_scale(tokens, amount, currency) else amount
