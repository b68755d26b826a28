"""Find every signed sum of up to three operands that equals an answer."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from graphstore.arrays import concatenate_ranges
from graphstore.format.numeric import CONSTANTS, MAX_TERMS, format_number

MAX_SUMS = 10_000
"""The limit on sums of one length. Above it, matches are coincidences and are useless as labels."""
NO_SUMS = np.zeros((0, MAX_TERMS), np.int16)


def _sort_with_tags(keys: np.ndarray, tags: np.ndarray, key_bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort by `keys`, then by the ascending `tags`. Both are packed into one int64 if they fit, which is faster."""
    bits = int(tags[-1]).bit_length() if len(tags) else 0
    if key_bound << bits >= 1 << 62:
        order = np.argsort(keys, kind="stable")
        return keys[order], tags[order]
    keys <<= bits
    keys |= tags
    keys.sort()
    return keys >> bits, keys & (1 << bits) - 1


class SumFinder:
    """An index of single terms and pairs, sorted by value. A query takes one binary search per third term.

    Values are stored as integer multiples of a common unit, so arithmetic is exact.
    """

    def __init__(self, operands: Sequence[Fraction | int]) -> None:
        values = [*CONSTANTS, *operands]
        self._common_denominator = math.lcm(1000, *(value.denominator for value in values))
        scaled_values = [value.numerator * (self._common_denominator // value.denominator) for value in values]
        # Non-terminating decimals match an answer to three decimal places, so keys are then in thousandths.
        self._bucket = (
            self._common_denominator // 1000
            if pow(10, self._common_denominator.bit_length(), self._common_denominator)
            else 1
        )
        self._max_abs_sum = MAX_TERMS * max(map(abs, scaled_values)) + self._bucket
        # Index 0 is the empty term. Each value then appears twice, with each sign.
        signed = [0, *(sign * value for value in scaled_values for sign in (1, -1))]
        self._values = np.array(signed, np.int64 if self._max_abs_sum < 1 << 62 else object)
        indices = np.arange(len(signed), dtype=np.int16)
        self._terms = (indices + 1) // 2 * np.where(indices % 2, 1, -1).astype(np.int16)
        self._singles = 1 + np.argsort(self._values[1:] // self._bucket, kind="stable")
        self._single_keys = self._values[self._singles] // self._bucket
        # Rows are second terms, and columns the terms of earlier numbers.
        is_pair = (indices > 0) & (indices <= ((indices - 1) // 2 * 2)[:, None])
        keys = np.add.outer(self._values, self._values)[is_pair]
        keys = keys // self._bucket if self._bucket > 1 else keys
        self._pair_keys, self._pairs = _sort_with_tags(keys, np.flatnonzero(is_pair), self._max_abs_sum)

    def _find_key_ranges(self, keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `(start_indices, match_counts)` of the candidates in the sorted `keys` for each of `values`."""
        query_keys, tolerance = values // self._bucket, int(self._bucket > 1)
        start_indices = keys.searchsorted(query_keys - tolerance)
        return start_indices, keys.searchsorted(query_keys + tolerance, "right") - start_indices

    def find_sums(self, answer: Fraction) -> tuple[np.ndarray, bool]:
        """Return the sums equal to `answer`, shape [sum_count, MAX_TERMS], shortest first, and `is_truncated`."""
        target, remainder = divmod(answer.numerator * self._common_denominator, answer.denominator)
        if remainder or abs(target) > self._max_abs_sum:
            return NO_SUMS, False
        remainders = target - self._values
        (start_index,), (count,) = self._find_key_ranges(self._single_keys, remainders[:1])
        start_indices, counts = self._find_key_ranges(self._pair_keys, remainders)
        # A three-term sum is matched once per term, and kept only when the third term has the highest index.
        is_truncated = bool(counts[0] > MAX_SUMS or counts[1:].sum() > 3 * MAX_SUMS)
        if is_truncated:
            counts[int(counts[0] <= MAX_SUMS) :] = 0
        second_terms, first_terms = np.divmod(self._pairs[concatenate_ranges(start_indices, counts)], len(self._values))
        third_terms = np.repeat(np.arange(len(counts)), counts)
        keep_mask = (third_terms == 0) | (second_terms <= (third_terms - 1) // 2 * 2)
        indices = np.zeros((count + np.count_nonzero(keep_mask), MAX_TERMS), int)
        indices[:count, 0] = self._singles[start_index : start_index + count]
        indices[count:].T[:] = first_terms[keep_mask], second_terms[keep_mask], third_terms[keep_mask]
        if self._bucket > 1:
            totals, total_indices = np.unique(self._values[indices].sum(1), return_inverse=True)
            matches_answer = [
                format_number(Fraction(total, self._common_denominator)) == format_number(answer)
                for total in totals.tolist()
            ]
            indices = indices[np.array(matches_answer, bool)[total_indices]]
        return self._terms[indices], is_truncated
