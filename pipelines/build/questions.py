"""Parsing question files into staged tables, and assigning question ids."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.errors import format_excerpt
from graphstore.io.storage import format_json, hash_json
from graphstore.io.text_files import MalformedRecordError
from pipelines.build.job import Job
from pipelines.readers.inputs import FileSplit
from pipelines.readers.records import Record
from pipelines.registry import get_build_task
from pipelines.task import SYNTHETIC, BuildTask

MAX_QUESTION_LENGTH = 10_000

_SHARED_FIELDS = [
    pa.field("id", pa.string()),
    pa.field("line", pa.int64()),
    pa.field("group", pa.string()),
    pa.field("broken", pa.string()),
]


def check_inputs(task: BuildTask, record: Record) -> None:
    """Raise `MalformedRecordError` if `record` lacks a field that `task` requires, or a valid question."""
    id_note = f" (id {format_excerpt(record['id'])})" if record.get("id") else ""
    for name in ("question", *task.required_fields):
        if record[name] is None:
            raise MalformedRecordError(f"{name!r} is missing{id_note}")
    if not 0 < len(record["question"]) <= MAX_QUESTION_LENGTH:
        raise MalformedRecordError(f"a question takes 1 to {MAX_QUESTION_LENGTH:,} characters{id_note}")


def read_records(task: BuildTask, file_split: FileSplit, skip_bad: bool, labels_only: bool = False) -> Iterator[Record]:
    """Yield a record for each question of `file_split`.

    Args:
        task: Provides the reader.
        file_split: The part of a question file to read.
        skip_bad: Yield a malformed record as only `line` and its report in `broken`, instead of raising.
        labels_only: Do not apply `check_inputs`, as for a gold file.
    """
    reader = task.readers[file_split.input_format.name]
    for line_number, item in reader.items(file_split):
        try:
            record = reader.parse(item)
            if not labels_only:
                check_inputs(task, record)
        except MalformedRecordError as error:
            record = {"broken": format_json(file_split.report_malformed_record(line_number, error, skip_bad))}
        yield record | {"line": line_number}


def stage_records(file_split: FileSplit, job: Job, records: list[Record]) -> pa.Table:
    """Stage `records` as the table of `file_split`, with their `--split` groups, and return the table."""
    task = get_build_task(job.task)
    if job.options.split and file_split.role == "train":
        for record in records:
            if "broken" not in record and (group := task.split_group(record, job.options)) is not None:
                record["group"] = hash_group(group)
    table = pa.Table.from_pylist(records, pa.schema([*_SHARED_FIELDS, *task.question_schema]))
    job.staging.write_table(file_split.key, table)
    return table


def hash_group(group: str) -> str:
    return hash_json(group)[:16]


def stage_questions(file_split: FileSplit, job: Job) -> dict[str, int]:
    """Parse and stage the questions of `file_split`, and return its summary."""
    task = get_build_task(job.task)
    if file_split.input_format == SYNTHETIC:
        return {"questions": task.count_generated_questions(job.options)}
    table = stage_records(file_split, job, list(read_records(task, file_split, job.options.skip_bad)))
    task.stage_extra_tables(file_split, job, table)
    return {"questions": len(table)}


def deduplicate_ids(ids: Sequence[str]) -> list[str]:
    """Return `ids` with the first unused suffix of `#2`, `#3`, ... appended to each duplicate."""
    used_ids = set(ids)
    last_suffix: dict[str, int] = {}
    unique_ids = []
    for input_id in ids:
        unique_id = input_id
        if input_id in last_suffix:
            while unique_id in used_ids:
                last_suffix[input_id] += 1
                unique_id = f"{input_id}#{last_suffix[input_id]}"
            used_ids.add(unique_id)
        else:
            last_suffix[input_id] = 1
        unique_ids.append(unique_id)
    return unique_ids


def fill_default_ids(split: str, ids: pa.Array | Sequence[str | None], numbers: np.ndarray | range) -> pa.Array:
    """Replace each null or empty id of `ids` with `split-N`. `numbers` count from 1 across the files of one role."""
    ids = pa.array(ids, pa.string())
    default_ids = pc.binary_join_element_wise(split, pa.array(numbers, pa.int64()).cast(pa.string()), "-")
    return pc.if_else(pc.fill_null(pc.equal(ids, ""), True), default_ids, ids)
