"""64-bit hashes of each value of an array. They depend on values alone, and not on integer or offset widths."""

import functools

import numpy as np
import pyarrow as pa

from graphstore.kb.strings import hash_strings
from graphstore.text.words import mix_keys

_SEED = np.uint64(0x9E3779B97F4A7C15)
_NULL_HASH = np.uint64(0x2545F4914F6CDD1D)


def combine_hashes(first: np.ndarray, *others: np.ndarray | int) -> np.ndarray:
    """Hash each tuple of corresponding elements. The arguments are hashes or small integers, and their order counts."""
    state = first.astype(np.uint64)
    state += _SEED
    for values in others:
        state *= _SEED
        state += np.asarray(values).astype(np.uint64, copy=False)
    return mix_keys(state)


class ListColumn:
    """The flattened `items` of a list `column`, in which a null counts as an empty list."""

    def __init__(self, column: pa.Array) -> None:
        self.items = column.flatten()
        self.lengths = column.value_lengths().fill_null(0).to_numpy()
        self.offsets = np.append(0, np.cumsum(self.lengths))

    def repeat_per_item(self, row_values: np.ndarray) -> np.ndarray:
        """Expand `row_values` of shape [row_count] to shape [item_count]."""
        return np.repeat(row_values, self.lengths)

    @functools.cached_property
    def indices_in_row(self) -> np.ndarray:
        return np.arange(len(self.items)) - self.repeat_per_item(self.offsets[:-1])

    def hash_unordered(self, item_hashes: np.ndarray) -> np.ndarray:
        """Hash the multiset of each row's `item_hashes`."""
        sums = np.zeros(len(item_hashes) + 1, np.uint64)
        np.cumsum(item_hashes, out=sums[1:])
        return combine_hashes(np.diff(sums[self.offsets]))

    def hash_ordered(self, item_hashes: np.ndarray) -> np.ndarray:
        """Hash the sequence of each row's `item_hashes`."""
        return self.hash_unordered(combine_hashes(item_hashes, self.indices_in_row))


def hash_values(array: pa.Array) -> np.ndarray:
    """Return a hash of each value of `array`: a number, boolean, string or null, or a list or struct of those."""
    if not len(array):
        return np.zeros(0, np.uint64)
    if pa.types.is_struct(array.type):
        hashes = combine_hashes(*map(hash_values, array.flatten()))
    elif pa.types.is_nested(array.type):
        lists = ListColumn(array)
        hashes = lists.hash_ordered(hash_values(lists.items))
    elif pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        hashes = hash_strings(array)
    elif pa.types.is_floating(array.type):
        values = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
        hashes = combine_hashes(np.where(np.isnan(values), np.nan, values).view(np.uint64))
    else:
        hashes = combine_hashes(array.cast(pa.int64()).fill_null(0).to_numpy())
    if array.null_count:
        hashes[np.asarray(array.is_null())] = _NULL_HASH
    return hashes


def hash_columns(batch: pa.RecordBatch, *names: str) -> np.ndarray:
    """Return a hash of the columns `names` for each row of `batch`."""
    return combine_hashes(*(hash_values(batch[name]) for name in names))
