"""The whole build of one job: the stages of its task, between the shared first and last stages."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, PCollection

from graphstore.registry import import_reference
from pipelines.beam.inputs import ExpandInputs
from pipelines.beam.reuse import CopyIndex
from pipelines.beam.transforms import encode_expected_errors
from pipelines.build.commit import commit_dataset
from pipelines.build.job import Job
from pipelines.registry import get_build_task


def _commit_job(job: Job, _sealed: Any) -> str:
    with encode_expected_errors():
        commit_dataset(job)
    return job.out.uri


def apply_build(task: str, job: PCollection) -> PCollection:
    """Apply the stages of `task` to `job`, a collection of one prepared `Job`. Return the URI of the data set."""
    expanded_job = job | "CopyIndex" >> CopyIndex() | "ExpandInputs" >> ExpandInputs()
    sealed = import_reference(get_build_task(task).pipeline)(expanded_job)
    # The other stages output nothing for a job that is already sealed, so none of them can drive the commit.
    return job | "Commit" >> beam.Map(_commit_job, AsList(sealed))
