"""Finding the rows of wide tables that share a key and have conflicting values. They may be different entities."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError, format_excerpt
from pipelines.build.job import Job
from pipelines.build.partitioning import read_partition
from pipelines.build.staging import BatchReference
from pipelines.kb.index.plan import MAX_LISTED_WARNINGS, IndexPlan, Stage
from pipelines.kb.options import Options
from pipelines.kb.sources.reading import is_wide_table

_WARNING = {
    "split": None,
    "reason": "repeated_key",
    "detail": "an earlier row has this key and other values; they are one entity, with the values of both",
}


class RepeatedKey(TypedDict):
    row: list[int]
    """The run index, the record index and the line."""
    earlier_row: list[int]
    entity: int


class RepeatedKeys(TypedDict):
    count: int
    first: list[RepeatedKey]


def _encode_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a dense id for each pair of two non-negative 32-bit columns."""
    return pa.array(first.astype(np.int64) << 32 | second).dictionary_encode().indices.to_numpy()


def _find_differing_rows(groups: np.ndarray, rows: np.ndarray, values: np.ndarray) -> dict[int, int]:
    """Map each row to the first row of one of its `groups`, where their sets of `values` in that group differ.

    The arguments have one element for each triple, in row order. `groups` and `values` are dense ids.
    """
    entries, group_values = _encode_pairs(groups, rows), _encode_pairs(groups, values)
    group_starts, entry_starts = (np.unique(indices, return_index=True)[1] for indices in (groups, entries))
    first_rows, first_entries = rows[group_starts][groups], entries[group_starts][groups]
    is_in_first_row = np.bincount(group_values, rows == first_rows) > 0
    value_counts = np.bincount(
        entries[np.unique(_encode_pairs(entries, values), return_index=True)[1]], minlength=len(entry_starts)
    )
    differs = ~is_in_first_row[group_values] | (value_counts[entries] != value_counts[first_entries])
    return dict(zip(rows[differs].tolist(), first_rows[differs].tolist(), strict=True))


def find_repeated_keys(job: Job[Options], group: tuple[int, list[BatchReference]], plan: IndexPlan) -> RepeatedKeys:
    """Return the rows with a key in one partition that disagree with an earlier row of the same key.

    Rows of one file must have the same values. Rows of different files must agree in the columns that both fill.
    """
    run_indices = [index for index, run in enumerate(plan.runs) if is_wide_table(run.file_split)]
    if not run_indices:
        return {"count": 0, "first": []}
    table = read_partition(job.staging, [group[1][index] for index in run_indices])
    runs = np.repeat(run_indices, [len(chunk) for chunk in table["head"].chunks])
    heads, relations, tails, records, lines = (
        table[column].to_numpy() for column in ("head", "relation", "tail", "record", "line")
    )
    # A row may continue in the next run of its file split.
    split_indices = np.unique([run.file_split.key for run in plan.runs], return_inverse=True)[1]
    starts_row = np.diff(np.stack([split_indices[runs], records]), prepend=-1).any(axis=0)
    row_starts = np.flatnonzero(starts_row)
    keys = np.unique(heads, return_inverse=True)[1]
    selected = np.flatnonzero(np.bincount(keys[row_starts])[keys] > 1)
    rows = np.cumsum(starts_row)[selected] - 1
    files = np.array([run.file_split.file_index for run in plan.runs])[runs[selected]]
    cells = _encode_pairs(heads[selected], relations[selected])
    triples = _encode_pairs(cells, tails[selected])
    earlier_rows = _find_differing_rows(cells, rows, triples) | _find_differing_rows(
        _encode_pairs(heads[selected], files), rows, triples
    )

    def locate_row(row: int) -> list[int]:
        return [int(column[row_starts[row]]) for column in (runs, records, lines)]

    first = [
        RepeatedKey(row=locate_row(row), earlier_row=locate_row(earlier_rows[row]), entity=int(heads[row_starts[row]]))
        for row in sorted(earlier_rows)[:MAX_LISTED_WARNINGS]
    ]
    return {"count": len(earlier_rows), "first": first}


def _read_entity_id(job: Job[Options], entity: int) -> str:
    partition = 0
    while entity >= len(ids := job.staging.read_table(Stage.ENTITIES.get_name(partition))["id"]):
        entity, partition = entity - len(ids), partition + 1
    return ids[entity].as_py()


def list_repeated_key_warnings(
    job: Job[Options], plan: IndexPlan, results: Sequence[RepeatedKeys]
) -> list[dict[str, object]]:
    """Return the first warnings about the `results` of all partitions. Without `--merge-rows`, raise `InputError`."""
    repeats = sorted((repeat for result in results for repeat in result["first"]), key=lambda repeat: repeat["row"])
    if repeats and not job.options.merge_rows:
        location, earlier_location = (
            plan.runs[run_index].file_split.describe_location(line)
            for run_index, _, line in (repeats[0]["row"], repeats[0]["earlier_row"])
        )
        raise InputError(
            f"{location}: the key {format_excerpt(_read_entity_id(job, repeats[0]['entity']))} "
            f"has other values at {earlier_location}; "
            "give different things different keys or, if rows with one key describe one thing, pass --merge-rows"
        )
    return [
        {**_WARNING, "file": plan.runs[run_index].file_split.file.name, "line": line}
        for run_index, _, line in (repeat["row"] for repeat in repeats[:MAX_LISTED_WARNINGS])
    ]
