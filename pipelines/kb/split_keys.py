"""The keys by which `--split` keeps `kb` questions together."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphstore.format.kb import LIST_SEPARATORS
from graphstore.io.storage import format_json, hash_json
from pipelines.build.questions import hash_group
from pipelines.build.split_groups import SplitKeys, normalize_text
from pipelines.kb.index.opening import KbIndex
from pipelines.kb.labels import look_up_answers
from pipelines.kb.options import Options
from pipelines.kb.topics.finding import find_topics
from pipelines.readers.records import Record

_SEPARATOR = re.compile("|".join(map(re.escape, LIST_SEPARATORS)))


def _format_group(topics: Sequence[str], detail: object) -> str:
    return format_json([sorted(topics), detail])


def get_split_group(record: Record, options: Options) -> str | None:
    """Return the group of a `record` with a gold path. `get_split_keys`, which needs the KB, groups the others."""
    return (
        _format_group(record["topics"], record["path"]) if options.split_by == "path" and record.get("path") else None
    )


def _link_topics(index: KbIndex, questions: pa.RecordBatch) -> Iterator[list[str]]:
    """Yield the ids of each question's topics or, if linking fails, the topic names as written."""
    offsets, entities = find_topics(index.names, index.linker, questions).entities
    ids = index.names.get_ids(entities.tolist())
    for start, end, spellings in zip(offsets[:-1], offsets[1:], questions["topics"].to_pylist(), strict=True):
        yield sorted(set(ids[start:end] or spellings))


def _get_answer_keys(index: KbIndex, questions: pa.RecordBatch) -> Iterator[list[Sequence[str | int]]]:
    """Yield each question's answer set as normalized text and, if the KB has all the answers, as entities."""
    candidates = look_up_answers(index.names, questions)[1]
    offsets, entities = candidates.resolve_answers(np.full(len(candidates.entities), -1))[0]
    for start, end, answers in zip(offsets[:-1], offsets[1:], questions["answers"].to_pylist(), strict=True):
        parts = {normalize_text(part) for answer in answers or () for part in _SEPARATOR.split(answer) if part.strip()}
        entity_set = set(entities[start:end].tolist())
        yield [sorted(key) for key in (parts, entity_set if min(entity_set, default=-1) >= 0 else ()) if key]


def _get_batch_keys(index: KbIndex, options: Options, questions: pa.RecordBatch) -> Iterator[SplitKeys]:
    topic_lists = _link_topics(index, questions)
    if options.split_by == "topic":
        yield from (SplitKeys(hash_group(_format_group(topics, []))) for topics in topic_lists)
        return
    columns = (questions[name].to_pylist() for name in ("group", "question", "synthetic"))
    for topics, answer_keys, path_group, text, is_synthetic in zip(
        topic_lists, _get_answer_keys(index, questions), *columns, strict=True
    ):
        links = [hash_json([topics, key]) for key in (normalize_text(text), *(answer_keys if topics else ()))]
        group = path_group or hash_group(_format_group(topics, text.lower()))
        yield SplitKeys(group, links, has_gold_path=bool(path_group) and not is_synthetic)


def get_split_keys(index: KbIndex, options: Options, questions: pa.Table) -> list[SplitKeys]:
    """Return the keys of each of the staged `questions`, based on its topics as linked in `index`."""
    keys, rows = [SplitKeys(None)] * len(questions), np.flatnonzero(questions["broken"].is_null())
    for batch in questions.drop_columns(["own_names", "own_triples"]).take(rows).combine_chunks().to_batches():
        for row, row_keys in zip(rows.tolist(), _get_batch_keys(index, options, batch), strict=True):
            keys[row] = row_keys
    return keys
