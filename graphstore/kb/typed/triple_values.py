"""Infers the kind of a column of triples from the spellings of its values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.typed.schema import Kind

_MIN_TYPED_FRACTION = 0.8
_SAMPLE_SIZE = 200
_MAX_EXACT_INTEGER = 2**53
_CURRENCY = "[$\u00a3\u00a5\u20ac]"
_NUMBER = rf"^[+-]?{_CURRENCY}?((0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+)([eE][+-]?\d\d?)?%?$"
"""A leading zero or more than 15 digits indicate a code."""
_ISO_DATE = r"^\+?(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d)(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?$"
_DATE_FORMATS = ("%Y-%m-%d %H:%M", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %B %Y", "%B %d, %Y")
_BOOLEANS = pa.array(["false", "true"])


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Return the number that each of `texts` spells, or null."""
    numerals = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    numbers = pc.replace_substring_regex(numerals, rf"^\+|[,%]|{_CURRENCY}", "").cast(pa.float64())
    is_integer = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), float(_MAX_EXACT_INTEGER)))
    return numbers if is_integer.false_count else numbers.cast(pa.int64())


def _parse_dates(texts: pa.Array) -> pa.Array:
    """Return the date that each of `texts` spells, or null. All are null if two formats fit equally well."""
    has_year = pc.match_substring_regex(texts, r"\d{4}")
    texts = pc.replace_substring_regex(pc.if_else(has_year, texts, None), _ISO_DATE, r"\1 \2")
    texts = pc.replace_substring_regex(texts, " $", " 00:00:00")
    best, second, *_ = sorted(
        (pc.strptime(texts, pattern, "s", error_is_null=True) for pattern in ("%Y-%m-%d %H:%M:%S", *_DATE_FORMATS)),
        key=lambda dates: dates.null_count,
    )
    return pa.nulls(len(texts), best.type) if best.null_count == second.null_count and best != second else best


def _parse_booleans(texts: pa.Array) -> pa.Array:
    return pc.index_in(pc.utf8_lower(texts), _BOOLEANS.cast(texts.type)).cast(pa.bool_())


def parse_values(texts: pa.Array, counts: np.ndarray) -> tuple[Kind, pa.Array]:
    """Return the kind of most of `texts`, which occur `counts` times, and their values, with null for other kinds."""
    step = len(texts) // _SAMPLE_SIZE + 1
    parsers = (("number", parse_numbers), ("boolean", _parse_booleans), ("date", _parse_dates))
    for kind, parse in parsers:
        if step > 1 and parse(texts[::step]).null_count > len(texts) // step // 2:
            continue
        values = parse(texts)
        if counts[np.asarray(values.is_valid())].sum() >= _MIN_TYPED_FRACTION * counts.sum():
            return kind, values  # type: ignore[return-value]
    return "text", texts
