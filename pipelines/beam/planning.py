"""The transform that assigns questions to splits and shards."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from pipelines.beam.transforms import FanOut, GroupByPartition, MapWithJob
from pipelines.build import planning
from pipelines.build.job import Job
from pipelines.build.split_groups import KeyFunction
from pipelines.build.staging import PartitionReferences
from pipelines.registry import get_build_task

type KeyFunctionFactory = Callable[[Job, Any], KeyFunction]
"""The second argument is the input element of `PlanShards`."""


def _get_task_key_function(job: Job, _: object) -> KeyFunction:
    return get_build_task(job.task).get_split_keys


def _stage_keys(job: Job, index: int, create_key_function: KeyFunctionFactory, element: object) -> PartitionReferences:
    return planning.stage_keys(job, index, lambda questions: create_key_function(job, element)(questions))


class PlanShards(beam.PTransform):
    """Maps one element, which signals that the questions are staged, to the list of all shards."""

    def __init__(self, job: PCollection, create_key_function: KeyFunctionFactory = _get_task_key_function) -> None:
        super().__init__()
        self.job, self.create_key_function = job, create_key_function

    def expand(self, staged: PCollection) -> PCollection:
        job = self.job
        partitions = (
            staged
            | "FileSplits" >> FanOut(lambda job, _: range(len(planning.count_questions(job))), job)
            | "StageKeys" >> MapWithJob(_stage_keys, job, self.create_key_function, AsSingleton(staged))
            | "Partitions" >> GroupByPartition()
        )
        merges = partitions | "FindMerges" >> MapWithJob(planning.stage_merges, job)
        counts = staged | "AssignSplits" >> MapWithJob(
            lambda job, _, merges: planning.assign_questions(job, merges), job, AsList(merges)
        )
        # The side input makes this stage wait for the splits.
        renames = partitions | "DeduplicateIds" >> MapWithJob(
            lambda job, partition, _: planning.stage_renames(job, partition), job, AsSingleton(counts)
        )
        return counts | "ListShards" >> MapWithJob(planning.finish_plan, job, AsList(renames))
