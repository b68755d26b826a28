"""Writing the parts of the triple and adjacency tables.

An adjacency entry needs the size of its group at both endpoints. So the triples go from the partition of their head to
that of their tail, and the sizes of the groups there come back.
"""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphstore.format import kb
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_mappable, write_table
from graphstore.io.storage import FileEntry
from pipelines.build.job import Job
from pipelines.build.partitioning import list_references, read_partition, stage_partitions, stage_slices
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.kb.index.adjacency import (
    Edges,
    build_adjacency_rows,
    compute_group_sizes,
    list_largest_groups,
    select_categories,
)
from pipelines.kb.index.plan import MAX_LISTED_WARNINGS, IndexPlan, Stage
from pipelines.kb.index.sorting import find_distinct_rows

MIN_MERGE_ROWS = 1 << 21
"""Triples are deduplicated whenever so many have been read, so that duplicates do not count towards memory."""
_TRIPLE_COLUMNS = ["head", "relation", "tail"]


class TriplesResult(TypedDict):
    files: list[FileEntry]
    duplicate_count: int
    duplicates: list[list[int]]
    """The run index and the line of the first duplicates."""


def _read_runs(job: Job, references: list[BatchReference]) -> Iterator[pa.RecordBatch]:
    for run_index, reference in enumerate(references):
        batch = job.staging.read_batch(reference).select([*_TRIPLE_COLUMNS, "tail_partition", "line"])
        yield batch.append_column("run", pa.repeat(pa.scalar(run_index, pa.int32()), len(batch)))


def _deduplicate_triples(job: Job, references: list[BatchReference]) -> tuple[pa.RecordBatch, int, list[list[int]]]:
    """Return the sorted distinct triples of `references`, the number of duplicates, and the first duplicates."""
    batches: list[pa.RecordBatch] = []
    duplicates: list[list[int]] = []
    duplicate_count = row_count = distinct_count = 0
    for batch_count, batch in enumerate(_read_runs(job, references), 1):
        batches.append(batch)
        row_count += len(batch)
        if row_count >= 2 * distinct_count + MIN_MERGE_ROWS or batch_count == len(references):
            rows = pa.concat_batches(batches)
            distinct, repeated = find_distinct_rows(*(rows[column].to_numpy() for column in _TRIPLE_COLUMNS))
            listed = rows.take(np.sort(repeated)[: MAX_LISTED_WARNINGS - len(duplicates)])
            duplicates += [[row["run"], row["line"]] for row in listed.to_pylist()]
            duplicate_count += len(repeated)
            batches, row_count, distinct_count = [rows.take(distinct)], len(distinct), len(distinct)
    return batches[0], duplicate_count, duplicates


def write_triples(job: Job, group: tuple[int, list[BatchReference]], plan: IndexPlan) -> PartitionReferences:
    """Write the triples whose head is in a partition, and stage them by the partition of their tail."""
    partition, references = group
    name = Stage.TRIPLES.get_name(partition)

    def write_part() -> TriplesResult:
        rows, duplicate_count, duplicates = _deduplicate_triples(job, references)
        triples = rows.select(_TRIPLE_COLUMNS)
        entry = write_table(job.out, get_part_path(kb.TRIPLES, partition, plan.partition_count), pa.table(triples))
        sizes = compute_group_sizes(triples["head"].to_numpy(), triples["relation"].to_numpy())
        edges = triples.append_column("forward_size", pa.array(sizes))
        stage_partitions(job.staging, name, edges, rows["tail_partition"].to_numpy(), plan.partition_count)
        return {"files": [entry], "duplicate_count": duplicate_count, "duplicates": duplicates}

    job.run_step(name, write_part)
    return list_references(name, plan.partition_count)


def count_backward_groups(job: Job, group: tuple[int, list[BatchReference]], plan: IndexPlan) -> PartitionReferences:
    """Stage the size of the group at the tail, for each triple whose tail is in a partition."""
    partition, references = group
    name = Stage.BACKWARD_SIZES.get_name(partition)

    def stage_sizes() -> dict[str, int]:
        edges = read_partition(job.staging, references)
        sizes = compute_group_sizes(edges["tail"].to_numpy(), edges["relation"].to_numpy())
        stage_slices(job.staging, name, pa.record_batch({"size": sizes}), map(len, edges["tail"].chunks))
        return {}

    job.run_step(name, stage_sizes)
    return list_references(name, plan.partition_count)


def _to_edges(edges: pa.Table, backward_sizes: pa.Table) -> Edges:
    return Edges(*(column.to_numpy() for column in (*edges.columns, backward_sizes["size"])))


def write_adjacency(job: Job, group: tuple[int, list[BatchReference]], plan: IndexPlan) -> FileEntry:
    """Write the adjacency rows of a partition, and stage its candidates for categories."""
    (partition, references), staging = group, job.staging
    name = Stage.ADJACENCY.get_name(partition)

    def write_part() -> dict[str, list[FileEntry]]:
        outgoing = _to_edges(staging.read_table(Stage.TRIPLES.get_name(partition)), read_partition(staging, references))
        sources = (BatchReference(Stage.TRIPLES.get_name(source), partition) for source in range(plan.partition_count))
        incoming = _to_edges(
            read_partition(staging, sources), staging.read_table(Stage.BACKWARD_SIZES.get_name(partition))
        )
        endpoints = [nodes for nodes in (outgoing.heads, incoming.tails) if len(nodes)]  # They include every entity.
        entities = range(min(map(np.min, endpoints)), max(map(np.max, endpoints)) + 1)
        rows = build_adjacency_rows(outgoing, incoming, entities)
        triple_counts = np.bincount(incoming.relations, minlength=len(plan.read_relations(staging).ids))
        staging.write_table(f"{name}-triple-counts", pa.table({"count": triple_counts}))
        staging.write_table(name, select_categories(list_largest_groups(rows, entities.start), triple_counts))
        return {"files": [write_mappable(job.out, get_part_path(kb.ADJACENCY, partition, plan.partition_count), rows)]}

    return job.run_step(name, write_part)["files"][0]


def merge_categories(job: Job, plan: IndexPlan) -> list[int]:
    """Return the sorted entities that are categories, once all adjacency rows are written."""
    names = list(map(Stage.ADJACENCY.get_name, range(plan.partition_count)))
    triple_counts = sum(job.staging.read_table(f"{name}-triple-counts")["count"].to_numpy() for name in names)
    candidates = pa.concat_tables(map(job.staging.read_table, names))
    return select_categories(candidates, np.asarray(triple_counts))["entity"].to_pylist()
