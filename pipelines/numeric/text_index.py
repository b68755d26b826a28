"""Finds the distinct passages and questions of a build, and assigns each to one chunk, which holds its annotation.

Each source of texts stages its own distinct texts in chunks, in input order, so a shard reads few chunks. Only the
keys, which are hashes of the texts, are shuffled. A partition assigns each key to a chunk that is already annotated if
there is one, and otherwise to the first chunk that has the text.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.text.windows import batch_by_length
from pipelines.build.job import Job
from pipelines.build.partitioning import list_references, read_partition, stage_partitions, stage_slices
from pipelines.build.planning import Partition, count_question_partitions
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.numeric.nodes import SCHEMA

CHUNK_CHARACTERS = 32_000
"""A few seconds of neural NER on one core."""
_KEY_BYTES = 16
_KEY_TYPE = pa.binary(_KEY_BYTES)
_CHUNK_SCHEMA = pa.schema({"key": _KEY_TYPE, "text": pa.large_string()})
_CHUNKS_PER_SOURCE = 1 << 32
"""A chunk's id is `source_index * _CHUNKS_PER_SOURCE + batch_index`. The first sources are `job.question_splits`."""


class PartitionSummary(TypedDict):
    pending_chunks: list[tuple[int, int]]
    """The id of each chunk with texts to annotate, and the character count of those texts."""
    reused_count: int
    """The number of texts that are already annotated."""


def hash_texts(texts: Iterable[str]) -> pa.Array:
    return pa.array((hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).digest() for text in texts), _KEY_TYPE)


def _to_numpy(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(keys, pa.ChunkedArray):
        keys = keys.chunk(0) if keys.num_chunks == 1 else keys.combine_chunks()
    return np.frombuffer(keys.buffers()[1] or b"", f"S{_KEY_BYTES}", len(keys), keys.offset * _KEY_BYTES)


def _get_partition_indices(keys: np.ndarray, partition_count: int) -> np.ndarray:
    return keys.view("<u4")[:: _KEY_BYTES // 4].astype(np.int64) % partition_count


def get_chunk_name(chunk_id: int) -> str:
    """Return the name of the step that annotates the chunk, and of its table, which has `key` and `SCHEMA`."""
    return "annotations-{:06d}-{:06d}".format(*divmod(chunk_id, _CHUNKS_PER_SOURCE))


def _get_key_table_name(source_index: int) -> str:
    return f"text-keys-{source_index:06d}"


def list_distinct_texts(questions: pa.Table) -> tuple[list[str], int]:
    """Return the distinct passages of `questions`, followed by its other distinct questions, and the passage count."""
    passages, texts = (questions[column].unique().drop_null().to_pylist() for column in ("passage", "question"))
    return list(dict.fromkeys(passages + texts)), len(passages)


def _stage_keys(
    job: Job, source_index: int, keys: pa.Array, passage_count: int, batch_indices: np.ndarray, sizes: np.ndarray
) -> None:
    rows = pa.record_batch(
        {
            "key": keys,
            "chunk_id": source_index * _CHUNKS_PER_SOURCE + batch_indices,
            "is_passage": np.arange(len(keys)) < passage_count,
            "size": sizes,
        }
    )
    partition_count = count_question_partitions(job)
    partition_indices = _get_partition_indices(_to_numpy(keys), partition_count)
    stage_partitions(job.staging, _get_key_table_name(source_index), rows, partition_indices, partition_count)


def list_key_references(job: Job, source_index: int) -> PartitionReferences:
    return list_references(_get_key_table_name(source_index), count_question_partitions(job))


def stage_texts(job: Job, file_split_index: int) -> PartitionReferences:
    """Stage the distinct texts of a file split in chunks, and their keys by partition."""

    def stage_tables() -> dict[str, int]:
        texts, passage_count = list_distinct_texts(job.staging.read_table(job.question_splits[file_split_index].key))
        keys, lengths = hash_texts(texts), list(map(len, batch_by_length(texts, len, CHUNK_CHARACTERS)))
        rows = pa.record_batch([keys, texts], _CHUNK_SCHEMA)
        stage_slices(job.staging, f"texts-{file_split_index:06d}", rows, lengths)
        batch_indices = np.repeat(np.arange(len(lengths)), lengths)
        _stage_keys(job, file_split_index, keys, passage_count, batch_indices, np.fromiter(map(len, texts), np.int64))
        return {"texts": len(texts)}

    job.run_step(_get_key_table_name(file_split_index), stage_tables)
    return list_key_references(job, file_split_index)


def stage_annotations(job: Job, source_index: int, annotations: pa.Table, passage_count: int) -> None:
    """Stage `annotations` as the only chunk of a source. The rows after the first `passage_count` lack operands."""
    job.staging.write_table(get_chunk_name(source_index * _CHUNKS_PER_SOURCE), annotations)
    zeros = np.zeros(len(annotations), np.int64)
    _stage_keys(job, source_index, annotations["key"].combine_chunks(), passage_count, zeros, zeros)


def index_partition(job: Job, partition: Partition) -> PartitionSummary:
    """Stage the chunk id of each key of `partition`. Its references to the file splits sort first."""
    partition_index, references = partition
    name, file_split_count = f"text-index-{partition_index:05d}", len(job.question_splits)

    def stage_index() -> PartitionSummary:
        rows = read_partition(job.staging, references[:file_split_count])
        keys, first_rows, key_indices = np.unique(_to_numpy(rows["key"]), return_index=True, return_inverse=True)
        chunk_ids, is_pending = rows["chunk_id"].to_numpy()[first_rows], np.ones(len(keys), bool)
        is_passage = np.bincount(key_indices, rows["is_passage"].to_numpy(), len(keys)) > 0
        for annotated in map(job.staging.read_batch, references[file_split_count:] if len(keys) else ()):
            annotated_keys = _to_numpy(annotated["key"])
            indices = np.minimum(keys.searchsorted(annotated_keys), len(keys) - 1)
            is_usable = (keys[indices] == annotated_keys) & (np.asarray(annotated["is_passage"]) | ~is_passage[indices])
            chunk_ids[indices[is_usable]] = annotated["chunk_id"].to_numpy()[is_usable]
            is_pending[indices[is_usable]] = False
        job.staging.write_table(
            name, pa.table({"key": rows["key"].combine_chunks().take(first_rows), "chunk_id": chunk_ids})
        )
        pending_ids, pending_indices = np.unique(chunk_ids[is_pending], return_inverse=True)
        sizes = np.bincount(pending_indices, rows["size"].to_numpy()[first_rows[is_pending]]).astype(np.int64)
        return {
            "pending_chunks": np.column_stack([pending_ids, sizes]).tolist(),
            "reused_count": int((~is_pending).sum()),
        }

    return job.run_step(name, stage_index)


def list_pending_chunks(job: Job, partition_results: Sequence[PartitionSummary]) -> list[int]:
    """Return the ids of the chunks to annotate, from all results of `index_partition`, and declare their stage."""
    sizes: Counter[int] = Counter()
    for result in partition_results:
        sizes.update(dict(result["pending_chunks"]))
    sizes_by_name = {get_chunk_name(chunk_id): size for chunk_id, size in sorted(sizes.items())}
    job.staging.write_stage_plan(0, "characters annotated", sizes_by_name)
    return sorted(sizes)


class TextIndex:
    """The memory-mapped results of `index_partition` for `job`."""

    def __init__(self, job: Job) -> None:
        self._staging = job.staging
        tables = [job.staging.read_table(f"text-index-{index:05d}") for index in range(count_question_partitions(job))]
        self._partitions = [(_to_numpy(table["key"]), table["chunk_id"].to_numpy()) for table in tables]

    def _find_chunk_ids(self, keys: pa.Array) -> np.ndarray:
        key_values, chunk_ids = _to_numpy(keys), np.empty(len(keys), np.int64)
        partition_indices = _get_partition_indices(key_values, len(self._partitions))
        for partition_index, (sorted_keys, partition_chunk_ids) in enumerate(self._partitions):
            row_mask = partition_indices == partition_index
            chunk_ids[row_mask] = partition_chunk_ids[sorted_keys.searchsorted(key_values[row_mask])]
        return chunk_ids

    def read_texts(self, chunk_id: int) -> pa.RecordBatch:
        """Return the `key` and `text` of the texts that are assigned to the chunk."""
        file_split_index, batch_index = divmod(chunk_id, _CHUNKS_PER_SOURCE)
        rows = self._staging.read_batch(BatchReference(f"texts-{file_split_index:06d}", batch_index))
        return rows.filter(self._find_chunk_ids(rows["key"]) == chunk_id)

    def read_annotations(self, texts: pa.Array) -> pa.Table:
        """Return the staged row of nodes and operands for each of `texts`."""
        encoded = texts.dictionary_encode()
        keys = hash_texts(encoded.dictionary.to_pylist())
        chunk_ids, tables = self._find_chunk_ids(keys), [SCHEMA.empty_table()]
        for chunk_id in np.unique(chunk_ids).tolist():
            chunk = self._staging.read_table(get_chunk_name(chunk_id))
            tables.append(chunk.drop_columns("key").take(pc.index_in(keys.filter(chunk_ids == chunk_id), chunk["key"])))
        inverse_order = np.argsort(np.argsort(chunk_ids, kind="stable"))
        return pa.concat_tables(tables).take(inverse_order[encoded.indices.to_numpy()])
