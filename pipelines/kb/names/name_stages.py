"""The stages that write the name table by ranges of names, and then the linking tables by ranges of keys.

A KB with one partition of entities has one part of each table, since that partition's weight includes all its text.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_mappable
from graphstore.io.storage import FileEntry
from graphstore.kb.lookup import NameMetadata
from pipelines.build.job import Job
from pipelines.build.partitioning import (
    assign_partitions,
    choose_boundaries,
    list_references,
    read_partition,
    stage_partitions,
    stage_slices,
)
from pipelines.build.results import SideTables
from pipelines.build.staging import BatchReference, PartitionReferences, Staging
from pipelines.kb.index.encoded import EncodedKb
from pipelines.kb.names.label_stages import RELATION_STEP, EntityChunk, LabelResult, read_relation_roles
from pipelines.kb.names.labels import build_metadata, select_alias_relations
from pipelines.kb.names.tables import (
    LinkingTables,
    build_linking_tables,
    build_name_table,
    index_names,
    merge_linking_tables,
    set_schema_metadata,
)
from pipelines.kb.relational.stages import add_typed_tables

MAX_NAMES = 2**31 - 1
"""The linking tables store rows of the name table as 32-bit indices."""
_NAME_BOUNDARIES, _KEY_BOUNDARIES = "kb-name-boundaries", "kb-key-boundaries"
_SCATTER_STEP, _NAME_STEP, _LINKING_STEP = "kb-scatter-names-{:05d}", "kb-names-{:05d}", "kb-linking-{:05d}"
_NAME_COUNT = b"name_count"

type PartitionGroup = tuple[int, list[BatchReference]]


class NameDecisions(TypedDict):
    """What depends on the labels of all entities."""

    name_part_count: int
    key_part_count: int
    alias_relations: list[int]
    metadata: NameMetadata


@dataclass(frozen=True)
class NamePlan:
    encoded: EncodedKb
    entity_files: list[FileEntry]
    decisions: NameDecisions


def _choose_key_boundaries(sample: pa.Table) -> pa.Array:
    """Return the boundaries of the linking tables, given a uniform `sample` of names. Word keys are not uniform."""
    if not len(sample):
        return pa.array([], pa.uint64())
    tables = index_names(sample["key"].combine_chunks(), np.arange(len(sample)), np.zeros(len(sample), bool))
    keys = pa.concat_arrays([table["key"] for table in tables])
    weights = pa.repeat(sample["weight"][0], len(keys))
    return choose_boundaries([pa.table({"key": keys, "hash": np.arange(len(keys)), "weight": weights})])


def plan_names(job: Job, encoded: EncodedKb, results: list[LabelResult]) -> NamePlan:
    """Return the plan for the name tables of `encoded`, given the `results` of all its partitions."""
    staging, results = job.staging, sorted(results, key=lambda result: result["partition"])
    chunks = [chunk for result in results for chunk in result["chunks"]]

    def read_tables(suffix: str) -> Iterator[pa.Table]:
        return (staging.read_table(f"{chunk['name']}-{suffix}") for chunk in chunks)

    def stage_plan() -> NameDecisions:
        names, keys = pa.array([], pa.large_string()), pa.array([], pa.uint64())
        if len(results) > 1:
            names = choose_boundaries(read_tables("sample"))
            keys = _choose_key_boundaries(pa.concat_tables(read_tables("linking-sample")))
        staging.write_table(_NAME_BOUNDARIES, pa.table({"key": names}))
        staging.write_table(_KEY_BOUNDARIES, pa.table({"key": keys}))
        statistics = [chunk["statistics"] for chunk in chunks]
        relation_labels = staging.read_table(RELATION_STEP)["label"].to_pylist()
        class_labels = (table["label"] for table in read_tables("classes"))
        return {
            "name_part_count": len(names) + 1,
            "key_part_count": len(keys) + 1,
            "alias_relations": select_alias_relations(read_relation_roles(staging), statistics),
            "metadata": build_metadata(relation_labels, class_labels, statistics, encoded.plan.prefixes),
        }

    decisions = job.run_step("kb-name-plan", stage_plan)
    counts = len(results), decisions["name_part_count"], decisions["key_part_count"]
    patterns = _SCATTER_STEP, _NAME_STEP, _LINKING_STEP
    steps = [pattern.format(index) for pattern, count in zip(patterns, counts, strict=True) for index in range(count)]
    staging.write_stage_plan(3, "steps of the name index", dict.fromkeys(steps, 1))
    return NamePlan(encoded, [result["files"][0] for result in results], decisions)


def _stage_sorted(staging: Staging, name: str, rows: pa.RecordBatch, boundary_table: str) -> None:
    """Stage `rows`, which are sorted by their first column, with a batch for each range of `boundary_table`."""
    starts = pc.search_sorted(rows.column(0), staging.read_table(boundary_table)["key"].combine_chunks())
    stage_slices(staging, name, rows, np.diff([0, *starts.to_pylist(), len(rows)]))


def _read_siblings(staging: Staging, references: Sequence[BatchReference], suffix: str) -> pa.Table:
    """Read the batches of `references` from the tables whose names have `suffix` appended."""
    return read_partition(staging, (BatchReference(f"{name}-{suffix}", index) for name, index in references))


def scatter_names(job: Job, result: LabelResult, plan: NamePlan) -> PartitionReferences:
    """Stage the ids and the other names of the entities of one partition, by range of names."""
    staging, partition, part_count = job.staging, result["partition"], plan.decisions["name_part_count"]

    def stage_chunk(chunk: EntityChunk, ids: pa.Array, entities: range) -> None:
        name, rows = chunk["name"], slice(chunk["start"], chunk["stop"])
        columns = {"id": ids[rows], "entity": np.arange(entities[rows].start, entities[rows].stop, dtype=np.int32)}
        columns["is_opaque"] = staging.read_batch(BatchReference(f"{name}-opaque", 0))["is_opaque"]
        _stage_sorted(staging, f"{name}-scattered-ids", pa.record_batch(columns), _NAME_BOUNDARIES)
        names = staging.read_batch(BatchReference(f"{name}-names", 0))
        partitions = assign_partitions(names["name"], staging.read_table(_NAME_BOUNDARIES)["key"].combine_chunks())
        stage_partitions(staging, f"{name}-scattered-names", names, partitions, part_count)

    def stage_chunks() -> dict[str, int]:
        ids = plan.encoded.read_entities(job, partition).ids
        for chunk in result["chunks"]:
            stage_chunk(chunk, ids, plan.encoded.get_entity_range(partition))
        return {}

    job.run_step(_SCATTER_STEP.format(partition), stage_chunks)
    return [pair for chunk in result["chunks"] for pair in list_references(f"{chunk['name']}-scattered", part_count)]


def write_names(job: Job, group: PartitionGroup, plan: NamePlan) -> PartitionReferences:
    """Write one part of the name table, and stage its linking tables by range of keys."""
    (partition, references), staging, decisions = group, job.staging, plan.decisions
    step = _NAME_STEP.format(partition)

    def write_part() -> dict[str, list[FileEntry]]:
        ids, entities, is_opaque = _read_siblings(staging, references, "ids").columns
        extra_names = _read_siblings(staging, references, "names")
        names = build_name_table(ids.combine_chunks(), entities.to_numpy(), extra_names, decisions["alias_relations"])
        for suffix, table in build_linking_tables(names, is_opaque.to_numpy())._asdict().items():
            rows = table.replace_schema_metadata({_NAME_COUNT: str(len(names))})
            _stage_sorted(staging, f"{step}-{suffix}", rows, _KEY_BOUNDARIES)
        path = get_part_path(kb.NAMES, partition, decisions["name_part_count"])
        return {"files": [write_mappable(job.out, path, set_schema_metadata(names, decisions["metadata"]))]}

    job.run_step(step, write_part)
    return list_references(step, decisions["key_part_count"])


def write_linking_tables(job: Job, group: PartitionGroup, plan: NamePlan) -> list[FileEntry]:
    """Write one part of the trie and of the word index. Raise `InputError` if the KB has more than `MAX_NAMES`."""
    partition, references = group

    def write_parts() -> dict[str, list[FileEntry]]:
        tables, first_rows = [], [0]
        for name, index in references:
            trie, words = (job.staging.read_batch(BatchReference(f"{name}-{s}", index)) for s in LinkingTables._fields)
            tables.append(LinkingTables(trie, words))
            first_rows.append(first_rows[-1] + int(trie.schema.metadata[_NAME_COUNT]))
        if (count := first_rows.pop()) > MAX_NAMES:
            raise InputError(f"the knowledge base has {count:,} names, and at most {MAX_NAMES:,} can be indexed")
        paths = (
            get_part_path(path, partition, plan.decisions["key_part_count"]) for path in (kb.NAME_TRIE, kb.NAME_WORDS)
        )
        merged = (table.replace_schema_metadata() for table in merge_linking_tables(tables, first_rows))
        return {"files": [write_mappable(job.out, *pair) for pair in zip(paths, merged, strict=True)]}

    return job.run_step(_LINKING_STEP.format(partition), write_parts)["files"]


def collect_side_tables(job: Job, plan: NamePlan, linking_files: list[list[FileEntry]]) -> SideTables:
    """Return all side tables of the KB, once the `linking_files` of all ranges of keys are written."""
    steps = [RELATION_STEP, *map(_NAME_STEP.format, range(plan.decisions["name_part_count"]))]
    relation_file, *name_files = (job.staging.read_completion_marker(step)["files"][0] for step in steps)
    side_tables = plan.encoded.side_tables
    files = [*plan.entity_files, relation_file, *side_tables.files, *name_files]
    files += sorted((entry for entries in linking_files for entry in entries), key=lambda entry: entry["path"])
    return add_typed_tables(job, dataclasses.replace(side_tables, files=files))
