"""Batched encoding of text pairs, with sliding windows over a second text of any length."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from graphstore.arrays import concatenate_ranges
from graphstore.text.windows import Window, batch_similar_lengths, split_into_windows
from trainers.encoders.encoder import Encoder
from trainers.encoders.layers import recompute_activations

_BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}
"""Tokens per batch. Padding is the main overhead on a CPU, and small batches on a GPU."""
_MAX_TOKENS_WITHOUT_CHECKPOINTING = 16_384
"""Batches beyond this token count recompute their activations in the backward pass."""


class EncodedPairs(NamedTuple):
    pooled: torch.Tensor
    """[pairs, width]: the first token's last hidden state, averaged over the windows."""
    intermediate: torch.Tensor
    """[pairs, width]: the same at three quarters of the depth, where it is less task-specific."""
    tokens: torch.Tensor
    """[tokens, head_width]: the head's output for the concatenated second texts."""


def _discard_vectors(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.new_zeros(*vectors.shape[:-1], 0)


def encode_pairs(
    encoder: Encoder,
    first_ids: Sequence[np.ndarray],
    second_ids: Sequence[np.ndarray],
    head: Callable[[torch.Tensor], torch.Tensor] = _discard_vectors,
) -> EncodedPairs:
    """Encode at least one text pair.

    Args:
        encoder: The encoder to run.
        first_ids: Token ids without special tokens. Each is truncated to half of the encoder's maximum length.
        second_ids: Token ids without special tokens, of any length.
        head: Maps [..., width] to [..., head_width]. It is applied per batch of windows, so that the hidden states of a
            long text are never all in memory.
    """
    opening, middle, closing = (np.array(ids, int) for ids in (encoder.opening, encoder.middle, encoder.closing))
    prefixes = [np.concatenate([opening, ids[: encoder.longest_input // 2], middle]) for ids in first_ids]
    capacities = [encoder.longest_input - len(prefix) - len(closing) for prefix in prefixes]
    windows = [
        window for pair, ids in enumerate(second_ids) for window in split_into_windows(pair, len(ids), capacities[pair])
    ]

    def count_tokens(window: Window) -> int:
        return len(prefixes[window.text]) + window.stop - window.start + len(closing)

    def encode_batch(batch: list[Window]) -> tuple[torch.Tensor, torch.Tensor]:
        suffixes = [np.concatenate([second_ids[pair][start:stop], closing]) for pair, start, stop, _, _ in batch]
        layers = encoder([prefixes[window.text] for window in batch], suffixes)
        intermediate = layers[round(0.75 * (len(layers) - 1))]
        return torch.stack([layers[-1][:, 0], intermediate[:, 0]], 1).float(), head(layers[-1]).flatten(0, 1).float()

    device, outputs, pair_indices, output_offsets, token_count = encoder.network.device, [], [], {}, 0
    for batch in batch_similar_lengths(windows, count_tokens, _BATCH_TOKENS.get(device.type, _BATCH_TOKENS["cpu"])):
        for window in batch:
            pair_indices.append(window.text)
            output_offsets[window] = token_count + len(prefixes[window.text]) + window.keep_from - window.start
            token_count += count_tokens(batch[0])
        is_stored = token_count <= _MAX_TOKENS_WITHOUT_CHECKPOINTING or not torch.is_grad_enabled()
        outputs.append(encode_batch(batch) if is_stored else recompute_activations(encode_batch, batch, device))
    pooled, padded = map(torch.cat, zip(*outputs, strict=True))
    ranges = np.array([(output_offsets[window], window.keep_to - window.keep_from) for window in windows])
    token_indices = torch.as_tensor(concatenate_ranges(*ranges.T), device=device)
    sums = pooled.new_zeros(len(second_ids), *pooled.shape[1:])
    sums = sums.index_add(0, torch.tensor(pair_indices, device=device), pooled)
    means = sums / torch.as_tensor(np.bincount(pair_indices), device=device)[:, None, None]
    return EncodedPairs(means[:, 0], means[:, 1], padded.index_select(0, token_indices))
