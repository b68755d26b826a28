"""Sorting and deduplicating the triples and names of one partition."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def argsort_rows(*columns: np.ndarray) -> np.ndarray:
    """Return the stable order of the rows of `columns` (non-negative 32-bit integers, most significant first).

    Each pass packs as many columns as fit, and the row index, into 64-bit keys. numpy sorts those with SIMD, several
    times faster than `np.lexsort` and in less memory.
    """
    order = rows = np.arange(len(columns[0]), dtype=np.uint32)
    remaining = [(column, int(np.ptp(column)).bit_length()) for column in columns] if len(rows) else []
    row_bits = len(rows).bit_length()
    while remaining:
        keys, used_bits = np.zeros(len(rows), np.uint64), row_bits
        while remaining and used_bits + remaining[-1][1] <= 64:
            column, bits = remaining.pop()
            keys |= np.left_shift(column - column.min(), used_bits, dtype=np.uint64, casting="unsafe")
            used_bits += bits
        keys = keys if order is rows else keys.take(order)
        keys |= rows
        keys.sort()
        keys &= np.uint64((1 << row_bits) - 1)
        order = keys.astype(np.uint32) if order is rows else order.take(keys.view(np.int64))
    return order


def mark_run_starts(order: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Return, for the rows of `columns` taken in `order`, whether each differs from its predecessor."""
    differs = np.zeros(len(order), bool)
    differs[:1] = True
    for column in columns:
        values = column.take(order)
        differs[1:] |= values[1:] != values[:-1]
    return differs


def find_distinct_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first occurrence of each row of `columns`, sorted by row, and the other indices."""
    order = argsort_rows(*columns)
    is_new = mark_run_starts(order, *columns)
    return order[is_new], order[~is_new]


def deduplicate_rows(*columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the sorted distinct rows of `columns`."""
    indices = find_distinct_rows(*columns)[0]
    return tuple(column[indices] for column in columns)


def deduplicate_names(names: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the sorted distinct `names`, and the index among them of each input name."""
    if not len(names):
        return pa.array([], names.type), np.zeros(0, np.int32)
    chunks = names.dictionary_encode().chunks  # They share one dictionary.
    order = pc.sort_indices(chunks[0].dictionary).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return chunks[0].dictionary.take(order), np.concatenate([ranks.take(chunk.indices) for chunk in chunks])
