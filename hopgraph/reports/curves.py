"""Computes the geometry of the training curves that chart.html renders."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_MAX_TICKS = 6


class Chart(NamedTuple):
    """Coordinates are in pixels from the top left of the plot area. A tick is `(coordinate, label)`."""

    size: tuple[int, int]
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    lines: dict[str, list[tuple[int, int]]]
    best_x: int
    has_legend: bool


def _compute_ticks(values: Sequence[float]) -> list[float]:
    """Return evenly spaced round numbers whose range includes `values` and 0."""
    low, high = min(*values, 0), max(*values, 0)
    span = high - low or 1
    unit = 10.0 ** math.floor(math.log10(span / _MAX_TICKS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * _MAX_TICKS >= span)
    return [index * step for index in range(math.floor(low / step), math.ceil((low + span) / step) + 1)]


def _build_chart(
    epochs: Sequence[float], series: Mapping[str, Sequence[float]], best_epoch: float, are_scores: bool
) -> Chart:
    width, height = 300 if are_scores else 390, 160
    x_ticks, y_ticks = (
        _compute_ticks(epochs),
        _compute_ticks([1] if are_scores else [value for line in series.values() for value in line]),
    )

    def scale_x(epoch: float) -> int:
        return round(width * epoch / x_ticks[-1])

    def scale_y(value: float) -> int:
        return round(height * (y_ticks[-1] - value) / (y_ticks[-1] - y_ticks[0]))

    return Chart(
        size=(width, height),
        x_ticks=[(scale_x(tick), f"{tick:g}") for tick in x_ticks],
        y_ticks=[(scale_y(tick), f"{tick:.0%}" if are_scores else f"{tick:g}") for tick in y_ticks],
        lines={name: list(zip(map(scale_x, epochs), map(scale_y, line), strict=True)) for name, line in series.items()},
        best_x=scale_x(best_epoch),
        has_legend=are_scores,
    )


def build_training_charts(log: Sequence[Mapping[str, Any]], best_epoch: float) -> dict[str, Chart]:
    """Return the chart `loss`, and `dev` if `log` has dev scores. Both mark `best_epoch`."""
    epochs = [entry["epoch"] for entry in log]
    scores = {
        name: [entry["dev"][name] for entry in log]
        for name, last_score in log[-1]["dev"].items()
        if last_score is not None
    }
    charts = {"loss": _build_chart(epochs, {"loss": [entry["loss"] for entry in log]}, best_epoch, False)}
    return charts | ({"dev": _build_chart(epochs, scores, best_epoch, True)} if scores else {})
