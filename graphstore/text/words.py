"""Tokenization for title matching, which ignores case, accents, punctuation and HTML entities.

Each word is hashed to a 64-bit key, so that matching is vectorized. Stored indexes contain these keys: a change to the
folding or to the hash requires a new format version.
"""

import functools
import html
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import concatenate_ranges

_SPACE, _DROPPED = ord(" "), 1
_SOFT_HYPHEN = "\u00ad"
# These letters have no Unicode decomposition.
_STROKED_LETTERS = str.maketrans("\u00f8\u0142\u0111\u00f0\u0127\u0131", "olddhi")
_ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,30});")
_FOLDED = np.zeros(0x110000, np.uint32)
"""The folded form of each code point, or 0 if it has not been computed yet."""
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_POSTING_BITS = 34


@functools.lru_cache(2)
def _compute_powers(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `size` powers of `_HASH_MULTIPLIER` and of its inverse, modulo 2^64."""
    inverse = np.uint64(pow(int(_HASH_MULTIPLIER), -1, 2**64))
    return np.cumprod(np.full(size, _HASH_MULTIPLIER)), np.cumprod(np.full(size, inverse))


def _fold_character(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Cf"):
        return _DROPPED
    if not character.isalnum():
        return _SPACE
    first = unicodedata.normalize("NFKD", character).casefold()[0].translate(_STROKED_LETTERS)
    # A Hangul syllable decomposes into letters, and the first alone would not identify it.
    return ord(first if first.isalnum() and not "\uac00" <= character <= "\ud7a3" else character)


def _fold_code_points(codes: np.ndarray) -> np.ndarray:
    folded = _FOLDED.take(codes)
    if folded.all():
        return folded
    for code in np.unique(codes[folded == 0]).tolist():
        _FOLDED[code] = _fold_character(chr(code))
    return _FOLDED.take(codes)


def unescape_html(text: str, keep_length: bool = False) -> str:
    """Decode the HTML entities of `text` that end in a semicolon. `html.unescape` also finds one in "Law&order".

    With `keep_length`, each result is padded with soft hyphens, so that offsets remain valid.
    """

    def decode_entity(entity: re.Match[str]) -> str:
        return html.unescape(entity[0]).ljust(len(entity[0]) if keep_length else 0, _SOFT_HYPHEN)

    return _ENTITY.sub(decode_entity, text) if "&" in text else text


def combine_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Hash each pair of keys or integers of `first` and `second` to one uint64 key."""
    mixed = first.astype(np.uint64, copy=False) * _HASH_MULTIPLIER
    return (mixed ^ (mixed >> np.uint64(31))) * _HASH_MULTIPLIER + second.astype(np.uint64, copy=False)


def mix_keys(keys: np.ndarray) -> np.ndarray:
    """Permute the uint64 `keys`, so that each bit of a result depends on all bits of its key."""
    mixed = (keys ^ (keys >> np.uint64(32))) * _HASH_MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(29))) * _HASH_MULTIPLIER
    return mixed ^ (mixed >> np.uint64(32))


def find_key_ranges(sorted_keys: np.ndarray, query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search `sorted_keys` for `query_keys`.

    Return `(query_indices, start_indices, match_counts)` for each query key with a match, ordered by key.
    """
    query_indices = np.arange(len(query_keys))
    if len(sorted_keys) < len(query_keys):  # A hash filter avoids most searches.
        mask = (16 << len(sorted_keys).bit_length()) - 1
        hash_filter = np.zeros(mask + 1, bool)
        hash_filter[sorted_keys.view(np.int64) & mask] = True
        query_indices = np.flatnonzero(hash_filter.take(query_keys.view(np.int64) & mask))
    query_indices = query_indices[np.argsort(query_keys[query_indices])]  # Sorted searches are cache-friendly.
    query_keys = query_keys[query_indices]
    start_indices = sorted_keys.searchsorted(query_keys)
    hits = (
        np.flatnonzero(sorted_keys.take(start_indices, mode="clip") == query_keys)
        if len(sorted_keys)
        else query_indices[:0]
    )
    return (
        query_indices[hits],
        start_indices[hits],
        sorted_keys.searchsorted(query_keys[hits], "right") - start_indices[hits],
    )


def find_keys(sorted_keys: np.ndarray, query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair of equal keys as indices into `query_keys` and into `sorted_keys`, ordered by key."""
    query_indices, start_indices, match_counts = find_key_ranges(sorted_keys, query_keys)
    return np.repeat(query_indices, match_counts), concatenate_ranges(start_indices, match_counts)


def is_among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return `np.isin(keys, others)`, several times faster."""
    is_member = np.zeros(len(keys), bool)
    is_member[find_key_ranges(np.sort(others), keys)[0]] = True
    return is_member


def sort_postings(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `keys` and `values`, sorted by key and then by value, several times faster than by `np.lexsort`.

    There are fewer than 2^29 `keys`, and `values` are non-negative integers below 2^34.
    """
    order = np.argsort(keys)
    keys, packed = keys.take(order), np.zeros(len(keys), np.int64)
    np.cumsum(keys[1:] != keys[:-1], out=packed[1:])
    packed <<= _POSTING_BITS
    packed |= values.take(order)
    packed.sort()
    packed &= (1 << _POSTING_BITS) - 1
    return keys, packed


def _join_texts(texts: Sequence[str] | pa.Array) -> tuple[str, np.ndarray]:
    """Return `texts`, each after a line feed and with two at the end, and the length of each."""
    if not isinstance(texts, pa.Array):
        return "\n".join(["", *texts, "\n"]), np.fromiter(map(len, texts), np.int64, len(texts))
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), pa.scalar("\n", texts.type))
    return f"\n{joined[0].as_py()}\n\n", pc.utf8_length(texts).to_numpy()


class TokenizedTexts:
    """The words of several texts. Offsets index `characters`, in which a line feed precedes each text.

    `keys`, `starts`, `ends`, `lengths` (in folded letters) and `text_of` (the text index) have shape [word_count].
    """

    def __init__(self, texts: Sequence[str] | pa.Array) -> None:
        joined, text_lengths = _join_texts(texts)
        codes = np.frombuffer(unescape_html(joined, keep_length=True).encode("utf-32-le", "replace"), np.uint32)
        self.characters = codes.view("U1")
        self.text_starts = np.cumsum(np.append(1, text_lengths + 1))
        folded = _fold_code_points(codes)
        dropped = np.flatnonzero(folded == _DROPPED)
        self._folded = folded = np.delete(folded, dropped) if len(dropped) else folded
        is_letter = folded != _SPACE
        boundaries = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
        self._folded_starts, self.lengths = boundaries[::2], boundaries[1::2] - boundaries[::2]
        if len(dropped):
            boundaries = boundaries + np.searchsorted(dropped - np.arange(len(dropped)), boundaries, "right")
        self.starts, self.ends = boundaries[::2], boundaries[1::2]
        self.text_of = self.get_part_indices(self.text_starts[:-1])
        # A key is a polynomial hash of the letters, so the key of any substring follows from the prefix sums.
        powers, self._inverse_powers = _compute_powers(1 << max(len(folded).bit_length(), 19))
        self._prefix_sums = folded * powers[: len(folded)]
        np.cumsum(self._prefix_sums, out=self._prefix_sums)
        self.keys = self._compute_keys(self._folded_starts, self.lengths)

    def _compute_keys(self, folded_starts: np.ndarray, letter_count: np.ndarray | int) -> np.ndarray:
        previous = folded_starts - 1
        return (
            self._prefix_sums.take(previous + letter_count) - self._prefix_sums.take(previous)
        ) * self._inverse_powers.take(previous)

    def __len__(self) -> int:
        return len(self.keys)

    def get_part_indices(self, part_starts: np.ndarray) -> np.ndarray:
        """Return for each word the index of the last offset in `part_starts` that is at or before its start."""
        counts = np.diff(self.starts.searchsorted(part_starts), append=len(self.starts))
        return np.repeat(np.arange(len(part_starts)), counts)

    def compute_affix_keys(self, word_indices: np.ndarray, letter_count: np.ndarray | int, last: bool) -> np.ndarray:
        """Hash the first, or with `last` the final, `letter_count` letters of words that have at least that many."""
        return self._compute_keys(
            self._folded_starts[word_indices] + (self.lengths[word_indices] - letter_count if last else 0), letter_count
        )

    def compute_text_keys(self) -> np.ndarray:
        """Hash the letters of each text, regardless of its word boundaries. A text of one word gets that word's key."""
        offsets = np.append(0, np.cumsum(self.lengths))
        first_words = self.text_of.searchsorted(np.arange(len(self.text_starts)))
        exponents = offsets[:-1] - offsets[first_words][self.text_of]
        sums = np.zeros(len(self) + 1, np.uint64)
        np.cumsum(self.keys * _HASH_MULTIPLIER ** exponents.astype(np.uint64), out=sums[1:])
        return np.diff(sums[first_words])

    def get_spellings(self, word_indices: np.ndarray) -> list[str]:
        """Return the folded text of the words at `word_indices`."""
        with_spaces = concatenate_ranges(self._folded_starts[word_indices], self.lengths[word_indices] + 1)
        return self._folded.take(with_spaces).tobytes().decode("utf-32-le").split()
