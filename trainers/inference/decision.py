"""The typed result of inference: an answer or an abstention. This module does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal

import pyarrow as pa

from trainers.metrics.scoring import Prediction

type Status = Literal["answered", "unsupported", "unknown_entity", "bad_question"]
type Reject = Mapping[str, Any]
"""A line of rejects.jsonl: a question for which the builder made no graph."""

ANSWERED: Final = "answered"
UNSUPPORTED: Final = "unsupported"
UNKNOWN_ENTITY: Final = "unknown_entity"
BAD_QUESTION: Final = "bad_question"
TRUNCATION_NOTE = "the search reached its size limit, so answers may be missing"

_LINKING_FAILURES = ("unknown_topic", "ambiguous_topic", "no_topic", "too_many_topics")


@dataclass(frozen=True)
class Decision:
    """Whether one question is answered, and with what."""

    row: pa.RecordBatch
    """The question's graph, as a batch of one row."""
    prediction: Prediction
    """The model's output for `row`. A custom model may add any keys."""
    status: Status = ANSWERED
    answers: Sequence[str] = ()
    """Best first. For an abstention, the guess that is withheld, if any."""
    score: float = 0.0
    abstention_reason: str = ""
    suggestions: Sequence[str] = ()
    """Entity names that resemble an unknown one."""
    notes: Sequence[str] = ()


def get_reject_status(reason: str) -> Status:
    """Return the status of a question that the graph builder rejected for `reason`."""
    return UNKNOWN_ENTITY if reason in _LINKING_FAILURES else BAD_QUESTION
