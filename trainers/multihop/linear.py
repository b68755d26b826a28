"""Log-linear models over named features. `python -m pretraining.reader` fits the shipped weights."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

WEIGHTS_FILE = Path(__file__).with_name("reader.safetensors")

type Features = dict[str, float]
type Weights = dict[str, Features]
"""The weight of each feature, by model name."""


@functools.cache
def load_weights() -> Weights:
    """Return the shipped weights. The file has one vector per model, and the feature names in its metadata."""
    with safetensors.safe_open(WEIGHTS_FILE, "np") as file:
        names = json.loads(file.metadata()["features"])
        return {model: dict(zip(names[model], file.get_tensor(model).tolist(), strict=True)) for model in names}


def save_weights(weights: Weights, path: Path, credit: str) -> None:
    """Write `weights` to `path`, with `credit` for the training data in the metadata."""
    vectors = {model: np.array(list(values.values()), np.float32) for model, values in weights.items()}
    names = json.dumps({model: list(values) for model, values in weights.items()})
    path.write_bytes(safetensors.numpy.save(vectors, {"features": names, "credit": credit}))


def compute_logit(model: str, features: Mapping[str, float]) -> float:
    """Return the weighted sum of `features` under `model`. A feature that training did not see has weight 0."""
    weights = load_weights()[model]
    return float(sum(weights.get(name, 0.0) * value for name, value in features.items()))


def compute_probabilities(model: str, options: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Return the softmax [options] of the logits of `options` under `model`."""
    logits = np.array([compute_logit(model, features) for features in options])
    return np.exp(logits - np.logaddexp.reduce(logits))


def compute_probability(model: str, features: Mapping[str, float]) -> float:
    """Return the sigmoid of the logit of `features` under `model`."""
    return float(compute_probabilities(model, [features, {}])[0])
