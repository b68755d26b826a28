"""The first stage of a build: parsing each file split, and validating the summaries."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from pipelines.build.job import Job
from pipelines.build.questions import stage_questions
from pipelines.readers.inputs import FileSplit

type Summary = Mapping[str, Any]
"""The result of parsing one file split, a Beam element whose keys the task defines."""
type StageSource[SourceSummary: Summary] = Callable[[FileSplit, Job], SourceSummary]
type CheckSources[SourceSummary: Summary] = Callable[[Job, list[SourceSummary]], None]


def stage_file_split(job: Job, file_split: FileSplit, stage_source: StageSource) -> Summary:
    """Stage `file_split` unless it has a completion marker, and return its summary.

    `stage_source` stages the splits of source files. An `InputError` is returned under the key `error`, so that runners
    do not retry it, and the first error in input order is the one reported.
    """

    def stage_and_check() -> Summary:
        with file_split.verify_source():
            return (stage_source if file_split.role == job.options.SOURCE else stage_questions)(file_split, job)

    try:
        # A step of its own, because an interrupted attempt may have staged a changed file.
        return job.run_step(f"{file_split.key}-checked", stage_and_check)
    except InputError as error:
        return {"error": str(error)}


def read_summary(job: Job, file_split: FileSplit) -> Summary:
    """Return the summary of `file_split`, which `stage_file_split` has staged."""
    return job.staging.read_completion_marker(f"{file_split.key}-checked")


def check_summaries(job: Job, summaries: Mapping[str, Summary], check_sources: CheckSources) -> None:
    """Raise the first error in `summaries`, which are keyed by file split, then apply the task's `check_sources`."""
    for file_split in job.splits_to_parse:
        if error := summaries[file_split.key].get("error"):
            raise InputError(error)
    question_counts: Counter[StoragePath] = Counter()
    for file_split in job.question_splits:
        question_counts[file_split.file] += summaries[file_split.key]["questions"]
    for file, count in question_counts.items():
        if not count:
            raise InputError(f"{file} holds no questions")
    if not job.reused_index:
        check_sources(job, [summaries[file_split.key] for file_split in job.source_splits])
