"""Maximum-likelihood fitting of a log-linear model that chooses among options."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from trainers.multihop.linear import Features

_FOLD_COUNT = 5


class Choice(NamedTuple):
    options: Sequence[Features]
    is_right: Sequence[bool]
    weight: float = 1.0

    @classmethod
    def from_label(cls, features: Features, label: bool, weight: float = 1.0) -> Choice:
        """Return a logistic regression example."""
        return cls([features, {}], [label, not label], weight)


def fit_weights(name: str, choices: Sequence[Choice], penalty: float = 1.0) -> Features:
    """Maximize the probability of the right options of `choices`, with an L2 `penalty`. Print cross-validation."""
    choices = [choice for choice in choices if any(choice.is_right)]
    options = [option for choice in choices for option in choice.options]
    columns = {feature: index for index, feature in enumerate(sorted({key for option in options for key in option}))}
    cells = [(value, row, columns[key]) for row, option in enumerate(options) for key, value in option.items()]
    values, *coordinates = zip(*cells, strict=True)
    matrix = sparse.csr_array((values, coordinates), (len(options), len(columns)), dtype=float)
    sizes = np.array([len(choice.options) for choice in choices])
    starts, is_right = sizes.cumsum() - sizes, np.concatenate([choice.is_right for choice in choices])
    choice_weights = np.array([choice.weight for choice in choices])

    def compute_loss(weights: np.ndarray, scales: np.ndarray) -> tuple[float, np.ndarray]:
        logits = matrix @ weights
        right_logits = np.where(is_right, logits, -np.inf)
        total, right_total = (np.logaddexp.reduceat(part, starts) for part in (logits, right_logits))
        errors = np.exp(logits - total.repeat(sizes)) - np.exp(right_logits - right_total.repeat(sizes))
        loss = scales @ (total - right_total) + penalty / 2 * weights @ weights
        return loss, (errors * scales.repeat(sizes)) @ matrix + penalty * weights

    def minimize_loss(scales: np.ndarray) -> np.ndarray:
        return optimize.minimize(compute_loss, np.zeros(len(columns)), (scales,), "L-BFGS-B", jac=True).x

    hits, folds = [], np.arange(len(choices)) % _FOLD_COUNT
    for fold in range(_FOLD_COUNT):
        logits = np.split(matrix @ minimize_loss(choice_weights * (folds != fold)), starts[1:])
        hits += [choices[index].is_right[logits[index].argmax()] for index in np.flatnonzero(folds == fold)]
    print(f"{name}: {len(choices):,} examples, {len(columns):,} weights, cross-validated accuracy {np.mean(hits):.1%}")
    return dict(zip(columns, minimize_loss(choice_weights).tolist(), strict=True))
