"""Compares arrays of values with constants and with the results of subprograms."""

import datetime
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.programs.language import Comparator, Constant, Period
from graphstore.kb.typed.database import SECONDS_PER_DAY
from graphstore.kb.typed.text import fold_text

COMPARISONS: dict[str, np.ufunc] = {
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_TEXT_TESTS = {
    "contains": pc.match_substring,
    "lacks": pc.match_substring,
    "starts": pc.starts_with,
    "ends": pc.ends_with,
}
_EPOCH = datetime.date(1970, 1, 1)


def _get_bounds(constant: Constant) -> tuple[float, float]:
    """Return the least and the greatest number that equal `constant`."""
    if isinstance(constant, Period):
        first, last = ((day - _EPOCH).days * SECONDS_PER_DAY for day in constant.get_bounds())
        return first, last + SECONDS_PER_DAY - 1
    assert not isinstance(constant, str), "text is compared by compare_texts"
    return constant, constant


def compare_numbers(numbers: np.ndarray, comparator: Comparator, constants: Sequence[Constant]) -> np.ndarray:
    """Return which of `numbers` satisfy the comparison with `constants`. NaN satisfies none."""
    bounds = [bound for constant in constants for bound in _get_bounds(constant)]
    if comparator in ("=", "between"):
        return (numbers >= min(bounds)) & (numbers <= max(bounds))
    if comparator == "!=":
        return (numbers < bounds[0]) | (numbers > bounds[1])
    return COMPARISONS[comparator](numbers, bounds[comparator in ("<=", ">")])


def compare_texts(folded_texts: pa.Array, comparator: Comparator, text: str) -> np.ndarray:
    matches = _TEXT_TESTS.get(comparator, pc.equal)(folded_texts, fold_text(text)).to_numpy(zero_copy_only=False)
    return ~matches if comparator in ("!=", "lacks") else matches


def compare_with_all(numbers: np.ndarray, comparator: Comparator, others: np.ndarray) -> np.ndarray:
    """Test membership in `others` or, for an inequality, compare with all of them, of which there must be one."""
    if comparator in ("=", "!="):
        return np.isin(numbers, others, invert=comparator == "!=") & (numbers == numbers)
    if not len(others):
        return np.zeros(len(numbers), bool)
    return COMPARISONS[comparator](numbers, others.max() if ">" in comparator else others.min())
