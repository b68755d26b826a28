"""Splitting texts into overlapping encoder windows, and batching by length."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Window(NamedTuple):
    """The tokens `start:stop` of the text with index `text` are encoded; outputs `keep_from:keep_to` are kept."""

    text: int
    start: int
    stop: int
    keep_from: int
    keep_to: int


def split_into_windows(text_index: int, token_count: int, window_size: int) -> Iterator[Window]:
    """Yield windows of up to `window_size` tokens over the `token_count` tokens of the text `text_index`.

    Each token is kept once, with at least a sixteenth of a window of context on either side.
    """
    margin = max(window_size // 16, 1)
    keep_from = 0
    while keep_from < token_count:
        start = max(keep_from - margin, 0)
        stop = min(start + window_size, token_count)
        keep_to = token_count if stop == token_count else stop - margin
        yield Window(text_index, start, stop, keep_from, keep_to)
        keep_from = keep_to


def batch_by_length[Item](
    items: Iterable[Item], get_length: Callable[[Item], int], min_total_length: int
) -> Iterator[list[Item]]:
    """Batch `items` in order. A batch ends when its sum of `get_length` reaches `min_total_length`."""
    batch, total_length = [], 0
    for item in items:
        batch.append(item)
        total_length += get_length(item)
        if total_length >= min_total_length:
            yield batch
            batch, total_length = [], 0
    if batch:
        yield batch


def batch_similar_lengths(
    windows: list[Window], get_length: Callable[[Window], int], max_tokens: int
) -> Iterator[list[Window]]:
    """Batch `windows` by decreasing `get_length`, to minimize padding.

    A padded batch has at most `max_tokens` tokens, unless it is a single window.
    """
    ordered = sorted(windows, key=lambda window: -get_length(window))
    start = 0
    while start < len(ordered):
        batch_size = max(max_tokens // get_length(ordered[start]), 1)
        yield ordered[start : start + batch_size]
        start += batch_size
