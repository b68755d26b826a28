"""The network that scores a candidate as the next paragraph of a chain. `pretraining.retriever` trains it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np
import safetensors.numpy

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")

type Weights = Mapping[str, np.ndarray]


def get_weights_path(has_embeddings: bool) -> Path:
    return WEIGHTS_DIRECTORY / f"{'hybrid' if has_embeddings else 'lexical'}.safetensors"


@functools.cache
def load_weights(has_embeddings: bool) -> Weights:
    weights = safetensors.numpy.load_file(get_weights_path(has_embeddings))
    return {name: values.astype(np.float64) for name, values in weights.items()}


def compute_logits(weights: Weights, nodes: np.ndarray, pairs: np.ndarray, library: ModuleType = np) -> np.ndarray:
    """Return the log odds that each candidate is evidence, with shape [..., candidate_count].

    Args:
        weights: The parameters.
        nodes: The features of the candidates, with shape [..., candidate_count, node_feature_count].
        pairs: Their features with each paragraph of the chain, with shape [..., chain_length, candidate_count,
            pair_feature_count].
        library: `numpy`, or `torch` if the other arguments are tensors.
    """
    hidden = (nodes @ weights["node"] + weights["node_bias"]).clip(0) @ weights["node_hidden"] + weights["hidden_bias"]
    if pairs.shape[-3]:
        messages = library.amax(pairs @ weights["pair"], -3) + nodes @ weights["gate"] + weights["pair_bias"]
        hidden = hidden + messages.clip(0) @ weights["pair_hidden"]
    return hidden.clip(0) @ weights["output"] + nodes @ weights["linear"] + weights["output_bias"]
