"""The content of a data set as collections of hashed records, which do not depend on row indices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphstore.diff.hashing import hash_columns
from graphstore.diff.scratch import Scratch, iterate_batches
from graphstore.format.dataset import Dataset
from graphstore.format.parts import list_parts
from graphstore.format.schema import COMMON_FIELDS


@dataclass(frozen=True)
class Collection:
    """A multiset of records of one type, such as the facts of a KB or the questions of a split."""

    checksums: Sequence[str]
    """Two collections with the same checksums are equal, and are not read."""
    read_batches: Callable[[], Iterable[pa.RecordBatch]]
    """Reads the records, with the hash columns named below. It is called twice."""
    describe: Callable[[pa.RecordBatch], pa.RecordBatch]
    """Converts such records to the fields that users see."""
    equality_keys: Sequence[str] = ("content",)
    """Records that agree in one of these columns are equal. Agreement in one implies agreement in the later ones."""
    identity_keys: Sequence[Sequence[str]] = (("key",),)
    """Groups of columns, in order of precedence. Two unmatched records that agree in a group are two versions of one
    record, unless another unmatched record agrees with them in the group's first column."""


class RowHashes(NamedTuple):
    """One hash for each question."""

    graph: np.ndarray
    labels: np.ndarray
    """Includes only the ids or titles of the nodes that the labels refer to."""
    resolved_labels: np.ndarray
    """Includes the whole content of those nodes."""


class DatasetContent:
    """Hashes the rows of `dataset` as they are stored. A task whose rows contain row indices has a subclass."""

    ROW_TABLES: ClassVar[tuple[str, ...]] = ()
    """The side tables that `hash_rows` reads."""

    def __init__(self, dataset: Dataset, scratch: Scratch) -> None:
        self.dataset, self.scratch = dataset, scratch

    def hash_rows(self, rows: pa.RecordBatch) -> RowHashes:
        label_columns = self.dataset.format.label_columns
        other_columns = {*label_columns, *(field.name for field in COMMON_FIELDS)}
        graph_columns = [name for name in self.dataset.format.schema.names if name not in other_columns]
        label_hashes = hash_columns(rows, *label_columns)
        return RowHashes(hash_columns(rows, *graph_columns), label_hashes, label_hashes)

    def get_sources(self) -> dict[str, Collection]:
        """Return the collections in the side tables by name, without reading them."""
        return {}

    def list_checksums(self, *table_paths: str) -> list[str]:
        """Return the content hash of each part of the side tables `table_paths`."""
        return [entry["content"] for path in table_paths for entry in list_parts(self.dataset.files, path)]

    def read_side_batches(self, table_path: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Verify the Parquet side table `table_path`, and yield its `columns` without loading a whole part."""
        for entry in list_parts(self.dataset.files, table_path):
            with self.dataset.verify_file(entry).open() as stream:
                file = pq.ParquetFile(stream)
                for index in range(file.num_row_groups):
                    for batch in file.read_row_group(index, columns).to_batches():
                        yield from iterate_batches(batch)
