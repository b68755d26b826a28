"""The transforms that take the index of an earlier build."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, PCollection

from pipelines.beam.transforms import REUSED, FanOut, MapWithJob, increment_counters
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.build.reuse import attach_index, list_index_files, publish_index, stage_index_file


class CopyIndex(beam.PTransform):
    """Maps the job to one with a `reused_index`, if that of `job.reuse` has the same inputs and is intact."""

    def expand(self, job: PCollection) -> PCollection:
        are_intact = (
            job
            | "Files" >> FanOut(lambda job, _: list_index_files(job), job)
            | "Copy" >> MapWithJob(stage_index_file, job)
        )
        return job | "Attach" >> MapWithJob(
            lambda job, _, are_intact: attach_index(job, are_intact), job, AsList(are_intact)
        )


def _publish_index(job: Job, _: None) -> SideTables | None:
    if job.reused_index:
        publish_index(job, job.reused_index)
        increment_counters(REUSED, {"index": 1})
    return job.reused_index


class ReuseIndex(beam.PTransform):
    """Maps the output of `ReadInputs` to two collections, which have one element between them.

    The first has the reused `SideTables`. The second has None, and drives the transforms that build them.
    """

    def __init__(self, job: PCollection) -> None:
        super().__init__()
        self.job = job

    def expand(self, inputs: PCollection) -> Any:
        index = inputs | "Publish" >> MapWithJob(_publish_index, self.job)
        return (
            index | "Reused" >> beam.Filter(lambda index: index is not None),
            index | "Missing" >> beam.Filter(lambda index: index is None),
        )
