"""Compiled loops over the buffers of Arrow string arrays."""

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets
from graphstore.compiled import compile_kernel
from graphstore.text.words import mix_keys

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def get_string_buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the 64-bit offsets and the bytes of `strings`. They are read-only, so numba compiles once."""
    strings = strings.cast(pa.large_string())
    views = get_offsets(strings), np.frombuffer(strings.buffers()[2] or b"", np.uint8)
    for view in views:
        view.flags.writeable = False
    return views


@compile_kernel
def _hash_bytes(offsets: np.ndarray, data: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        value = _FNV_OFFSET
        for byte in data[offsets[row] : offsets[row + 1]]:
            value = (value ^ np.uint64(byte)) * _FNV_PRIME
        hashes[row] = value


def hash_strings(strings: pa.Array) -> np.ndarray:
    """Return a uniform uint64 hash of each of `strings`, which is the same in every process."""
    hashes = np.empty(len(strings), np.uint64)
    _hash_bytes(*get_string_buffers(strings), hashes)
    return mix_keys(hashes)
