"""Finding the plain names that differ only in letter case. They are different entities, and get a warning."""

from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.strings import hash_strings
from pipelines.build.job import Job
from pipelines.build.partitioning import read_partition, stage_partitions
from pipelines.build.staging import BatchReference
from pipelines.kb.index.plan import MAX_LISTED_WARNINGS, IndexPlan, Stage


class CaseVariants(TypedDict):
    count: int
    groups: list[list[str]]
    """The first groups of names, in sorted order."""


def _get_table_name(partition: int) -> str:
    return f"{Stage.ENTITIES.get_name(partition)}-by-case"


def stage_plain_names(job: Job, plan: IndexPlan, partition: int, names: pa.Array) -> None:
    """Stage the distinct `names` of `partition`, partitioned by the hash of their lower case."""
    hashes = hash_strings(pc.utf8_lower(names))
    partitions = (hashes % np.uint64(plan.partition_count)).view(np.int64)
    rows = pa.record_batch({"name": names, "hash": hashes})
    stage_partitions(job.staging, _get_table_name(partition), rows, partitions, plan.partition_count)


def find_case_variants(job: Job, partition: int, plan: IndexPlan) -> CaseVariants:
    """Return the case variants in the hash partition `partition`. Every partition must have staged its names."""

    def find_groups() -> CaseVariants:
        references = (BatchReference(_get_table_name(source), partition) for source in range(plan.partition_count))
        rows = read_partition(job.staging, references)
        hashes = np.sort(rows["hash"].to_numpy())
        names = rows["name"].filter(pc.is_in(rows["hash"], pa.array(hashes[1:][hashes[1:] == hashes[:-1]])))
        grouped = pa.table({"key": pc.utf8_lower(names), "name": names}).group_by("key", use_threads=False)
        groups = sorted(names for names in grouped.aggregate([("name", "list")])["name_list"].to_pylist() if names[1:])
        return {"count": len(groups), "groups": groups[:MAX_LISTED_WARNINGS]}

    return job.run_step(f"kb-case-variants-{partition:05d}", find_groups)
