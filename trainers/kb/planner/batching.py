"""Pads linked questions and their traces to tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from trainers.kb.planner.grammar import ITEM_ROLES, KEYWORD_ACTIONS, KEYWORDS
from trainers.kb.planner.linking import LinkedQuestion
from trainers.kb.planner.traces import Trace

_LITERAL_TOKENS = 3


class Example(NamedTuple):
    question: LinkedQuestion
    right_traces: Sequence[Trace]
    wrong_traces: Sequence[Trace] = ()


class QuestionBatch(NamedTuple):
    """`B` questions of up to `T` tokens, `N` items and `L` literals. Token id 0 is padding."""

    token_ids: torch.Tensor
    token_shapes: torch.Tensor
    names: torch.Tensor
    """[name_count, name_length] token ids of the distinct item names."""
    items: torch.Tensor
    """[B, N, 6]: 1 unless padding, the row of `names`, the kind, the role, and the indices of owner and target."""
    matches: torch.Tensor
    literals: torch.Tensor
    """[B, L, 6]: start, end, kind, and the first token ids of the value."""


class TraceBatch(NamedTuple):
    """Up to `P` traces of up to `S` steps for each question."""

    steps: torch.Tensor
    """[B, P, S, 3]: kind, focus and action. Action 0 is padding."""
    options: torch.Tensor
    """[option_count, 5]: question, trace, step, action and feature."""
    labels: torch.Tensor
    """[B, P]: 1 for a right trace, -1 for a wrong one, and 0 for padding."""


def move_batch[BatchT: (QuestionBatch, TraceBatch)](batch: BatchT, device: torch.device) -> BatchT:
    return type(batch)(*(tensor.to(device, non_blocking=True).long() for tensor in batch))


def pad_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack `arrays`, after padding each axis with zeros to its greatest length."""
    padded = np.zeros((len(arrays), *np.max([array.shape for array in arrays], 0)), arrays[0].dtype)
    for target, array in zip(padded, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return padded


def _describe_literals(question: LinkedQuestion) -> np.ndarray:
    rows = np.zeros((len(question.literals), 3 + _LITERAL_TOKENS), np.int32)
    for row, (start, end, value, _, kind) in zip(rows, question.literals, strict=True):
        tokens = question.catalog.lexicon.tokenize_name(str(value).removesuffix(".0"))[:_LITERAL_TOKENS]
        row[: 3 + len(tokens)] = start, end, kind, *tokens
    return rows


def batch_questions(questions: Sequence[LinkedQuestion]) -> QuestionBatch:
    name_rows: dict[str, int] = {}
    item_tables = []
    for question in questions:
        catalog, items = question.catalog, question.items
        rows = [name_rows.setdefault(catalog.names[item], len(name_rows)) for item in items.tolist()]
        positions = items.searchsorted([catalog.owners[items], catalog.targets[items]])
        item_tables.append(np.column_stack([np.ones(len(rows), int), rows, catalog.features[items], *positions]))
    lexicon = questions[0].catalog.lexicon
    arrays = (
        [question.token_ids for question in questions],
        [question.token_shapes for question in questions],
        [np.array([lexicon.start_id, *lexicon.tokenize_name(name), lexicon.end_id]) for name in name_rows],
        item_tables,
        [question.matches for question in questions],
        [_describe_literals(question) for question in questions],
    )
    return QuestionBatch(*(torch.from_numpy(pad_arrays(group)) for group in arrays))


def batch_traces(examples: Sequence[Example]) -> TraceBatch:
    """Renumber the literals of each example to follow the padded items."""
    item_count = max(len(example.question.items) for example in examples)
    steps, options, labels = [], [], []
    for index, (question, right_traces, wrong_traces) in enumerate(examples):
        traces = [*right_traces, *wrong_traces]
        question_steps = pad_arrays([trace.steps for trace in traces])
        question_options = np.concatenate(
            [
                np.column_stack([np.full((len(t.options), 2), (index, i), np.int16), t.options])
                for i, t in enumerate(traces)
            ]
        )
        first_literal = len(KEYWORDS) + len(ITEM_ROLES) * len(question.items)
        for actions in (question_steps[..., 2], question_options[:, 3]):
            actions[actions >= first_literal] += len(ITEM_ROLES) * (item_count - len(question.items))
        steps.append(question_steps)
        options.append(question_options)
        labels.append(np.repeat([1, -1], [len(right_traces), len(wrong_traces)]))
    assert KEYWORD_ACTIONS["start"] == 0, "padding must be an action that is never chosen"
    return TraceBatch(*map(torch.from_numpy, (pad_arrays(steps), np.concatenate(options), pad_arrays(labels))))
