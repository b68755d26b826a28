"""The steps that compute the shard plan, in the order in which they run.

Only `assign_questions` sees all questions, as one integer each. The others read one file split or one hash partition.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.format.schema import SPLITS
from pipelines.build import split_groups
from pipelines.build.job import Job
from pipelines.build.parsing import read_summary
from pipelines.build.partitioning import count_partitions, list_references, read_partition, stage_hash_partitions
from pipelines.build.plan import PLAN_STEP, SPLIT_TABLE, Plan, Shard, list_shards, locate_file_split, read_split_indices
from pipelines.build.questions import deduplicate_ids, fill_default_ids
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.readers.inputs import FileSplit
from pipelines.task import SYNTHETIC

_SHARD_STAGE_ORDER = 9
_QUESTION_WEIGHT = 200
_ID_AFFIXES = rf"^({'|'.join(SPLITS)})-|(#\d+)+$"
"""Ids that can collide in any split, before or after deduplication, are equal without these parts."""

type Partition = tuple[int, list[BatchReference]]


def count_questions(job: Job) -> list[int]:
    """Return the number of staged questions in each of `job.question_splits`."""

    def count_rows(file_split: FileSplit) -> int:
        if file_split.input_format == SYNTHETIC:  # Its summary has the requested number.
            return len(job.staging.read_table(file_split.key))
        return read_summary(job, file_split)["questions"]

    return job.run_step("question-counts", lambda: {"counts": list(map(count_rows, job.question_splits))})["counts"]


def count_question_partitions(job: Job) -> int:
    """Return the number of hash partitions for a few keys per question."""
    return count_partitions(sum(count_questions(job)) * _QUESTION_WEIGHT)


def stage_keys(job: Job, file_split_index: int, get_keys: split_groups.KeyFunction) -> PartitionReferences:
    """Stage the ids of a file split by partition and, if `--split` divides it, its group ranks and links."""
    file_split, partition_count = job.question_splits[file_split_index], count_question_partitions(job)

    def stage_tables() -> dict[str, list[str]]:
        questions = job.staging.read_table(file_split.key)
        first_index, first_number = locate_file_split(job, count_questions(job), file_split_index)
        rows, ids = np.arange(len(questions)), questions["id"].combine_chunks()
        id_rows = pa.record_batch({"question_index": first_index + rows, "number": first_number + rows, "id": ids})
        stems = pc.replace_substring_regex(fill_default_ids(SPLITS[0], ids, first_number + rows), _ID_AFFIXES, "")
        tables = {f"ids-{file_split_index:06d}": (id_rows, stems)}
        if job.options.split and file_split.role == "train":
            ranks, links = split_groups.rank_groups(get_keys(questions), first_number - 1, job.options.seed)
            job.staging.write_table(f"ranks-{file_split.key}", pa.table({"rank": ranks}))
            tables[f"links-{file_split_index:06d}"] = links, links["link"]
        for name, (table, keys) in tables.items():
            stage_hash_partitions(job.staging, name, table, keys, partition_count)
        return {"tables": list(tables)}

    names = job.run_step(f"plan-keys-{file_split_index:06d}", stage_tables)["tables"]
    return [reference for name in names for reference in list_references(name, partition_count)]


def _select_references(partition: Partition, prefix: str) -> list[BatchReference]:
    return [reference for reference in partition[1] if reference.table_name.startswith(prefix)]


def stage_merges(job: Job, partition: Partition) -> str | None:
    """Stage the edges between the groups that share a link of `partition`. Return the table's name if it has rows."""
    name, references = f"merges-{partition[0]:05d}", _select_references(partition, "links")

    def stage_table() -> dict[str, int]:
        merges = split_groups.find_merges(read_partition(job.staging, references))
        job.staging.write_table(name, merges)
        return {"rows": len(merges)}

    return name if references and job.run_step(name, stage_table)["rows"] else None


def _divide_train_questions(job: Job, question_counts: Sequence[int], merge_tables: Sequence[str]) -> np.ndarray:
    """Return the index in `SPLITS` for each train question, or -1 for a synthetic one that would leak into train."""
    train = [pair for pair in zip(job.question_splits, question_counts, strict=True) if pair[0].role == "train"]
    ranks = pa.concat_tables(job.staging.read_table(f"ranks-{file_split.key}") for file_split, _ in train)["rank"]
    ranks = ranks.to_numpy()
    if merge_tables:
        ranks = split_groups.merge_groups(ranks, pa.concat_tables(map(job.staging.read_table, merge_tables)))
    # Synthetic questions come last. If there are real questions, they go to train only.
    real_count = sum(count for file_split, count in train if file_split.input_format != SYNTHETIC)
    divided_ranks, synthetic_ranks = np.split(ranks, [real_count or len(ranks)])
    split_indices = split_groups.assign_splits(divided_ranks, job.options.split_ratios)
    is_leak = np.isin(synthetic_ranks, divided_ranks[split_indices > 0])
    return np.concatenate([split_indices, -is_leak.astype(np.int8)])


def assign_questions(job: Job, merge_tables: Sequence[str | None]) -> dict[str, list[int]]:
    """Stage `SPLIT_TABLE` and return the plan's `counts_by_split`. `merge_tables` are the results of `stage_merges`."""

    def stage_table() -> dict[str, list[int]]:
        counts, roles = count_questions(job), [file_split.role for file_split in job.question_splits]
        split_indices, splits = np.repeat(np.array(list(map(SPLITS.index, roles)), np.int8), counts), set(roles)
        if job.options.split:
            split_indices[split_indices == 0] = _divide_train_questions(job, counts, sorted(filter(None, merge_tables)))
            splits.update(split for split, ratio in zip(SPLITS, job.options.split_ratios, strict=False) if ratio)
        job.staging.write_table(SPLIT_TABLE, pa.table({"split": split_indices}))
        parts = np.split(split_indices, np.cumsum(counts)[:-1])
        return {
            split: [int(np.count_nonzero(part == split_index)) for part in parts]
            for split_index, split in enumerate(SPLITS)
            if split in splits
        }

    return job.run_step(SPLIT_TABLE, stage_table)


def stage_renames(job: Job, partition: Partition) -> str | None:
    """Stage a new id for each duplicate id of `partition` within a split. Return the table's name if it has rows."""
    name, references = f"renames-{partition[0]:05d}", _select_references(partition, "ids")

    def stage_table() -> dict[str, int]:
        questions, renames = read_partition(job.staging, references), []
        split_indices = read_split_indices(job)[questions["question_index"].to_numpy()]
        for split_index, split in enumerate(SPLITS):
            members = questions.filter(split_indices == split_index)
            if members["id"].null_count == len(members):  # Default ids are distinct.
                continue
            ids = fill_default_ids(split, members["id"].combine_chunks(), members["number"].to_numpy())
            if len(ids.unique()) < len(ids):
                unique_ids = pa.array(deduplicate_ids(ids.to_pylist()), pa.string())
                table = pa.table({"question_index": members["question_index"], "id": unique_ids})
                renames.append(table.filter(pc.not_equal(unique_ids, ids)))
        if renames:
            job.staging.write_table(name, pa.concat_tables(renames).sort_by("question_index").combine_chunks())
        return {"rows": sum(map(len, renames))}

    return name if job.run_step(name, stage_table)["rows"] else None


def finish_plan(job: Job, counts_by_split: dict[str, list[int]], rename_tables: Sequence[str | None]) -> list[Shard]:
    """Store the plan, from the results of `assign_questions` and `stage_renames`, and return its shards."""

    def create_plan() -> Plan:
        plan = Plan(
            question_counts=count_questions(job),
            counts_by_split=counts_by_split,
            rename_tables=sorted(filter(None, rename_tables)),
        )
        sizes = {shard.name: len(shard.get_positions(plan)) for shard in list_shards(plan)}
        job.staging.write_stage_plan(_SHARD_STAGE_ORDER, "questions", sizes)
        return plan

    return list_shards(job.run_step(PLAN_STEP, create_plan))
