"""The first stage of the KB index: the partition boundaries, and the dictionary of relations."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TypedDict

import pyarrow as pa

from pipelines.build.job import Job
from pipelines.build.partitioning import choose_boundaries
from pipelines.build.staging import Staging
from pipelines.kb.index.alignment import align_runs
from pipelines.kb.index.runs import TripleRun, merge_names
from pipelines.kb.names.terms import Terms
from pipelines.kb.sources.rdf import DEFAULT_PREFIXES
from pipelines.kb.sources.reading import is_rdf, list_runs, read_parse_results

MAX_LISTED_WARNINGS = 1000
"""The number of warnings of one reason that are listed. The summary counts all."""
_BOUNDARIES, _RELATIONS = "kb-boundaries", "kb-relations"


class Stage(StrEnum):
    """The stages that have a step for each partition."""

    ENTITIES = auto()
    TRIPLES = auto()
    BACKWARD_SIZES = auto()
    ADJACENCY = auto()

    def get_name(self, partition: int) -> str:
        """Return the name of the step of `partition`, and of the table that it stages."""
        return f"kb-{self}-{partition:05d}"


@dataclass(frozen=True)
class IndexPlan:
    """A partition is a range of entity ids. It holds their rows of every table, and the triples that they head."""

    runs: Sequence[TripleRun]
    partition_count: int
    prefixes: dict[str, list[str]]
    """The namespaces of each RDF prefix. Files may bind one prefix to different namespaces."""
    ambiguous_names: list[dict[str, object]]
    """A warning for each plain name that fits several RDF terms."""

    def read_boundaries(self, staging: Staging) -> pa.Array:
        return staging.read_table(_BOUNDARIES)["id"].combine_chunks()

    def read_relations(self, staging: Staging) -> Terms:
        return Terms.from_table(staging.read_table(_RELATIONS))


class _PlanResult(TypedDict):
    run_names: list[str]
    partition_count: int
    ambiguous_names: list[dict[str, object]]


def _merge_prefixes(job: Job) -> dict[str, list[str]]:
    declared: dict[str, list[str]] = {}
    for prefix, namespace in sorted(
        {pair for result in read_parse_results(job) for pair in result["prefixes"].items()}
    ):
        declared.setdefault(prefix, []).append(namespace)
    return {prefix: [namespace] for prefix, namespace in DEFAULT_PREFIXES.items()} | declared


def plan_index(job: Job, *_: object) -> IndexPlan:
    """Return the plan for indexing the triples that `job` has staged."""
    runs, staging = list_runs(job), job.staging
    prefixes = _merge_prefixes(job) if any(map(is_rdf, job.source_splits)) else {}

    def stage_plan() -> _PlanResult:
        aligned_runs, ambiguous_names = align_runs(job, runs, prefixes)
        boundaries = choose_boundaries(run.read_sample(staging) for run in aligned_runs)
        staging.write_table(_BOUNDARIES, pa.table({"id": boundaries}))
        relations = merge_names([run.read_names(staging, "relations") for run in aligned_runs], aligned_runs)[0]
        staging.write_table(_RELATIONS, relations.to_table())
        run_names = [run.name for run in aligned_runs]
        return {"run_names": run_names, "partition_count": len(boundaries) + 1, "ambiguous_names": ambiguous_names}

    result = job.run_step("kb-plan", stage_plan)
    runs = [dataclasses.replace(run, name=name) for run, name in zip(runs, result["run_names"], strict=True)]
    plan = IndexPlan(runs, result["partition_count"], prefixes, result["ambiguous_names"])
    steps = [f"{run.name}-{stage}" for stage in ("by-name", "by-head") for run in runs]
    steps += [stage.get_name(index) for stage in Stage for index in range(plan.partition_count)]
    staging.write_stage_plan(1, "steps of the graph index", dict.fromkeys(steps, 1))
    return plan
