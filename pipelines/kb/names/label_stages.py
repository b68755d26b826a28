"""The stages that write the relation table and the parts of the entity table, and stage the names of the entities."""

import itertools
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.format import kb
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_parquet, write_table
from graphstore.io.storage import FileEntry
from graphstore.text.words import combine_keys, mix_keys
from pipelines.build import partitioning
from pipelines.build.job import Job
from pipelines.build.staging import Staging
from pipelines.kb.index.encoded import EncodedKb
from pipelines.kb.names.graph import KbGraph
from pipelines.kb.names.labels import (
    ENTITY_SCHEMA,
    LabelledEntities,
    LabelStatistics,
    RelationRoles,
    label_entities,
    label_relations,
)
from pipelines.kb.names.tables import MAX_NAME_BYTES
from pipelines.kb.options import Options

RELATION_STEP = "kb-relation-labels"
_ROLES = "kb-relation-roles"
# Estimates of the bytes of memory that a row needs. Text is copied several times, and a linkable name is tokenized.
_ROW_WEIGHT, _CANDIDATE_WEIGHT, _BYTE_WEIGHT, _LINKABLE_BYTE_WEIGHT = 96, 48, 4, 12


class EntityChunk(TypedDict):
    """A range of entities in one partition, whose names fit in memory."""

    name: str
    """The prefix of the names of its staged tables."""
    start: int
    stop: int
    statistics: LabelStatistics


class LabelResult(TypedDict):
    partition: int
    files: list[FileEntry]
    chunks: list[EntityChunk]


def _get_step_name(partition: int) -> str:
    return f"kb-labels-{partition:05d}"


def read_relation_roles(staging: Staging) -> RelationRoles:
    return RelationRoles(*map(np.asarray, staging.read_table(_ROLES).columns))


def write_relations(job: Job[Options], encoded: EncodedKb) -> list[int]:
    """Write the relation table of `encoded`, stage the roles of the relations, and return the partition indices."""

    def write_labels() -> dict[str, list[FileEntry]]:
        relations = encoded.plan.read_relations(job.staging)
        table, roles = label_relations(encoded.open_graph(job), relations, job.options.lang)
        job.staging.write_table(RELATION_STEP, table)
        job.staging.write_table(_ROLES, pa.table(roles._asdict()))
        return {"files": [write_table(job.out, kb.RELATIONS, table)]}

    partitions = list(range(encoded.plan.partition_count))
    job.staging.write_stage_plan(
        2, "partitions of entities labelled", dict.fromkeys(map(_get_step_name, partitions), 1)
    )
    job.run_step(RELATION_STEP, write_labels)
    return partitions


def _split_entities(graph: KbGraph, roles: RelationRoles, entities: range, ids: pa.Array) -> list[int]:
    """Return the boundaries, from 0 to `len(ids)`, of the chunks of `entities`. Their labels may outweigh the `ids`."""
    rows, _, values = graph.list_edges(entities, roles.gives_names)
    weights = np.bincount(rows, _ROW_WEIGHT + _BYTE_WEIGHT * graph.get_id_lengths(values), len(ids))
    weights = weights + _ROW_WEIGHT + _BYTE_WEIGHT * pc.binary_length(ids).to_numpy()
    chunk_indices = (np.cumsum(weights) - weights) // partitioning.PARTITION_WEIGHT
    return [*np.flatnonzero(np.diff(chunk_indices, prepend=-1)).tolist(), len(ids)]


def _stage_samples(staging: Staging, name: str, labelled: LabelledEntities, start: int) -> None:
    """Stage a sample of the names by weight, and a uniform one of those that are linked by their words."""
    ids, extra_names = labelled.table["id"], labelled.extra_names
    names = pa.concat_arrays([ids, extra_names["name"]])
    lengths = pc.binary_length(names).to_numpy()
    is_linkable = lengths <= MAX_NAME_BYTES
    is_linkable[: len(ids)] &= ~labelled.is_opaque_id
    weights = _ROW_WEIGHT + lengths * (_BYTE_WEIGHT + _LINKABLE_BYTE_WEIGHT * is_linkable)
    weights[len(ids) :] += _CANDIDATE_WEIGHT * extra_names["ranks"].value_lengths().to_numpy()
    # The content of the KB determines the chunks and the order of their rows, so positions serve as content.
    hashes = mix_keys(combine_keys(np.array([start + 1]), np.arange(len(names))))
    staging.write_table(f"{name}-sample", partitioning.sample_keys(names, hashes, weights))
    staging.write_table(f"{name}-linking-sample", partitioning.sample_keys(names, hashes, _ROW_WEIGHT * is_linkable))


def write_entities(job: Job[Options], partition: int, encoded: EncodedKb) -> LabelResult:
    """Write the part `partition` of the entity table, and stage the names of each of its chunks."""
    staging, part_count = job.staging, encoded.plan.partition_count
    chunks: list[EntityChunk] = []

    def label_chunks() -> Iterator[pa.RecordBatch]:
        graph, roles = encoded.open_graph(job), read_relation_roles(staging)
        entities, terms = encoded.get_entity_range(partition), encoded.read_entities(job, partition)
        boundaries = _split_entities(graph, roles, entities, terms.ids) if part_count > 1 else [0, len(entities)]
        for start, stop in itertools.pairwise(boundaries):
            name, first = f"{_get_step_name(partition)}-{len(chunks):05d}", entities.start + start
            chunk_terms = terms.slice_rows(start, stop)
            labelled = label_entities(graph, roles, chunk_terms, first, job.options.lang, encoded.categories)
            staging.write_table(f"{name}-opaque", pa.table({"is_opaque": labelled.is_opaque_id}))
            staging.write_table(f"{name}-names", labelled.extra_names)
            staging.write_table(f"{name}-classes", pa.table({"label": labelled.class_labels}))
            if part_count > 1:
                _stage_samples(staging, name, labelled, first)
            chunks.append(EntityChunk(name=name, start=start, stop=stop, statistics=labelled.statistics))
            yield labelled.table

    def write_part() -> LabelResult:
        entry = write_parquet(job.out, get_part_path(kb.ENTITIES, partition, part_count), ENTITY_SCHEMA, label_chunks())
        return {"partition": partition, "files": [entry], "chunks": chunks}

    return job.run_step(_get_step_name(partition), write_part)
