"""The partitioned shard plan, against a plan that one process computes with lists."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from graphstore.format.schema import SPLITS
from graphstore.io.storage import StoragePath
from pipelines.build import partitioning, plan, planning
from pipelines.build.job import Job
from pipelines.build.output import BuildOutput
from pipelines.build.questions import deduplicate_ids, hash_group
from pipelines.build.split_groups import SplitKeys, assign_splits, rank_groups
from pipelines.options import TaskOptions
from pipelines.readers.inputs import FileSplit, InputFormat
from pipelines.task import SYNTHETIC
from tests.reference import planning as reference

SCHEMA = pa.schema(
    {"id": pa.string(), "group": pa.string(), "links": pa.list_(pa.string()), "gold": pa.bool_(), "serial": pa.int64()}
)


def get_keys(questions):
    return [SplitKeys(row["group"], row["links"], row["gold"]) for row in questions.to_pylist()]


def sample_question(rng, serial):
    group = rng.choice([None, *[hash_group(str(rng.randrange(60)))] * 3])
    stem = rng.choice(["q", f"{rng.choice(SPLITS)}-{rng.randrange(1, 20)}", f"q{rng.randrange(20)}"])
    return {
        "id": rng.choice([None, "", stem, stem, f"{stem}#{rng.randrange(2, 4)}", f"{stem}#2#2"]),
        "group": group,
        "links": [str(rng.randrange(150)) for _ in range(rng.randrange(3))] if group else [],
        "gold": rng.random() < 0.5,
        "serial": serial,
    }


def run_planning(job):
    references = [
        pair for index in range(len(job.question_splits)) for pair in planning.stage_keys(job, index, get_keys)
    ]
    partitions = [
        (index, sorted(reference for other, reference in references if other == index)) for index in dict(references)
    ]
    counts = planning.assign_questions(job, [planning.stage_merges(job, partition) for partition in partitions])
    return planning.finish_plan(job, counts, [planning.stage_renames(job, partition) for partition in partitions])


def plan_by_reference(rows_by_role, real_count, options):
    numbered = {role: list(enumerate(rows, 1)) for role, rows in rows_by_role.items()}
    if options.split:
        train, divided_count = numbered["train"], real_count or len(numbered["train"])
        groups = reference.merge_groups(get_keys(pa.Table.from_pylist(rows_by_role["train"], SCHEMA)))
        indices = reference.assign_splits(groups[:divided_count], options.split_ratios, options.seed)
        held_out = {group for group, index in zip(groups, indices, strict=False) if index} - {None}
        indices += [-1 if group in held_out else 0 for group in groups[divided_count:]]
        for split_index in np.flatnonzero(options.split_ratios):
            numbered[SPLITS[split_index]] = [pair for pair, i in zip(train, indices, strict=True) if i == split_index]
    expected = {}
    for split, pairs in numbered.items():
        ids = [row["id"] or f"{split}-{number}" for number, row in pairs]
        expected[split] = [
            {"serial": row["serial"], "id": new_id, "repeated_id": new_id != ids[position], "position": position}
            for position, ((_, row), new_id) in enumerate(zip(pairs, deduplicate_ids(ids), strict=True))
        ]
    return expected


@pytest.mark.parametrize("seed", range(16))
def test_plan_matches_reference(tmp_path, monkeypatch, seed):
    rng, root = random.Random(seed), StoragePath.from_path(tmp_path)
    monkeypatch.setattr(plan, "QUESTIONS_PER_SHARD", 16)
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", rng.choice([4000, 4000, 1 << 30]))
    options = TaskOptions(split=[None, "2:1:1", "3:0:2", "999:1"][seed % 4], seed=seed)
    roles = ["train"] * rng.choice([0, 1, 3, 3]) + ["dev"] * (2 if seed % 2 == 0 else 0)
    file_splits = [FileSplit(root / "a", InputFormat("jsonl"), role, index) for index, role in enumerate(roles)]
    if "train" not in roles or rng.random() < 0.5:
        file_splits.append(FileSplit(root / "generated", SYNTHETIC, "train", len(roles)))
    job = Job("numeric", options, BuildOutput.from_root(root, "0" * 64), False, {"key": "0" * 64}, [], file_splits)
    rows_by_role, real_count = {}, 0
    for index, file_split in enumerate(file_splits):
        rows = [sample_question(rng, 100 * index + row) for row in range(0 if index == 1 else rng.randint(1, 50))]
        job.staging.write_table(file_split.key, pa.Table.from_pylist(rows, SCHEMA))
        job.staging.write_completion_marker(f"{file_split.key}-checked", {"questions": len(rows)})
        rows_by_role.setdefault(file_split.role, []).extend(rows)
        real_count += len(rows) * (file_split.role == "train" and file_split.input_format != SYNTHETIC)
    actual = {}
    for shard in run_planning(job):
        questions = plan.read_planned_questions(job, shard.name).select(["serial", "id", "repeated_id", "position"])
        assert len(actual.setdefault(shard.split, [])) == 16 * shard.index
        actual[shard.split] += questions.to_pylist()
    assert actual == plan_by_reference(rows_by_role, real_count, options)


def test_duplicate_ids_get_unused_suffixes():
    assert deduplicate_ids(["q", "q", "q#2", "r", "q"]) == ["q", "q#3", "q#2", "r", "q#4"]


@pytest.mark.parametrize("seed", range(5))
def test_split_has_requested_sizes_and_keeps_groups_together(seed):
    rng = random.Random(seed)
    groups = [rng.choice([None, hash_group(str(rng.randrange(100)))]) for _ in range(1000)]
    parts, other_parts = (
        assign_splits(rank_groups(map(SplitKeys, groups), 0, rank_seed)[0], [8, 1, 1]).tolist()
        for rank_seed in (seed, seed + 1)
    )
    assert Counter(parts) == {0: 800, 1: 100, 2: 100}
    assert len({pair for pair in zip(groups, parts, strict=True) if pair[0]}) == len(set(groups) - {None})
    assert parts == reference.assign_splits(groups, [8, 1, 1], seed) != other_parts
