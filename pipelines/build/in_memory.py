"""Builds the rows of a few questions in this process, with the parsers and graph builders of `build`."""

from collections.abc import Mapping

import pyarrow as pa

from graphstore.format.dataset import Dataset
from pipelines.build.questions import check_inputs
from pipelines.build.shards import GraphBuilder, Reports, ShardStatistics
from pipelines.readers.records import Record
from pipelines.registry import get_build_task

_LOCATION_FIELDS = pa.schema({"id": pa.string(), "position": pa.int64(), "file": pa.string(), "line": pa.int64()})


def parse_question(task_name: str, line: str) -> Record:
    """Parse one `line` of JSON as a question of the task `task_name`, or raise `MalformedRecordError`."""
    task = get_build_task(task_name)
    record = task.readers["jsonl"].parse(line)
    check_inputs(task, record)
    return record


def verify_mapped_tables(dataset: Dataset) -> None:
    """Verify the checksums of the memory-mapped side tables of `dataset`, since compiled loops do not check bounds."""
    for path in dataset.format.side_tables:
        if path.endswith(".arrow"):
            dataset.verify_side_table(path)


def build_rows(task_name: str, builder: GraphBuilder, records: Mapping[int, Record]) -> tuple[pa.RecordBatch, Reports]:
    """Return the rows of `records`, and the rejects and warnings. Each has its record's key as `position`."""
    staged = [record | {"id": record.get("id") or "", "position": position} for position, record in records.items()]
    statistics = ShardStatistics("asked")
    schema = pa.schema([*_LOCATION_FIELDS, *get_build_task(task_name).question_schema])
    return builder.build_rows(pa.RecordBatch.from_pylist(staged, schema), statistics), statistics.reports
