"""Builds a data set from collections of questions, staged as files in an order that depends only on their content."""

import json
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from graphstore.errors import get_registry_entry
from graphstore.format.schema import SPLITS
from graphstore.io.output_directory import WORK_DIRECTORY
from graphstore.io.storage import StoragePath
from pipelines.beam.build import apply_build
from pipelines.build.job import Job, plan_job
from pipelines.build.preparation import prepare_job
from pipelines.options import TaskOptions

RECORDS_PER_FILE = 20_000


def _assign_file_index(line: str, line_count: int) -> tuple[int, str]:
    return zlib.crc32(line.encode()) % (1 + line_count // RECORDS_PER_FILE), line


def _write_records(group: tuple[int, Iterable[str]], directory: StoragePath, split: str) -> tuple[str, str]:
    file_index, lines = group
    file = directory / f"{split}-{file_index:06d}.jsonl"
    file.write_bytes("".join(line + "\n" for line in sorted(lines)).encode())
    return split, file.uri


def _plan_job(
    staged_files: list[tuple[str, str]],
    task: str,
    options: TaskOptions,
    sources: Mapping[str, Sequence[StoragePath]],
    out: StoragePath,
    overwrite: bool,
) -> Job:
    files = {
        split: [StoragePath(uri) for file_split, uri in sorted(staged_files) if file_split == split] for split in SPLITS
    }
    return prepare_job(plan_job(task, options, {**sources, **files}, out, overwrite))


class BuildFromRecords(beam.PTransform):
    """Maps a dict from split name to questions to the URI of the data set."""

    def __init__(
        self,
        task: str,
        options: TaskOptions,
        sources: Mapping[str, Sequence[StoragePath]],
        out: StoragePath,
        overwrite: bool,
    ) -> None:
        super().__init__()
        self.task, self.out, self.arguments = task, out, (task, options, sources, out, overwrite)

    def expand(self, splits: Any) -> PCollection:
        directory, staged_files = self.out / WORK_DIRECTORY / f"records-{uuid.uuid4().hex[:16]}", []
        for split, records in splits.items():
            get_registry_entry("split", split, dict.fromkeys(SPLITS))
            lines = records | f"Encode {split}" >> beam.Map(lambda record: json.dumps(record, sort_keys=True))
            line_count = lines | f"Count {split}" >> beam.combiners.Count.Globally()
            staged_files.append(
                lines
                | f"Divide {split}" >> beam.Map(_assign_file_index, AsSingleton(line_count))
                | f"Group {split}" >> beam.GroupByKey()
                | f"Save {split}" >> beam.Map(_write_records, directory, split)
            )
        files = staged_files | "Files" >> beam.Flatten()
        job = (
            files.pipeline
            | "Once" >> beam.Create([None])
            | "Job" >> beam.Map(lambda _, *arguments: _plan_job(*arguments), AsList(files), *self.arguments)
        )
        return apply_build(self.task, job)
