"""The parts of the shard plan that need the KB's index: generated questions, and the keys of `--split`."""

import functools

import pyarrow as pa

from graphstore.format import kb
from graphstore.format.parts import read_parquet_parts
from pipelines.build.job import Job
from pipelines.build.questions import stage_records
from pipelines.build.results import SideTables
from pipelines.build.split_groups import KeyFunction, get_staged_keys
from pipelines.kb.generate.paths import generate_questions
from pipelines.kb.index.opening import open_index, read_side_column
from pipelines.kb.options import Options
from pipelines.kb.programs.labels import generate_records
from pipelines.kb.programs.opening import open_typed_kb
from pipelines.kb.split_keys import get_split_keys
from pipelines.readers.inputs import FileSplit
from pipelines.task import SYNTHETIC

_LABEL_TABLE = "entity-labels"


def _map_entity_labels(job: Job[Options], side_tables: SideTables) -> pa.ChunkedArray:
    """Return the label of each entity from a memory-mapped copy, which is staged one part at a time."""
    schema = pa.schema({"label": pa.large_string()})
    parts = read_parquet_parts(job.out, side_tables.files_by_path, kb.ENTITIES, schema.names)
    job.staging.write_batches(
        _LABEL_TABLE, schema, (batch for part in parts for batch in part.cast(schema).to_batches())
    )
    return job.staging.read_table(_LABEL_TABLE)["label"]


def stage_generated_questions(job: Job[Options], side_tables: SideTables) -> SideTables:
    """Stage the questions of `--generate`, if any, from the KB in `side_tables`. Return `side_tables`."""

    def stage_questions(file_split: FileSplit) -> dict[str, int]:
        if database := open_typed_kb(job, side_tables):
            return {"questions": len(stage_records(file_split, job, generate_records(database, job.options)))}
        index = open_index(job.out, side_tables.files_by_path)
        relation_labels = read_side_column(job.out, side_tables.files_by_path, kb.RELATIONS, "label")
        records = generate_questions(index, _map_entity_labels(job, side_tables), relation_labels, job.options)
        return {"questions": len(stage_records(file_split, job, records))}

    for file_split in job.question_splits:
        if file_split.input_format == SYNTHETIC:
            job.run_step(f"{file_split.key}-generated", functools.partial(stage_questions, file_split))
    return side_tables


def create_key_function(job: Job[Options], side_tables: SideTables) -> KeyFunction:
    """Return the function that computes the keys of `--split-by` with the KB in `side_tables`."""
    if job.options.split_by == "row":
        return get_staged_keys
    return functools.partial(get_split_keys, open_index(job.out, side_tables.files_by_path), job.options)
