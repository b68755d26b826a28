"""The records that were added, removed or changed between two data sets."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from graphstore.diff.content import Collection, DatasetContent, RowHashes
from graphstore.diff.matching import match_records
from graphstore.diff.questions import get_questions, has_ambiguous_ids
from graphstore.diff.records import Change, ChangeType, Record
from graphstore.diff.scratch import Scratch, create_scratch, iterate_batches
from graphstore.format.dataset import Dataset
from graphstore.registry import import_reference

_DESCRIBE_BATCH_SIZE = 1024
_IGNORED_FIELDS = ("id", "position", "resolved_labels")
"""Two versions of a record differ in `id` only if it is generated."""


def _list_changed_fields(before: Record, after: Record) -> list[str]:
    fields = {field for field in after if before[field] != after[field]}
    if "resolved_labels" in fields and "graph" not in fields:  # No edited node explains the difference.
        fields.add("labels")
    return [field for field in after if field in fields and field not in _IGNORED_FIELDS]


def _create_change(
    name: str, change_type: ChangeType, before: Record | None = None, after: Record | None = None
) -> Change:
    fields = _list_changed_fields(before, after) if before and after else []
    for record in filter(None, (before, after)):
        for field in RowHashes._fields:  # These hashes only show which part of a question has changed.
            record.pop(field, None)
    return Change(collection=name, change=change_type, before=before, after=after, fields=fields)


class CollectionChanges:
    """The changes in the collection `name` from `before` to `after`, of which one may be None."""

    def __init__(self, name: str, before: Collection | None, after: Collection | None, scratch: Scratch) -> None:
        self.name = name
        self._collections = {side: value for side, value in (("before", before), ("after", after)) if value}
        self._matching = matching = match_records(before, after, scratch)
        self._candidates = {"before": matching.before, "after": matching.after}
        self.counts: dict[ChangeType, int] = {
            "added": matching.after.count_unmatched(),
            "removed": matching.before.count_unmatched(),
            "changed": len(matching.changed_rows),
        }

    def _iterate_rows(self, change_type: ChangeType) -> Iterator[pa.RecordBatch]:
        if change_type == "changed":
            return iterate_batches(self._matching.changed_rows)
        side = "after" if change_type == "added" else "before"
        return (pa.record_batch({side: rows}) for rows in self._candidates[side].iterate_unmatched_rows())

    def read_records(self, change_type: ChangeType) -> Iterator[dict[str, pa.RecordBatch]]:
        """Yield batches of the records with `change_type`, under the keys `before` and `after` where they exist."""
        for rows in self._iterate_rows(change_type):
            for start in range(0, len(rows), _DESCRIBE_BATCH_SIZE):
                indices = rows.slice(start, _DESCRIBE_BATCH_SIZE)
                yield {
                    side: self._collections[side].describe(self._candidates[side].records.take(indices[side]))
                    for side in indices.column_names
                }

    def iterate_changes(self, change_type: ChangeType) -> Iterator[Change]:
        for batches in self.read_records(change_type):
            for records in zip(*(batch.to_pylist() for batch in batches.values()), strict=True):
                yield _create_change(self.name, change_type, **dict(zip(batches, records, strict=True)))


class DatasetChanges(NamedTuple):
    """Each has the collections of either data set, by name."""

    sources: dict[str, CollectionChanges]
    splits: dict[str, CollectionChanges]


def _compare_collections(
    before: Mapping[str, Collection], after: Mapping[str, Collection], scratch: Scratch
) -> dict[str, CollectionChanges]:
    return {name: CollectionChanges(name, before.get(name), after.get(name), scratch) for name in {**before, **after}}


@contextlib.contextmanager
def compare_datasets(before: Dataset, after: Dataset) -> Iterator[DatasetChanges]:
    """Yield the changes from `before` to `after`. They are stored in temporary files, which are deleted on exit."""
    with create_scratch() as scratch, before.guard_reads(), after.guard_reads():
        contents: list[DatasetContent] = [
            import_reference(dataset.format.content)(dataset, scratch) for dataset in (before, after)
        ]
        include_rows = before.fingerprint != after.fingerprint
        sources = [content.get_sources() for content in contents]
        whole_id_splits = {split for side in (before, after) for split in side.splits if has_ambiguous_ids(side, split)}
        splits = [
            {
                split: get_questions(content, split, include_rows, split in whole_id_splits)
                for split in content.dataset.splits
            }
            for content in contents
        ]
        yield DatasetChanges(
            _compare_collections(sources[0], sources[1], scratch), _compare_collections(splits[0], splits[1], scratch)
        )
