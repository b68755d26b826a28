"""The topics of a batch of questions: the explicit ones or, if a question has none, those from entity linking."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import compute_offsets, concatenate_ranges
from graphstore.kb.lookup import AMBIGUOUS, NameIndex, RaggedArray
from pipelines.kb.labels import replace_unknown_ids
from pipelines.kb.topics.linking import LinkedTopics, Linker, LinkingFailure, Topic

_LINKING_BATCH_SIZE = 256


class Topics(NamedTuple):
    entities: RaggedArray
    mention_starts: np.ndarray
    mention_ends: np.ndarray
    failures: dict[int, LinkingFailure]
    """By row. These questions have no topics."""
    warnings: dict[int, LinkingFailure]
    """By row. These questions have topics, and also a name that is not in the KB."""

    def exclude_failures(self, failures: dict[int, LinkingFailure]) -> tuple[Topics, np.ndarray]:
        """Return the topics of the rows that are not in `failures`, and a mask of those rows."""
        row_mask = np.ones(len(self.entities.offsets) - 1, bool)
        row_mask[list(failures)] = False
        value_mask = self.entities.expand_row_mask(row_mask)
        return Topics(
            self.entities.filter_by_mask(row_mask),
            self.mention_starts[value_mask],
            self.mention_ends[value_mask],
            {},
            {},
        ), row_mask


def _link_in_batches(linker: Linker, texts: list[str]) -> Iterator[LinkedTopics | LinkingFailure]:
    for start in range(0, len(texts), _LINKING_BATCH_SIZE):
        yield from linker.link_topics(texts[start : start + _LINKING_BATCH_SIZE])


def _find_unknown_names_outside_brackets(linker: Linker, questions: pa.Array) -> Iterator[tuple[int, LinkingFailure]]:
    """Yield `(row, failure)` for the questions that have a bracketed name, and a capitalized unknown one."""
    remainders = pc.replace_substring_regex(questions, r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]", "[]")
    has_brackets, has_capital = pc.match_substring(remainders, "[]"), pc.match_substring_regex(remainders, r"\s\p{Lu}")
    rows = np.flatnonzero(pc.and_(has_brackets, has_capital))
    for row, result in zip(rows.tolist(), _link_in_batches(linker, remainders.take(rows).to_pylist()), strict=True):
        if isinstance(result, LinkedTopics) and result.unknown_names:
            yield row, linker.describe_unknown(result.unknown_names[0])
        elif isinstance(result, LinkingFailure) and result.reason == "unknown_topic":
            yield row, result


def find_topics(names: NameIndex, linker: Linker, questions: pa.RecordBatch, allow_unknown: bool = False) -> Topics:
    """Resolve the explicit topics of `questions` in `names`, and run `linker` on the questions that have none.

    With `allow_unknown`, an unknown explicit topic is kept as `NOT_FOUND` and is not a failure.
    """
    questions = replace_unknown_ids(names, questions, "topics")
    candidates = names.look_up(questions["topics"])
    explicit, spellings = candidates.resolve_topics(), questions["topics"].flatten()
    starts, counts = explicit.offsets[:-1].copy(), np.diff(explicit.offsets)
    failures: dict[int, LinkingFailure] = {}
    for index in () if allow_unknown else np.flatnonzero(explicit.values < 0).tolist():
        row, name = int(explicit.offsets.searchsorted(index, "right")) - 1, spellings[index].as_py()
        if row not in failures:
            is_tied = explicit.values[index] == AMBIGUOUS
            failures[row] = (
                linker.describe_ambiguous(name, candidates.list_best_entities(index))
                if is_tied
                else linker.describe_unknown(name)
            )

    implicit_rows = np.flatnonzero(counts == 0)
    linked: list[Topic] = []
    texts = questions["question"].take(implicit_rows).to_pylist()
    warnings = dict(_find_unknown_names_outside_brackets(linker, questions["question"]))
    for row, result in zip(implicit_rows.tolist(), _link_in_batches(linker, texts), strict=True):
        if isinstance(result, LinkingFailure):
            failures[row] = result
        else:
            starts[row], counts[row] = len(explicit.values) + len(linked), len(result)
            linked += result
            if result.unknown_names:
                warnings[row] = linker.describe_unknown(result.unknown_names[0])
    counts[list(failures)] = 0
    spans = (questions[name].flatten().to_numpy() for name in ("mention_starts", "mention_ends"))
    columns = np.concatenate([np.array([explicit.values, *spans]), np.array(linked, np.int32).reshape(-1, 3).T], axis=1)
    entities, mention_starts, mention_ends = np.ascontiguousarray(
        columns[:, concatenate_ranges(starts, counts)], np.int32
    )
    warnings = {row: warnings[row] for row in sorted(warnings.keys() - failures.keys())}
    return Topics(RaggedArray(compute_offsets(counts), entities), mention_starts, mention_ends, failures, warnings)
