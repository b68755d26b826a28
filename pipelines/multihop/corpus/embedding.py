"""The stages that write the embedding table, whose parts have the rows of the parts of the paragraph table.

A vector depends on its paragraph alone, so one that is copied from `job.reuse` has the bytes of a new one.
"""

import bisect
import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from graphstore.corpus.index import split_headings
from graphstore.corpus.vectors import encode_vectors
from graphstore.errors import InputError
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.parts import FilesByPath, get_part_path, list_parts, memory_map_table
from graphstore.format.writer import write_mappable
from graphstore.io.storage import FileEntry
from pipelines.build import partitioning
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.build.workers import localize_model
from pipelines.multihop.corpus.indexing import SortedCorpus
from pipelines.multihop.corpus.sorting import Partition, get_step_name
from pipelines.multihop.options import Options
from pipelines.multihop.retrieval.embedder import format_paragraph, resolve_embedder

MIN_CHUNK_SIZE = 128
_MAX_CHUNK_COUNT = 4096
_VERSION_KEYS = ("builder", "embedding_runtime", "embedding_revision")

type SortKey = tuple[str, str, bool, str]


class EmbeddingChunk(NamedTuple):
    part_index: int
    paragraph_ids: range

    @property
    def step_name(self) -> str:
        return f"corpus-embedded-{self.paragraph_ids.start:010d}"


@dataclass(frozen=True)
class EmbeddingPlan:
    files: FilesByPath
    """The parts of the paragraph table."""
    reused_files: FilesByPath
    """The verified paragraph and embedding tables of `job.reuse`, if it has embeddings by the same model."""
    chunks: list[EmbeddingChunk]


def _list_reusable_files(job: Job[Options]) -> FilesByPath:
    with contextlib.suppress(InputError):
        if job.reuse and list_parts((dataset := Dataset(job.reuse)).files, multihop.EMBEDDINGS):
            versions, tables = dataset.manifest["versions"], (multihop.PARAGRAPHS, multihop.EMBEDDINGS)
            if all(versions.get(key) == job.recipe["versions"][key] for key in _VERSION_KEYS):
                for table in tables:
                    dataset.verify_side_table(table)
                return {entry["path"]: entry for table in tables for entry in list_parts(dataset.files, table)}
    return {}


def plan_embedding(job: Job[Options], corpus: SortedCorpus) -> EmbeddingPlan:
    """Divide each part of the paragraph table of `corpus` into chunks. A lexical-only build has none."""
    if job.options.lexical_only or not corpus.chunks:
        return EmbeddingPlan({}, {}, [])
    parts = list_parts(corpus.side_tables.files_by_path, multihop.PARAGRAPHS)
    size = max(MIN_CHUNK_SIZE, corpus.paragraph_count // _MAX_CHUNK_COUNT)
    offsets = itertools.pairwise(itertools.accumulate((part["rows"] for part in parts), initial=0))
    chunks = [
        EmbeddingChunk(index, range(first_id, min(first_id + size, stop)))
        for index, (start, stop) in enumerate(offsets)
        for first_id in range(start, stop, size)
    ]
    job.staging.write_stage_plan(5, "paragraphs embedded", {chunk.step_name: len(chunk[1]) for chunk in chunks})
    return EmbeddingPlan({part["path"]: part for part in parts}, _list_reusable_files(job), chunks)


def _get_sort_key(paragraphs: pa.RecordBatch, index: int) -> SortKey:
    title, text, headings = (paragraphs[name][index].as_py() for name in ("title", "text", "headings"))
    return title, text, headings is None, headings or ""


def _find_row(paragraphs: pa.RecordBatch, key: SortKey) -> int | None:
    index = bisect.bisect_left(range(len(paragraphs)), key, key=lambda index: _get_sort_key(paragraphs, index))
    return index if index < len(paragraphs) and _get_sort_key(paragraphs, index) == key else None


def embed_chunk(job: Job[Options], chunk: EmbeddingChunk, plan: EmbeddingPlan) -> tuple[int, PartitionReferences]:
    """Stage the embeddings of `chunk`. Return how many were reused, and the reference to the staged table."""

    def run_step() -> dict[str, int]:
        paragraphs, stored_paragraphs = memory_map_table(job.out, plan.files, multihop.PARAGRAPHS), None
        if job.reuse and plan.reused_files:
            stored_paragraphs = memory_map_table(job.reuse, plan.reused_files, multihop.PARAGRAPHS)
            stored_embeddings = memory_map_table(job.reuse, plan.reused_files, multihop.EMBEDDINGS)
        embedder = resolve_embedder(localize_model(job).options.pin_models(job.recipe))
        rows, reused_count = [], 0
        for paragraph_id in chunk.paragraph_ids:
            title, text, _, headings = key = _get_sort_key(paragraphs, paragraph_id)
            if stored_paragraphs is not None and (stored_id := _find_row(stored_paragraphs, key)) is not None:
                rows.append(stored_embeddings.slice(stored_id, 1))
                reused_count += 1
            else:
                vector = embedder.embed_paragraph(format_paragraph(title, text, split_headings(headings)))
                rows.append(encode_vectors(vector[None]))
        job.staging.write_table(chunk.step_name, pa.concat_batches(rows))
        return {"reused_count": reused_count}

    reused_count = job.run_step(chunk.step_name, run_step)["reused_count"]
    return reused_count, [(chunk.part_index, BatchReference(chunk.step_name, 0))]


def write_embedding_part(job: Job[Options], partition: Partition, plan: EmbeddingPlan) -> list[FileEntry]:
    """Write the part of the embedding table for `partition`, whose references are its chunks."""
    index, references = partition

    def run_step() -> dict[str, list[FileEntry]]:
        rows = pa.concat_batches(partitioning.read_partition(job.staging, references).to_batches())
        return {"files": [write_mappable(job.out, get_part_path(multihop.EMBEDDINGS, index, len(plan.files)), rows)]}

    return job.run_step(get_step_name("embedding-part", index), run_step)["files"]


def add_embeddings(_job: Job[Options], side_tables: SideTables, parts: Sequence[list[FileEntry]]) -> SideTables:
    """Return `side_tables`, extended with the files of `parts`, which are in any order."""
    files = sorted(itertools.chain(*parts), key=lambda entry: entry["path"])
    return dataclasses.replace(side_tables, files=[*side_tables.files, *files])
