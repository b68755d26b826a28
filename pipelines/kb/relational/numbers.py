"""Parsing the distinct cells of a column as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPACE = r"[ \x{a0}\x{2009}\x{202f}]"
_UNIT = r"(?:[A-Z]{0,2}[$¢£¥\x{20a0}-\x{20c0}]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|kr\.?|zł|%)"
_DECORATED = (
    rf"^(?P<open>\(?)(?P<sign>[-+\x{{2212}}]?){_SPACE}?(?P<prefix>{_UNIT}?){_SPACE}?"
    rf"(?P<inner>[-\x{{2212}}(]?)"
    rf"(?P<digits>[\d.,](?:[\d.,'\x{{2019}}{_SPACE[1:]}*[\d.,])?(?:[eE][-+]?\d{{1,3}})?){_SPACE}?"
    rf"(?P<suffix>{_UNIT}?)(?P<close>\)?)$"
)
_PLAIN = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?$"
_INT64_DIGITS = 19


def mark_matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def are_plain_numbers(texts: pa.Array) -> bool:
    """Whether all `texts` are numerals with no unit, leading zero, exponent or thousands separator."""
    return bool(mark_matches(texts, _PLAIN).all())


def _cast_numbers(texts: pa.Array) -> pa.Array:
    """Cast valid numerals to int64 if all are whole, else to float64. An integer beyond int64 becomes null."""
    if pc.match_substring(texts, ".").true_count:
        texts = pc.replace_substring_regex(texts, r"\.0*$", "")
    if pc.match_substring_regex(texts, "[.eE]").true_count:
        numbers = pc.add(texts.cast(pa.float64()), 0.0)  # The sum turns -0.0 into 0.0.
        return pc.if_else(pc.is_finite(numbers), numbers, None)
    is_long = pc.greater_equal(pc.binary_length(texts), _INT64_DIGITS).fill_null(False)
    in_range = [text if -(2**63) <= int(text[:99]) < 2**63 else None for text in texts.filter(is_long).to_pylist()]
    return pc.replace_with_mask(texts, is_long, pa.array(in_range, texts.type)).cast(pa.int64())


def parse_numbers(texts: pa.Array, has_decimal_comma: bool = False, allows_leading_zeros: bool = False) -> pa.Array:
    """Return the number that each of `texts` spells, or null. A percentage keeps its digits: `12%` is 12."""
    if not has_decimal_comma and are_plain_numbers(texts):
        return _cast_numbers(texts)
    if pc.string_is_ascii(texts).false_count:
        texts = pc.utf8_normalize(texts, "NFKC")  # For full-width digits and signs.
    parts = pc.extract_regex(pc.replace_substring_regex(texts, r"^(\d[\d.,]*)-$", r"-\1"), _DECORATED)
    opening, sign, _, inner, digits, _, closing = (part.fill_null("") for part in parts.flatten())
    group, point = (r"\.", ",") if has_decimal_comma else (",", r"\.")
    separator = rf"[{group}'\x{{2019}}{_SPACE[1:]}"
    whole = r"\d+" if allows_leading_zeros else r"0|[1-9]\d*"
    grouped = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    is_plain = mark_matches(digits, rf"^(?:(?:{whole}|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$")
    signs = pc.binary_join_element_wise(opening, sign, inner, closing, pa.scalar("", digits.type))
    is_negative = mark_matches(signs, r"^(?:[-\x{2212}]|\(\))$")
    is_valid = is_plain & (is_negative | mark_matches(signs, r"^\+?$"))
    digits = pc.replace_substring(pc.replace_substring_regex(digits, separator, ""), ",", ".")
    prefixes = pa.array(["0", "-0"], digits.type).take(is_negative.astype(np.int8))
    signed = pc.binary_join_element_wise(prefixes, digits, pa.scalar("", digits.type))
    return _cast_numbers(pc.if_else(is_valid, pc.replace_substring_regex(signed, r"^(-?)0+(\d)", r"\1\2"), None))


def list_units(texts: pa.Array) -> list[str]:
    """Return the distinct currency and percent signs of `texts`."""
    units = pc.extract_regex(texts, f"(?P<unit>{_UNIT})").flatten()[0]
    return sorted(units.drop_null().unique().to_pylist())
