"""The Beam transforms that number the terms of a KB, and write its triple and adjacency tables."""

from collections.abc import Callable

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from pipelines.beam.transforms import FanOut, GroupByPartition, MapWithJob
from pipelines.build.job import Job
from pipelines.build.staging import BatchReference
from pipelines.kb.index.case_variants import CaseVariants, find_case_variants
from pipelines.kb.index.dictionary import encode_triples, rank_names, scatter_names
from pipelines.kb.index.encoded import summarize_graph
from pipelines.kb.index.graph import count_backward_groups, write_adjacency, write_triples
from pipelines.kb.index.plan import IndexPlan, plan_index
from pipelines.kb.index.repeated_keys import find_repeated_keys

PARTITION_MIN_RAM = "4GB"


def _find_case_variants(job: Job, group: tuple[int, list[BatchReference]], plan: IndexPlan) -> CaseVariants:
    return find_case_variants(job, group[0], plan)


class IndexGraph(beam.PTransform):
    """Maps at most one element, which signals that the inputs of `job` are parsed, to an `EncodedKb`.

    `tables` is complete once the triples of all tables are staged.
    """

    def __init__(self, job: PCollection, tables: PCollection) -> None:
        super().__init__()
        self.job, self.tables = job, tables

    def expand(self, inputs: PCollection) -> PCollection:
        plan = inputs | "PlanPartitions" >> MapWithJob(plan_index, self.job, AsList(self.tables))

        def map_with_plan(function: Callable[..., object]) -> MapWithJob:
            return MapWithJob(function, self.job, AsSingleton(plan), min_ram=PARTITION_MIN_RAM)

        by_head = (
            plan
            | "Runs" >> FanOut(lambda _, plan: list(plan.runs), self.job)
            | "ScatterNames" >> map_with_plan(scatter_names)
            | "ByName" >> GroupByPartition()
            | "RankNames" >> map_with_plan(rank_names)
            | "ByRun" >> GroupByPartition()
            | "EncodeTriples" >> map_with_plan(encode_triples)
            | "ByHead" >> GroupByPartition()
        )
        adjacency_parts = (
            by_head
            | "WriteTriples" >> map_with_plan(write_triples)
            | "ByTail" >> GroupByPartition()
            | "CountBackwardGroups" >> map_with_plan(count_backward_groups)
            | "BackByHead" >> GroupByPartition()
            | "WriteAdjacency" >> map_with_plan(write_adjacency)
        )
        case_variants = by_head | "FindCaseVariants" >> map_with_plan(_find_case_variants)
        repeated_keys = by_head | "FindRepeatedKeys" >> map_with_plan(find_repeated_keys)
        results = map(AsList, (adjacency_parts, case_variants, repeated_keys))
        return plan | "Summarize" >> MapWithJob(summarize_graph, self.job, *results)
