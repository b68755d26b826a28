"""Type aliases of `ask`. They are evaluated lazily, so this module imports neither Arrow nor torch."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

    from trainers.metrics.scoring import Prediction

type Question = str | Mapping[str, object]
"""The text of a question, or a record of a JSON Lines question file."""
type Reasoner = Callable[[pa.RecordBatch, Prediction], Mapping[str, object]]
"""Converts a batch of one row and its prediction to the `reasoning` of an answer."""
