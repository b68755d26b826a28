"""Matching the rows of one table to those of another by the values of their columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.typed.formatting import format_values
from pipelines.kb.relational.columns import AMBIGUOUS_NULLS
from pipelines.kb.relational.model import Column

NULL, DANGLING = -1, -2


def _reconcile_spellings(values: pa.Array) -> pa.Array:
    """Return `values` as lowercase text, with integers in one spelling: `007`, `7` and `7.0` are equal."""
    return pc.replace_substring_regex(pc.utf8_lower(format_values(values)), r"^0*(\d+?)(?:\.0+)?$", r"\1")


def match_values(values: pa.Array, targets: pa.Array) -> np.ndarray:
    """Return the index of each of `values` in the sorted distinct `targets`, or `DANGLING`, or `NULL`."""
    indices = np.full(len(values), DANGLING, np.int32)
    if values.type == targets.type and not pa.types.is_large_string(values.type):
        if len(targets):
            numbers, target_numbers = np.asarray(values), np.asarray(targets)
            positions = target_numbers.searchsorted(numbers).clip(max=len(targets) - 1)
            np.copyto(indices, positions, where=target_numbers[positions] == numbers)
        return indices
    if values.type == targets.type:
        indices[:] = pc.index_in(values, targets).fill_null(DANGLING)
    if len(missing := np.flatnonzero(indices < 0)):
        spellings = _reconcile_spellings(targets)
        distinct, counts = spellings.value_counts().flatten()
        unique_spellings = pc.if_else(pc.is_in(spellings, distinct.filter(pc.greater(counts, 1))), None, spellings)
        queries = _reconcile_spellings(values.take(missing))
        is_null = pc.is_in(queries, pa.array(AMBIGUOUS_NULLS, queries.type))
        indices[missing] = pc.coalesce(pc.index_in(queries, unique_spellings), pc.if_else(is_null, NULL, DANGLING))
    return indices


def combine_codes(codes: Sequence[np.ndarray]) -> np.ndarray:
    """Return for each row an index that is equal where all `codes` are, and -1 where one of them is negative."""
    combined = codes[0].astype(np.int64).clip(-1)
    for column in codes[1:]:
        pairs = np.unique(combined << 32 | column.clip(0), return_inverse=True)[1]
        combined = np.where((combined < 0) | (column < 0), -1, pairs)
    return combined


def find_key_violation(columns: Sequence[Column]) -> int | None:
    """Return the first row in which the `columns` have a null or repeat an earlier row, or None if they are a key."""
    if any(column.is_unique for column in columns) and all(column.codes.min(initial=0) >= 0 for column in columns):
        return None
    combined = combine_codes([column.codes for column in columns])
    is_valid = np.zeros(len(combined), bool)
    is_valid[np.unique(combined, return_index=True)[1]] = True
    return next(iter(np.flatnonzero(~is_valid | (combined < 0)).tolist()), None)


def join_rows(columns: Sequence[Column], targets: Sequence[Column]) -> np.ndarray | None:
    """Return for each row of `columns` the equal row of `targets`, `NULL` or `DANGLING`.

    Return None if a row is equal to several.
    """
    codes = [
        np.append(match_values(column.values, target.values), NULL)[column.codes]
        for column, target in zip(columns, targets, strict=True)
    ]
    combined = combine_codes([np.append(target.codes, code) for target, code in zip(targets, codes, strict=True)])
    target_keys, keys = np.split(combined, [len(targets[0].codes)])
    rows = np.full(combined.max(initial=0) + 2, DANGLING, np.int32)
    rows[target_keys] = np.arange(len(target_keys))
    rows[-1] = DANGLING  # The index of a missing key.
    if (np.bincount(target_keys[target_keys >= 0], minlength=len(rows))[keys] > 1).any():
        return None
    return np.where(np.any([code == NULL for code in codes], axis=0), np.int32(NULL), rows[keys])
