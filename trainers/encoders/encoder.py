"""A transformer encoder and its tokenizer. A run stores both, so loading the run downloads nothing."""

import inspect
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import torch
import transformers
from tokenizers import Encoding, Tokenizer

from graphstore.errors import InputError
from graphstore.text.windows import batch_by_length
from trainers.encoders import attention
from trainers.encoders.pretrained import disable_transformers_logging, load_pretrained
from trainers.encoders.scratch import create_scratch_encoder

SCRATCH = "scratch"
_MAX_INPUT_TOKENS = 512
_TOKENIZER_BATCH_CHARACTERS = 1 << 20
_BERT_LIKE_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")
_UNSAFE_KEY_PARTS = ("implementation", "auto_map", "quantization", "name_or_path")
"""Substrings of the config keys that refer to remote code or to a path. A stored run may not set them."""


class Tokens(NamedTuple):
    """The token ids of one text and their character offsets, each [tokens]."""

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def find_tokens_at(self, offsets: np.ndarray) -> np.ndarray:
        """Return the index of the token that contains each of the character `offsets`, or else of the next token."""
        return self.ends.searchsorted(offsets, side="right").clip(max=len(self.ids) - 1)

    def find_tokens_before(self, offsets: np.ndarray) -> np.ndarray:
        """Return the index of the last token that starts before each of the character `offsets`."""
        return (self.starts.searchsorted(offsets) - 1).clip(min=0)


def _sanitize_config(config: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in config.items() if not any(part in key for part in _UNSAFE_KEY_PARTS)}


class EncoderAssets(TypedDict):
    config: dict[str, object]
    """The transformers config."""
    tokenizer: str
    """The serialized tokenizer."""


class InitialEncoder(NamedTuple):
    assets: EncoderAssets
    weights: dict[str, torch.Tensor]
    head: list[torch.nn.Linear]
    """The linear layers of the pretrained pooler and task head, in order."""


def load_initial_encoder(name: str, texts: Iterable[str]) -> InitialEncoder:
    """Load the config, tokenizer and weights from which training starts.

    Args:
        name: A hub model, a local directory or `scratch`.
        texts: Training texts for the tokenizer. Only `scratch` reads them.
    """
    tokenizer: Tokenizer | None
    if name == SCRATCH:
        tokenizer, network = create_scratch_encoder(texts)
    else:
        wrapper, network = load_pretrained(name, "an encoder")
        tokenizer = getattr(wrapper, "backend_tokenizer", None)
        if network.config.is_encoder_decoder or not tokenizer or not tokenizer.num_special_tokens_to_add(True):
            raise InputError(f"{name!r} is not an encoder like BERT with a fast tokenizer; choose another --encoder")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    config = _sanitize_config(json.loads(network.config.to_json_string(use_diff=False)))
    base_model = network.base_model
    children = [getattr(base_model, "pooler", None), *network.children()] if base_model is not network else []
    layers = [layer for child in children if child not in (None, base_model) for layer in child.modules()]
    head = [layer for layer in layers if isinstance(layer, torch.nn.Linear)]
    return InitialEncoder({"config": config, "tokenizer": tokenizer.to_str()}, base_model.state_dict(), head)


class Encoder(torch.nn.Module):
    """Encodes text pairs as `opening + first text + middle + second text + closing`.

    `opening`, `middle` and `closing` are the tokenizer's special token ids, such as `[CLS]`, `[SEP]` and `[SEP]`.
    `width` is the hidden size, `padding` the padding token id, and `longest_input` the maximum sequence length.

    `dropout` overrides every dropout rate of the config in `assets`.
    """

    def __init__(self, assets: EncoderAssets, dropout: float) -> None:
        super().__init__()
        disable_transformers_logging()
        stored = _sanitize_config(assets["config"])
        dropout_rates = {key: dropout for key, value in stored.items() if "dropout" in key and isinstance(value, float)}
        config = transformers.AutoConfig.for_model(**stored | dropout_rates)
        self.is_like_bert: bool = config.model_type in _BERT_LIKE_MODEL_TYPES
        self.network = transformers.AutoModel.from_config(
            config,
            trust_remote_code=False,
            dtype=torch.float32,
            attn_implementation=attention.NAME if self.is_like_bert else None,
        )
        if getattr(self.network, "pooler", None) is not None:
            self.network.pooler = None
        self.width: int = config.hidden_size
        self.padding: int = getattr(config, "pad_token_id", None) or 0
        # RoBERTa's position ids start at padding_idx + 1.
        padding_index = getattr(getattr(self.network, "embeddings", None), "padding_idx", None)
        self.first_position: int = 0 if padding_index is None else padding_index + 1
        position_count = getattr(config, "max_position_embeddings", _MAX_INPUT_TOKENS) - self.first_position
        self.longest_input: int = min(position_count, _MAX_INPUT_TOKENS)
        self._takes_segments = "token_type_ids" in inspect.signature(self.network.forward).parameters

        self.tokenizer = Tokenizer.from_str(assets["tokenizer"])
        self.tokenizer.encode_special_tokens = True  # Tokenize a literal `[SEP]` in the input as plain text.
        probe = self.tokenizer.encode("a", "b")
        first, second = (
            [index for index, sequence_id in enumerate(probe.sequence_ids) if sequence_id == expected_id]
            for expected_id in (0, 1)
        )
        self.opening, self.middle = probe.ids[: first[0]], probe.ids[first[-1] + 1 : second[0]]
        self.closing = probe.ids[second[-1] + 1 :]
        self.second_segment: int = probe.type_ids[second[0]] if getattr(config, "type_vocab_size", 0) > 1 else 0

    def load_initial_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """Load the entries of the state dict `weights` that the network uses."""
        self.network.load_state_dict({name: weights[name] for name in self.network.state_dict()})

    def suggest_learning_rate(self) -> float:
        """Wider encoders need lower rates: 1.5e-4 at MiniLM's 384, 3e-5 at 768, 1.6e-5 at RoBERTa-large's 1,024."""
        return 1.5e-4 * min(384 / self.width, 1.0) ** 2.3

    def _to_tokens(self, encoding: Encoding, max_tokens: int | None = None) -> Tokens:
        # An empty text gets one padding token, so that every offset maps to a token.
        ids, offsets = encoding.ids[:max_tokens] or [self.padding], encoding.offsets[:max_tokens] or [(0, 0)]
        flat_offsets = np.fromiter(itertools.chain.from_iterable(offsets), int, 2 * len(ids))
        return Tokens(np.array(ids), *flat_offsets.reshape(-1, 2).T.copy())

    def tokenize(self, text: str, max_tokens: int | None = None) -> Tokens:
        """Tokenize `text` without special tokens, and keep the first `max_tokens`."""
        return self._to_tokens(self.tokenizer.encode(text, add_special_tokens=False), max_tokens)

    def tokenize_all(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize each distinct text of `texts` once, on all cores. Batching bounds the memory of the encodings."""
        tokens_by_text: dict[str, Tokens] = {}
        for batch in batch_by_length(dict.fromkeys(texts), len, _TOKENIZER_BATCH_CHARACTERS):
            encodings = self.tokenizer.encode_batch(batch, add_special_tokens=False)
            tokens_by_text.update(zip(batch, map(self._to_tokens, encodings), strict=True))
        return [tokens_by_text[text] for text in texts]

    def forward(self, first_ids: Sequence[np.ndarray], second_ids: Sequence[np.ndarray]) -> Sequence[torch.Tensor]:
        """Return the hidden states [pairs, tokens, width] of the embeddings and of each layer, padded on the right.

        `first_ids` and `second_ids` hold the token ids of each pair, including special tokens.
        """
        first_lengths = np.array([len(first) for first in first_ids])[:, None]
        lengths = first_lengths + np.array([len(second) for second in second_ids])[:, None]
        positions = np.arange(lengths.max())
        ids = np.full((len(first_ids), len(positions)), self.padding)
        pairs = zip(first_ids, second_ids, strict=True)
        ids[positions < lengths] = np.concatenate([part for pair in pairs for part in pair])
        inputs = {"input_ids": ids, "attention_mask": positions < lengths}
        if self._takes_segments:
            inputs["token_type_ids"] = (positions >= first_lengths) * self.second_segment
        device = self.network.device
        tensors = {name: torch.as_tensor(array, dtype=torch.long, device=device) for name, array in inputs.items()}
        output = self.network(**tensors, output_hidden_states=True)
        return [*output.hidden_states[:-1], output.last_hidden_state]
