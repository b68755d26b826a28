"""The distributed sort of a corpus, which writes the paragraph, source and title tables.

Paragraphs are sorted and deduplicated, so that input order has no effect. A partition is a range of paragraph ids, and
is one part of the paragraph table and of the source table. The title table is partitioned by key.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.corpus.index import remove_directory, split_headings
from graphstore.corpus.titles import build_title_table, merge_title_tables
from graphstore.format import multihop
from graphstore.format.multihop import Paragraph
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_mappable
from graphstore.io.storage import FileEntry, hash_json
from graphstore.text.windows import batch_by_length
from pipelines.build import partitioning
from pipelines.build.job import Job
from pipelines.build.parsing import read_summary
from pipelines.build.results import SideTables
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.multihop.corpus.links import build_address_table
from pipelines.multihop.corpus.runs import compute_partition_keys

type Partition = tuple[int, list[BatchReference]]
"""An element of the output of `GroupByPartition`."""

MIN_CHUNK_WEIGHT = 8 << 20
"""A partition is linked in chunks of at least this weight, so that a small corpus also uses several workers."""
_MAX_CHUNKS_PER_PARTITION = 4
_MAX_RUNS_PER_GROUP = 1024
"""A process has a limit on memory-mapped files, and each document of a directory is a run."""
_SORT_KEYS = ["title", "text", "headings"]
_FETCH_THREAD_COUNT = 16


@dataclass(frozen=True)
class SortPlan:
    run_groups: list[tuple[str, list[str]]]
    """For each routing step, its name and its runs. Both are in input order."""
    boundaries: pa.Array
    side_tables: SideTables
    """The counts and rejects of the parse step."""

    @property
    def partition_count(self) -> int:
        return len(self.boundaries) + 1


class SortedPartition(TypedDict):
    index: int
    partition_count: int
    files: list[FileEntry]
    chunk_sizes: list[int]
    """The paragraph count of each batch of the staged hyperlinks."""
    address_count: int


def get_step_name(stage: str, index: int) -> str:
    """Return the name of step `index` of `stage`, which is also the name of the table that the step stages."""
    return f"corpus-{stage}-{index:06d}"


def _read_all[Key, Value](job: Job, read: Callable[[Key], Value], keys: Sequence[Key]) -> list[Value]:
    """Apply `read` to `keys`. Request latency dominates for the small objects of a remote staging directory."""
    with ThreadPoolExecutor(_FETCH_THREAD_COUNT) as pool:
        return list((map if job.out.is_local else pool.map)(read, keys))


def _combine_chunks(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def plan_sort(job: Job) -> SortPlan:
    """Choose the partitions of the corpus of `job`, from the completion markers and the samples of its file splits."""
    summaries = _read_all(job, lambda file_split: read_summary(job, file_split), job.source_splits)
    runs = [run for summary in summaries for run in summary["runs"]]
    max_weight = partitioning.get_partition_weight(sum(weight for _, weight in runs))
    groups = batch_by_length(runs, lambda run: max(run[1], int(max_weight / _MAX_RUNS_PER_GROUP)), int(max_weight))
    sample_names = (name for summary in summaries for name in summary["samples"])
    samples = [
        pa.concat_tables(_read_all(job, job.staging.read_table, names)).combine_chunks()
        for names in itertools.batched(sample_names, _MAX_RUNS_PER_GROUP, strict=False)
    ]
    rejects = [
        {"split": None, "id": None, "position": None, **reject}
        for summary in summaries
        for reject in summary["skipped"]
    ]
    counts = {
        "paragraphs": sum(summary["paragraphs"] for summary in summaries),
        "repeated_paragraphs": 0,
        "empty_paragraphs": sum(summary["empty_paragraphs"] for summary in summaries),
        "broken_lines": len(rejects),
    }
    plan = SortPlan(
        [(get_step_name("routed", index), [name for name, _ in group]) for index, group in enumerate(groups)],
        partitioning.choose_boundaries(samples) if samples else pa.array([], pa.large_binary()),
        SideTables([], {"multihop": counts} if runs else {}, rejects, []),
    )
    if runs:
        steps = [get_step_name(stage, index) for stage in ("sorted", "titles") for index in range(plan.partition_count)]
        job.staging.write_stage_plan(2, "steps of the corpus sort", dict.fromkeys([*dict(plan.run_groups), *steps], 1))
    return plan


def _argsort_unique(rows: pa.RecordBatch, null_value: str) -> np.ndarray:
    """Return the indices that sort `rows`, except rows that equal their predecessor if nulls are `null_value`."""
    order = pc.sort_indices(rows, [(name, "ascending") for name in _SORT_KEYS]).to_numpy()
    duplicates = np.arange(1, len(order))
    for column in rows.select(_SORT_KEYS).columns:
        current, previous = (column.take(order[index]).fill_null(null_value) for index in (duplicates, duplicates - 1))
        duplicates = duplicates[pc.equal(current, previous).to_numpy(zero_copy_only=False)]
    return np.delete(order, duplicates)


def route_runs(job: Job, group: tuple[str, list[str]], plan: SortPlan) -> PartitionReferences:
    """Stage the runs of `group`, an item of `plan.run_groups`, with one batch for each partition."""
    name, run_names = group

    def run_step() -> dict[str, int]:
        rows = _combine_chunks(pa.concat_tables(_read_all(job, job.staging.read_table, run_names)))
        # All copies of a paragraph have one partition, so only the first of each group is sent to it.
        order = _argsort_unique(rows, null_value="\0")
        partition_indices = partitioning.assign_partitions(compute_partition_keys(rows), plan.boundaries)[order]
        rows = rows.take(order[np.argsort(partition_indices, kind="stable")])
        partitioning.stage_slices(job.staging, name, rows, np.bincount(partition_indices, None, plan.partition_count))
        return {}

    job.run_step(name, run_step)
    return partitioning.list_references(name, plan.partition_count)


def _compute_chunk_sizes(weights: np.ndarray) -> list[int]:
    """Divide rows with `weights` into consecutive chunks of equal weight, and return their row counts."""
    total_weight = int(weights.sum())
    chunk_count = min(max(total_weight // MIN_CHUNK_WEIGHT, 1), _MAX_CHUNKS_PER_PARTITION)
    return np.unique((weights.cumsum() - weights) * chunk_count // total_weight, return_counts=True)[1].tolist()


def sort_partition(job: Job, partition: Partition, plan: SortPlan) -> SortedPartition:
    """Write the paragraphs and sources of `partition`, and stage its hyperlinks and its entries of the title table."""
    (index, references), staging = partition, job.staging

    def write_part(table_path: str, columns: pa.RecordBatch) -> FileEntry:
        return write_mappable(job.out, get_part_path(table_path, index, plan.partition_count), columns)

    def run_step() -> SortedPartition:
        rows = _combine_chunks(partitioning.read_partition(staging, references))
        rows = rows.take(_argsort_unique(rows, null_value=""))
        chunk_sizes = _compute_chunk_sizes(rows["weight"].to_numpy())
        hyperlinks = rows.select(["hyperlinks", "references"])
        partitioning.stage_slices(staging, get_step_name("hyperlinks", index), hyperlinks, chunk_sizes)
        if len(addresses := build_address_table(rows["addresses"])):
            staging.write_table(get_step_name("addresses", index), addresses)
        paragraphs = write_part(multihop.PARAGRAPHS, rows.select([*Paragraph._fields, "headings"]))
        sources = write_part(multihop.SOURCES, rows.select(["file", "line", "page"]))
        # File names and line numbers depend on how the input was saved, so the content digest excludes them.
        sources["content"] = hash_json(len(rows))
        headings = [remove_directory(split_headings(stored)) for stored in rows["headings"].to_pylist()]
        titles = build_title_table(rows["title"].to_pylist(), aliases=headings)
        partitioning.stage_key_ranges(staging, get_step_name("sorted", index), titles, plan.partition_count)
        return SortedPartition(
            index=index,
            partition_count=plan.partition_count,
            files=[paragraphs, sources],
            chunk_sizes=chunk_sizes,
            address_count=len(addresses),
        )

    return job.run_step(get_step_name("sorted", index), run_step)


def list_title_references(partition: SortedPartition) -> PartitionReferences:
    return partitioning.list_references(get_step_name("sorted", partition["index"]), partition["partition_count"])


def merge_titles(job: Job, partition: Partition, sorted_partitions: Sequence[SortedPartition]) -> list[FileEntry]:
    """Write the part of the title table for `partition`, a range of keys with one batch from each sorted partition."""
    index, references = partition

    def run_step() -> dict[str, list[FileEntry]]:
        sizes = [sum(item["chunk_sizes"]) for item in sorted(sorted_partitions, key=lambda item: item["index"])]
        first_ids = list(itertools.accumulate(sizes[:-1], initial=0))
        titles = merge_title_tables(list(map(job.staging.read_batch, references)), first_ids)
        return {"files": [write_mappable(job.out, get_part_path(multihop.TITLES, index, len(sizes)), titles)]}

    return job.run_step(get_step_name("titles", index), run_step)["files"]
