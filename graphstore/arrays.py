"""Operations on ragged arrays, which are stored as flat values and offsets."""

import numpy as np
import pyarrow as pa


def get_offsets(array: pa.Array) -> np.ndarray:
    """Return the offsets of a string or list `array`, of shape [len(array) + 1], without a copy."""
    is_large = pa.types.is_large_string(array.type) or pa.types.is_large_list(array.type)
    offsets = np.frombuffer(array.buffers()[1], np.int64 if is_large else np.int32, count=array.offset + len(array) + 1)
    return offsets[array.offset :]


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the int32 offsets of lists with `lengths`, of shape [len(lengths) + 1]."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + length)` for each pair of `starts` and `lengths`."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def take_rows(column: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return `column.take(rows)`. Lists are copied whole, which is three times faster than Arrow's item-wise copy."""
    if not pa.types.is_list(column.type) or column.null_count:
        return column.take(rows)
    offsets = get_offsets(column)
    sizes = np.diff(offsets)[rows]
    items = pa.ListViewArray.from_arrays(offsets[rows], sizes, column.values).flatten()
    return pa.ListArray.from_arrays(compute_offsets(sizes), items, column.type)


def wrap_in_list(values: pa.Array) -> pa.Array:
    """Return an array of one list that holds `values`, so that arrays of different lengths fit one record batch."""
    return pa.LargeListArray.from_arrays([0, len(values)], values)
