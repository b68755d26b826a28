"""Numbering the entities: names go to their partitions, and their ranks come back to encode the triples of each run."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.errors import InputError
from graphstore.format.writer import write_mappable
from pipelines.build.job import Job
from pipelines.build.partitioning import assign_partitions, list_references, stage_partitions, stage_slices
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.kb.index.case_variants import stage_plain_names
from pipelines.kb.index.plan import IndexPlan, Stage
from pipelines.kb.index.runs import TripleRun, merge_names, remap_triples
from pipelines.kb.sources.reading import is_wide_table

MAX_ENTITIES = 2**31 - 1
"""Rows store entities as 32-bit indices."""
_ENTITY_COUNT = b"entity_count"


def scatter_names(job: Job, run: TripleRun, plan: IndexPlan) -> PartitionReferences:
    """Stage the entity names of `run` by partition."""
    name = f"{run.name}-by-name"

    def stage_names() -> dict[str, int]:
        names = run.read_names(job.staging, "entities")
        partitions = assign_partitions(names, plan.read_boundaries(job.staging))
        order = stage_partitions(job.staging, name, pa.record_batch({"id": names}), partitions, plan.partition_count)
        job.staging.write_table(f"{name}-order", pa.table({"row": order.astype(np.int32)}))
        return {}

    job.run_step(name, stage_names)
    return list_references(name, plan.partition_count)


def rank_names(job: Job, group: tuple[int, list[BatchReference]], plan: IndexPlan) -> PartitionReferences:
    """Stage the sorted distinct names of a partition, and for each run the ranks of the names that it sent."""
    partition, references = group
    name = Stage.ENTITIES.get_name(partition)

    def stage_ranks() -> dict[str, object]:
        entities, ranks = merge_names([job.staging.read_batch(reference)["id"] for reference in references], plan.runs)
        rows = pa.record_batch({"rank": np.concatenate(ranks)}, metadata={_ENTITY_COUNT: str(len(entities.ids))})
        stage_slices(job.staging, f"{name}-ranks", rows, map(len, ranks))
        stage_plain_names(job, plan, partition, entities.ids.filter(~entities.from_rdf))
        return {"entities": write_mappable(job.staging.root, f"{name}.arrow", entities.to_table())}

    job.run_step(name, stage_ranks)
    return list_references(f"{name}-ranks", len(plan.runs))


def _map_entities(job: Job, run: TripleRun, references: list[BatchReference]) -> tuple[np.ndarray, np.ndarray]:
    """Return the entity index and the partition of each name of `run`, given the ranks from all partitions."""
    batches = list(map(job.staging.read_batch, references))
    starts = np.cumsum([0, *(int(batch.schema.metadata[_ENTITY_COUNT]) for batch in batches)])
    if starts[-1] > MAX_ENTITIES:
        raise InputError(f"the knowledge base has {starts[-1]:,} entities, and at most {MAX_ENTITIES:,} can be indexed")
    order = job.staging.read_table(f"{run.name}-by-name-order")["row"].to_numpy()
    entities, partitions = np.empty(len(order), np.int32), np.empty(len(order), np.uint16)
    entities[order] = np.concatenate(
        [batch["rank"].to_numpy() + np.int32(start) for batch, start in zip(batches, starts, strict=False)]
    )
    partitions[order] = np.repeat(np.arange(len(batches), dtype=np.uint16), list(map(len, batches)))
    return entities, partitions


def encode_triples(job: Job, group: tuple[int, list[BatchReference]], plan: IndexPlan) -> PartitionReferences:
    """Stage the triples of a run as entity and relation indices, by the partition of their head."""
    run_index, references = group
    run = plan.runs[run_index]
    name = f"{run.name}-by-head"

    def stage_triples() -> dict[str, int]:
        entity_map, partitions = _map_entities(job, run, references)
        relation_map = pc.index_in(run.read_names(job.staging, "relations"), plan.read_relations(job.staging).ids)
        triples = run.read_triples(job.staging)
        columns = remap_triples(triples, entity_map, relation_map.to_numpy())
        columns |= {"tail_partition": partitions.take(triples["tail"].to_numpy()), "line": triples["line"].to_numpy()}
        if is_wide_table(run.file_split):
            columns["record"] = triples["record" if "record" in triples.column_names else "line"].to_numpy()
        head_partitions = partitions.take(triples["head"].to_numpy())
        stage_partitions(job.staging, name, pa.record_batch(columns), head_partitions, plan.partition_count)
        return {}

    job.run_step(name, stage_triples)
    return list_references(name, plan.partition_count)
