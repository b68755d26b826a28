"""Recovers the annotations of texts from the rows of `job.reuse`. A text without an intact row is annotated again."""

import hashlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphstore.arrays import get_offsets, take_rows
from graphstore.errors import InputError
from graphstore.format.manifest import read_manifest
from graphstore.format.numeric import NODE_FIELDS, OPERAND_FIELDS
from graphstore.io.storage import FileEntry
from pipelines.build.job import Job
from pipelines.build.staging import PartitionReferences
from pipelines.numeric.nodes import SCHEMA
from pipelines.numeric.options import Options
from pipelines.numeric.text_index import hash_texts, list_distinct_texts, list_key_references, stage_annotations
from pipelines.numeric.texts import summarize_processors


class StoredShard(NamedTuple):
    source_index: int
    entry: FileEntry


def list_stored_shards(job: Job[Options]) -> list[StoredShard]:
    """Return the shards of `job.reuse`, if it was built with the versions of `job` on this worker's kind of device."""
    if not job.reuse:
        return []
    try:
        manifest = read_manifest(job.reuse)
    except InputError:
        return []
    if manifest["versions"] != job.recipe["versions"] or manifest["side"] != summarize_processors(job, []).summary:
        return []
    shards = [entry for entry in manifest["files"] if entry["path"].endswith(".parquet") and entry["rows"]]
    return [StoredShard(*pair) for pair in enumerate(shards, len(job.question_splits))]


def extract_annotations(rows: pa.Table) -> tuple[pa.Table, int]:
    """Return the annotation and `key` of each distinct text of `rows`, passages first, and the passage count.

    Rows do not store the operands of questions, which are returned as empty lists.
    """
    texts, passage_count = list_distinct_texts(rows)
    text_array = pa.array(texts, pa.string())
    # Row `i` is divided into the lists `2 * i` for its question and `2 * i + 1` for its passage.
    list_indices = np.concatenate(
        [
            2 * pc.index_in(text_array[:passage_count], rows["passage"]).to_numpy() + 1,
            2 * pc.index_in(text_array[passage_count:], rows["question"]).to_numpy(),
        ]
    )
    columns = []
    for fields, question_lengths in (NODE_FIELDS, rows["question_nodes"].to_numpy()), (OPERAND_FIELDS, 0):
        for field in fields:
            column = rows[field.name].combine_chunks()
            offsets = np.repeat(get_offsets(column), 2)[:-1]
            offsets[1::2] += question_lengths
            columns.append(take_rows(pa.ListArray.from_arrays(offsets, column.values, field.type), list_indices))
    return pa.table(columns, SCHEMA).append_column("key", hash_texts(texts)), passage_count


def stage_stored_shard(job: Job[Options], shard: StoredShard) -> PartitionReferences:
    """Stage the annotations in `shard` and their keys, unless its file is missing or lacks its checksum."""

    def stage_tables() -> dict[str, bool]:
        assert job.reuse
        file = job.reuse / shard.entry["path"]
        content = file.read_bytes() if file.get_size() == shard.entry["bytes"] else b""
        if is_intact := hashlib.sha256(content).hexdigest() == shard.entry["sha256"]:
            rows = pq.ParquetFile(pa.BufferReader(content)).read(
                ["question", "passage", "question_nodes", *SCHEMA.names]
            )
            stage_annotations(job, shard.source_index, *extract_annotations(rows))
        return {"is_intact": is_intact}

    is_intact = job.run_step(f"stored-texts-{shard.source_index:06d}", stage_tables)["is_intact"]
    return list_key_references(job, shard.source_index) if is_intact else []
