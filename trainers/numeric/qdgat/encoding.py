"""Windowed encoding of a passage with its questions, which share one copy of the passage in the lower layers."""

import numpy as np
import torch

from graphstore.text.windows import split_into_windows
from trainers.encoders.encoder import Encoder
from trainers.numeric.batching import PassageGroup

_SHARED_PASSAGE_POSITION = 32
"""The position id at which a shared passage starts. Question lengths vary, and nearly all are shorter."""
_RESERVED_QUESTION_TOKENS = 64
"""The minimum reserved for the question, so that windows do not depend on the other questions of a batch."""


def count_shared_layers(encoder: Encoder, joint_layers: int | str) -> int:
    """Return the number of layers of `encoder` below the top `joint_layers`: a count, `half` or `all`."""
    if joint_layers == "all" or not encoder.is_like_bert:
        return 0
    layer_count = encoder.network.config.num_hidden_layers
    return layer_count // 2 if joint_layers == "half" else max(layer_count - int(joint_layers), 0)


def _get_skip_layer(encoder: Encoder) -> int:
    """Return the layer whose output is added to the top layer's, where fine-tuning makes all tokens similar."""
    return round(2 * encoder.network.config.num_hidden_layers / 3)


def _encode_jointly(encoder: Encoder, group: PassageGroup, window: np.ndarray) -> torch.Tensor:
    layers = encoder(group.question_ids, [np.array([*window, *encoder.closing])] * group.size)
    vectors = layers[-1] + layers[_get_skip_layer(encoder)]
    lengths = group.question_mask.sum(1, keepdims=True)
    token_indices = np.hstack([np.arange(group.passage_start) * group.question_mask, lengths + np.arange(len(window))])
    rows = torch.arange(group.size, device=vectors.device)[:, None]
    return vectors[rows, torch.as_tensor(token_indices, device=vectors.device)]


def _create_attention_bias(mask: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(np.where(mask, np.float32(0), np.float32(-1e9)), device=like.device)


def _encode_shared(
    encoder: Encoder, group: PassageGroup, window: np.ndarray, shared_layers: int, features: torch.Tensor | None
) -> torch.Tensor:
    """Encode one `window` of the passage, packed into one sequence with all questions in the `shared_layers`.

    In those layers the passage attends to itself, and each question to itself and the passage.
    """
    network, mask, prefix_size = encoder.network, group.question_mask, len(encoder.opening)
    passage = np.array([*encoder.opening, *window, *encoder.closing])
    rows, token_indices = np.nonzero(mask)
    sequence_ids = np.concatenate([np.full(len(passage), -1), rows])
    positions = [
        np.arange(prefix_size),
        _SHARED_PASSAGE_POSITION + np.arange(len(passage) - prefix_size),
        token_indices,
    ]
    inputs = {
        "input_ids": np.concatenate([passage, *group.question_ids]),
        "position_ids": np.concatenate(positions) + encoder.first_position,
        "token_type_ids": ((sequence_ids < 0) & (np.arange(len(sequence_ids)) >= prefix_size)) * encoder.second_segment,
    }
    vectors = network.embeddings(
        **{name: torch.as_tensor(ids[None], device=network.device) for name, ids in inputs.items()}
    )
    bias = _create_attention_bias((sequence_ids[:, None] == sequence_ids) | (sequence_ids < 0), vectors)[None, None]
    layers = [vectors]
    for layer in network.encoder.layer[:shared_layers]:
        layers.append(layer(layers[-1], bias))

    sources = np.zeros((group.size, group.passage_start + len(passage) - prefix_size), int)
    sources[rows, token_indices] = len(passage) + np.arange(len(rows))
    sources[:, group.passage_start :] = np.arange(prefix_size, len(passage))

    def unpack_questions(packed: torch.Tensor) -> torch.Tensor:
        return (
            packed[0].index_select(0, torch.as_tensor(sources.ravel(), device=packed.device)).view(*sources.shape, -1)
        )

    vectors = unpack_questions(layers[-1])
    if features is not None:
        vectors = vectors + torch.nn.functional.pad(features, (0, 0, 0, len(encoder.closing)))
    bias = _create_attention_bias(sources > 0, vectors)[:, None, None]
    for layer in network.encoder.layer[shared_layers:]:
        layers.append(vectors := layer(vectors, bias))
    skip_layer = _get_skip_layer(encoder)
    vectors = vectors + (unpack_questions(layers[skip_layer]) if skip_layer <= shared_layers else layers[skip_layer])
    return vectors[:, : group.passage_start + len(window)]


def encode_group(
    encoder: Encoder, group: PassageGroup, shared_layers: int, features: torch.Tensor | None
) -> torch.Tensor:
    """Return the hidden states [questions, tokens, width] of `group`. Question tokens are averaged over the windows.

    `features` [questions, tokens, width] are added after the lowest `shared_layers` layers of `encoder`.
    """
    ids, passage_start = group.passage.tokens.ids, group.passage_start
    question_length = max(passage_start, min(_RESERVED_QUESTION_TOKENS, encoder.longest_input // 2))
    reserved_tokens = (_SHARED_PASSAGE_POSITION if shared_layers else question_length) + len(encoder.closing)
    question_parts, passage_parts = [], []
    for _, start, stop, keep_from, keep_to in split_into_windows(0, len(ids), encoder.longest_input - reserved_tokens):
        if shared_layers:
            window_features = features
            if features is not None:
                passage_features = features[:, passage_start + start : passage_start + stop]
                window_features = torch.cat([features[:, :passage_start], passage_features], 1)
            vectors = _encode_shared(encoder, group, ids[start:stop], shared_layers, window_features)
        else:
            vectors = _encode_jointly(encoder, group, ids[start:stop])
        if stop - start == len(ids):
            return vectors
        question_parts.append(vectors[:, :passage_start])
        passage_parts.append(vectors[:, passage_start + keep_from - start : passage_start + keep_to - start])
    return torch.cat([torch.stack(question_parts).mean(0), *passage_parts], 1)
