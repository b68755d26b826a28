"""The decision for a `kb` question, and the row of a question that has no graph."""

from dataclasses import dataclass

import pyarrow as pa

from graphstore.format import kb
from trainers.inference.decision import UNKNOWN_ENTITY, Decision, Reject, get_reject_status


@dataclass(frozen=True)
class KbDecision(Decision):
    """The `row` and `prediction` of an answer may be those of an expanded graph or of a reworded question.

    A `prediction` of `planner` has the key `program`.
    """

    is_derived: bool = False
    """Whether the answer is a count, "yes" or "no" that is derived from the predicted entities."""
    explained_index: int = 0
    """The index of the predicted entity whose path explains the answer."""
    is_truncated: bool = False


def create_row_without_graph(question: Reject) -> pa.RecordBatch:
    """Return a row with the `question` of a record, and with its `id`, `position` and `answers` if it has them."""
    answers = question.get("answers")
    fields = {field.name: list[int]() for field in kb.SCHEMA if pa.types.is_list(field.type)}
    fields |= dict.fromkeys(("answer_entities", "answer_nodes"), [kb.NOT_FOUND] * len(answers or ()))
    header = {"id": question.get("id") or "", "position": question.get("position", 0), "question": question["question"]}
    return pa.RecordBatch.from_pylist([fields | header | {"answers": answers}], kb.SCHEMA)


def create_reject_row(reject: Reject) -> pa.RecordBatch | None:
    """Return the row of `reject` if it only lacks a topic, and None if it is malformed."""
    return create_row_without_graph(reject) if get_reject_status(reject["reason"]) == UNKNOWN_ENTITY else None
