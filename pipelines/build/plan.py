"""The shard plan, and reading the questions that it assigns to a shard.

The plan stores the split of each question and the ids that were given a suffix. The reader of a shard derives the rest.
A question's index counts across all of `job.question_splits`, and its position across its own split.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.format.manifest import get_generated_id_pattern, get_shard_path
from graphstore.format.schema import SPLITS
from pipelines.build.job import Job
from pipelines.build.questions import fill_default_ids

QUESTIONS_PER_SHARD = 2048
PLAN_STEP = "shard-plan"
SPLIT_TABLE = "question-splits"
"""Its column `split` has the index in `SPLITS` for each question, or -1 if the question is left out."""


class Plan(TypedDict):
    """The result of `PLAN_STEP`. A list of counts has an entry for each of `job.question_splits`."""

    question_counts: list[int]
    counts_by_split: dict[str, list[int]]
    rename_tables: list[str]
    """Staged tables with the sorted `question_index` and the new `id` of the questions with a duplicate id."""


@dataclass(frozen=True)
class Shard:
    split: str
    index: int

    @property
    def name(self) -> str:
        return f"{self.split}-shard-{self.index:05d}"

    @property
    def path(self) -> str:
        return get_shard_path(self.split, self.index)

    def get_positions(self, plan: Plan) -> range:
        start = self.index * QUESTIONS_PER_SHARD
        return range(start, min(start + QUESTIONS_PER_SHARD, sum(plan["counts_by_split"][self.split])))


def list_shards(plan: Plan) -> list[Shard]:
    """Return the shards of `plan` in order. An empty split has one shard."""
    return [
        Shard(split, shard_index)
        for split in SPLITS
        if split in plan["counts_by_split"]
        for shard_index in range(max(-(-sum(plan["counts_by_split"][split]) // QUESTIONS_PER_SHARD), 1))
    ]


def read_plan(job: Job) -> Plan:
    return cast(Plan, job.staging.read_completion_marker(PLAN_STEP))


def read_split_indices(job: Job) -> np.ndarray:
    """Memory-map the column of `SPLIT_TABLE`."""
    return job.staging.read_table(SPLIT_TABLE)["split"].to_numpy()


def locate_file_split(job: Job, question_counts: Sequence[int], file_split_index: int) -> tuple[int, int]:
    """Return the index of the first question of a file split, and its 1-based number within the files of its role."""
    role, preceding = job.question_splits[file_split_index].role, question_counts[:file_split_index]
    same_role_counts = (
        count for count, other in zip(preceding, job.question_splits, strict=False) if other.role == role
    )
    return sum(preceding), sum(same_role_counts) + 1


def _rename_duplicates(job: Job, plan: Plan, ids: pa.Array, question_indices: np.ndarray) -> pa.Array:
    for name in plan["rename_tables"]:
        renames = job.staging.read_table(name)
        renamed_indices = renames["question_index"].to_numpy()
        rows = np.minimum(renamed_indices.searchsorted(question_indices), len(renames) - 1)
        ids = pc.if_else(renamed_indices[rows] == question_indices, renames["id"].chunk(0).take(rows), ids)
    return ids


def read_questions(job: Job, plan: Plan, split: str, positions: np.ndarray) -> pa.Table:
    """Return the questions at the ascending `positions` of `split`, with their file names, ids and positions."""
    offsets = np.cumsum([0, *plan["counts_by_split"][split]])
    file_split_indices = offsets.searchsorted(positions, side="right") - 1
    split_indices, tables = read_split_indices(job), []
    for file_split_index in np.unique(file_split_indices).tolist() or [0]:
        file_split = job.question_splits[file_split_index]
        table = job.staging.read_table(file_split.key)
        first_index, first_number = locate_file_split(job, plan["question_counts"], file_split_index)
        table_positions = positions[file_split_indices == file_split_index]
        split_rows = np.flatnonzero(split_indices[first_index : first_index + len(table)] == SPLITS.index(split))
        rows = split_rows[table_positions - offsets[file_split_index]]
        table = table.take(rows)
        input_ids = fill_default_ids(split, table["id"].combine_chunks(), first_number + rows)
        ids = _rename_duplicates(job, plan, input_ids, first_index + rows)
        is_ambiguous = pc.match_substring_regex(table["id"], get_generated_id_pattern(split)).fill_null(False)
        tables.append(
            table.drop_columns(["id", "group"])
            .append_column("file", pa.repeat(file_split.file.name, len(table)))
            .append_column("id", ids)
            .append_column("repeated_id", pc.not_equal(ids, input_ids))
            .append_column("ambiguous_id", is_ambiguous)
            .append_column("position", pa.array(table_positions))
        )
    return pa.concat_tables(tables)


def read_planned_questions(job: Job, name: str) -> pa.Table:
    """Return the questions of the shard `name`, as `read_questions` does."""
    split, _, shard_index = name.split("-")
    plan = read_plan(job)
    return read_questions(job, plan, split, np.array(Shard(split, int(shard_index)).get_positions(plan), np.int64))
