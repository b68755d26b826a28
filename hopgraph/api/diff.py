"""`hopgraph diff`."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, TypedDict, overload

from graphstore.diff.records import Change, ChangeType
from graphstore.errors import validate_integer
from graphstore.paths import PathLike
from hopgraph.dataset_differences import (
    InputDifference,
    ValuePair,
    compare_inputs,
    compare_values,
    pair_values,
    resolve_options,
)

if TYPE_CHECKING:
    from graphstore.diff.changes import CollectionChanges
    from graphstore.format.dataset import Dataset

DEFAULT_SAMPLE_SIZE = 10


class SourceDiff(TypedDict):
    added: int
    removed: int
    changed: int
    sample: list[Change]


class SplitDiff(TypedDict):
    """The ids are in input order. They are those of the second data set, except in `removed`."""

    added: list[str]
    removed: list[str]
    changed: list[str]
    sample: list[Change]
    coverage: dict[str, ValuePair[float]]


class Diff(TypedDict):
    same: bool
    task: ValuePair[str]
    fingerprint: ValuePair[str]
    inputs: list[InputDifference]
    options: dict[str, ValuePair[object]]
    versions: dict[str, ValuePair[str]]
    sources: dict[str, SourceDiff]
    splits: dict[str, SplitDiff]


def _take_sample(changes: CollectionChanges, sample_size: int) -> list[Change]:
    return [
        change
        for change_type in changes.counts
        for change in itertools.islice(changes.iterate_changes(change_type), sample_size)
    ]


def _list_ids(changes: CollectionChanges, change_type: ChangeType) -> list[str]:
    import pyarrow as pa

    side = "before" if change_type == "removed" else "after"
    batches = [records[side].select(["id", "position"]) for records in changes.read_records(change_type)]
    return pa.Table.from_batches(batches).sort_by("position")["id"].to_pylist() if batches else []


def _summarize_changes(before: Dataset, after: Dataset, sample_size: int) -> Diff:
    from graphstore.diff.changes import compare_datasets

    with compare_datasets(before, after) as changes:
        sources = {
            name: SourceDiff(
                added=source.counts["added"],
                removed=source.counts["removed"],
                changed=source.counts["changed"],
                sample=_take_sample(source, sample_size),
            )
            for name, source in changes.sources.items()
        }
        splits = {
            name: SplitDiff(
                added=_list_ids(split, "added"),
                removed=_list_ids(split, "removed"),
                changed=_list_ids(split, "changed"),
                sample=_take_sample(split, sample_size),
                coverage=pair_values(*(side.splits.get(name, {}).get("coverage", {}) for side in (before, after))),
            )
            for name, split in changes.splits.items()
        }
        collections = (*changes.sources.values(), *changes.splits.values())
        has_changes = any(count for collection in collections for count in collection.counts.values())
    options = (resolve_options(side.task, side.manifest) for side in (before, after))
    return Diff(
        same=before.task == after.task and not has_changes,
        task={"before": before.task, "after": after.task},
        fingerprint={"before": before.fingerprint, "after": after.fingerprint},
        inputs=compare_inputs(before.manifest["inputs"], after.manifest["inputs"]),
        options=compare_values(*options),
        versions=compare_values(before.manifest["versions"], after.manifest["versions"]),
        sources=sources,
        splits=splits,
    )


def _iterate_changes(before: Dataset, after: Dataset) -> Iterator[Change]:
    from graphstore.diff.changes import compare_datasets

    with compare_datasets(before, after) as changes:
        for collection in (*changes.sources.values(), *changes.splits.values()):
            for change_type in collection.counts:
                yield from collection.iterate_changes(change_type)


@overload
def diff(before: PathLike, after: PathLike, *, sample: int = ..., all: Literal[False] = ...) -> Diff: ...
@overload
def diff(before: PathLike, after: PathLike, *, all: Literal[True]) -> Iterator[Change]: ...
def diff(
    before: PathLike, after: PathLike, *, sample: int = DEFAULT_SAMPLE_SIZE, all: bool = False
) -> Diff | Iterator[Change]:
    """Compare the data sets `before` and `after`. `same` is true if no question, fact or paragraph differs.

    Args:
        sample: The maximum number of added, of removed and of changed records to list for each source and split.
        all: Return an iterator over every added, removed or changed record instead.
    """
    from graphstore.format.dataset import Dataset

    validate_integer("--sample", sample, 0)
    datasets = Dataset(before), Dataset(after)
    for dataset in datasets:
        dataset.verify_file_sizes()
    return _iterate_changes(*datasets) if all else _summarize_changes(*datasets, sample)
