"""The transforms that read the input files."""

import apache_beam as beam
from apache_beam.pvalue import AsList, PCollection

from pipelines.beam.transforms import FanOut, MapWithJob, increment_counters
from pipelines.build.commit import claim_directory
from pipelines.build.decompression import TextRange, list_streamed_files, replace_streamed_files, stage_ranges
from pipelines.build.job import Job
from pipelines.build.parsing import CheckSources, StageSource, Summary, check_summaries, stage_file_split
from pipelines.readers.inputs import FileSplit


def _decompress_file(job: Job, whole_file: FileSplit) -> tuple[str, list[TextRange] | str]:
    return whole_file.key, stage_ranges(job, whole_file)


class ExpandInputs(beam.PTransform):
    """Maps the job to one whose compressed and re-encoded line-format files are divided into staged splits."""

    def expand(self, job: PCollection) -> PCollection:
        results = (
            job
            | "Files" >> FanOut(lambda job, _: list_streamed_files(job), job)
            | "Decompress" >> MapWithJob(_decompress_file, job)
        )
        return job | "ListSplits" >> MapWithJob(
            lambda job, _, results: replace_streamed_files(job, dict(results)), job, AsList(results)
        )


def _parse_file_split(job: Job, file_split: FileSplit, stage_source: StageSource) -> tuple[str, Summary]:
    summary = stage_file_split(job, file_split, stage_source)
    increment_counters(f"read/{file_split.role}", summary)
    return file_split.key, summary


def _claim_output(job: Job, _: Job, summaries: list[tuple[str, Summary]], check_sources: CheckSources) -> None:
    check_summaries(job, dict(summaries), check_sources)
    claim_directory(job)


class ReadInputs(beam.PTransform):
    """Parses and stages each input split of the job, then claims the output directory. Outputs one element."""

    def __init__(
        self,
        stage_source: StageSource = lambda file_split, job: {},
        check_sources: CheckSources = lambda job, summaries: None,
    ) -> None:
        super().__init__()
        self.stage_source, self.check_sources = stage_source, check_sources

    def expand(self, job: PCollection) -> PCollection:
        summaries = (
            job
            | "FileSplits" >> FanOut(lambda job, _: job.splits_to_parse, job)
            | "Parse" >> MapWithJob(_parse_file_split, job, self.stage_source)
        )
        return job | "ClaimDirectory" >> MapWithJob(_claim_output, job, AsList(summaries), self.check_sources)
