"""The questions of a split, rows and rejects alike, as a `Collection`.

A default id (`train-7`) and the suffix of a repeated id (`#2`) change when an earlier question is inserted. So a
question is identified by its text and the remainder of its id. Its whole id alone identifies it only if no other
unmatched question has that remainder. If the input of a split has ids of either form, they cannot be told from
generated ones, and the split is matched by whole ids.
"""

import functools
import itertools
import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.diff.content import Collection, DatasetContent, RowHashes
from graphstore.diff.hashing import combine_hashes, hash_columns, hash_values
from graphstore.diff.scratch import BATCH_SIZE, iterate_batches
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import AMBIGUOUS_IDS, REJECTS, get_generated_id_pattern
from graphstore.format.reader import SplitReader

_SCHEMA = pa.schema({"id": pa.large_string(), "position": pa.int64(), "question": pa.large_string()})


def has_ambiguous_ids(dataset: Dataset, split: str) -> bool:
    """Whether the input of `split` has an id that looks generated. Format 1 does not record this."""
    outputs = dataset.manifest.get("outputs", {})
    return any(AMBIGUOUS_IDS in record["counts"] for path, record in outputs.items() if path.startswith(f"{split}/"))


def _hash_questions(
    questions: pa.RecordBatch, reasons: pa.Array, hashes: RowHashes, ignored_id_pattern: str | None
) -> pa.RecordBatch:
    """Return the records of `questions`. `reasons` has the reason of each reject, and "" for each row."""
    stable_ids = questions["id"]
    if ignored_id_pattern:
        stable_ids = pc.replace_substring_regex(stable_ids, ignored_id_pattern, "")
    id_hashes, stable_id_hashes = hash_values(questions["id"]), hash_values(stable_ids)
    text_hashes = combine_hashes(stable_id_hashes, hash_values(questions["question"]))
    content = combine_hashes(text_hashes, hash_values(reasons), *hashes)
    return pa.record_batch(
        {
            **{field.name: questions[field.name].cast(field.type) for field in _SCHEMA},
            "reject": reasons.cast(pa.large_string()),
            **hashes._asdict(),
            "id_and_content": combine_hashes(id_hashes, content),
            "content": content,
            "text_key": text_hashes,
            "id_key": id_hashes,
            "stable_id_key": stable_id_hashes,
        }
    )


def _read_rows(content: DatasetContent, split: str, ignored_id_pattern: str | None) -> Iterator[pa.RecordBatch]:
    for rows in SplitReader.open(content.dataset, split).read_row_groups():
        yield _hash_questions(rows, pa.repeat("", len(rows)), content.hash_rows(rows), ignored_id_pattern)


def _read_rejects(content: DatasetContent, split: str, ignored_id_pattern: str | None) -> Iterator[pa.RecordBatch]:
    schema = pa.schema([*_SCHEMA, ("reason", pa.string()), ("answers", pa.string())])
    records = (reject | {"answers": json.dumps(reject["answers"])} for reject in content.dataset.rejects(split))
    for group in itertools.batched(records, BATCH_SIZE, strict=False):
        rejects = pa.RecordBatch.from_pylist(group, schema)
        label_hashes = hash_columns(rejects, "answers")
        hashes = RowHashes(np.zeros(len(rejects), np.uint64), label_hashes, label_hashes)
        yield _hash_questions(rejects, rejects["reason"], hashes, ignored_id_pattern)


def _describe_questions(records: pa.RecordBatch) -> pa.RecordBatch:
    reasons = pc.if_else(pc.equal(records["reject"], ""), None, records["reject"])
    return records.select([*_SCHEMA.names, *RowHashes._fields]).append_column("reject", reasons)


def get_questions(content: DatasetContent, split: str, include_rows: bool, match_whole_ids: bool) -> Collection:
    """Return the rejects of `split` in `content` and, if `include_rows` is set, its rows.

    With `match_whole_ids`, no part of an id counts as generated.
    """
    dataset, ignored_id_pattern = content.dataset, None if match_whole_ids else get_generated_id_pattern(split)

    @functools.cache
    def store_records() -> pa.RecordBatch:
        rows = _read_rows(content, split, ignored_id_pattern) if include_rows else ()
        return content.scratch.store_batches(itertools.chain(rows, _read_rejects(content, split, ignored_id_pattern)))

    return Collection(
        checksums=[
            *(entry["content"] for entry in dataset.list_shards(split)),
            *content.list_checksums(*content.ROW_TABLES),
            # The content hash of the rejects omits their questions and answers.
            *([dataset.files[REJECTS]["sha256"]] if dataset.splits[split]["rejected"] else []),
        ],
        read_batches=lambda: iterate_batches(store_records()),
        describe=_describe_questions,
        equality_keys=("id_and_content", "content"),
        identity_keys=(("id_key", "text_key"), ("text_key",), ("stable_id_key", "id_key")),
    )
