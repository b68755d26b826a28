"""The columns that the rows of every task share, and the description of a task's format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

SPLITS = ("train", "dev", "test")


def create_list_type(item_type: pa.DataType) -> pa.DataType:
    """Return the type of a list of non-null items of `item_type`."""
    # "element" is Parquet's name for the item, so the type read back equals the type written.
    return pa.list_(pa.field("element", item_type, nullable=False))


def create_required_field(name: str, data_type: pa.DataType) -> pa.Field:
    return pa.field(name, data_type, nullable=False)


COMMON_FIELDS = (
    create_required_field("id", pa.string()),
    create_required_field("position", pa.int64()),
    create_required_field("question", pa.string()),
)


type GraphViewer = Callable[[pa.RecordBatch], dict[str, Any]]
"""Converts a batch of one row to its `nodes` and `edges`, as the JSON object that `show` prints."""


class SideTableSource(Protocol):
    """The part of `Dataset` that a graph viewer reads."""

    def side_table(self, path: str) -> pa.Table: ...


@dataclass(frozen=True)
class TaskFormat:
    schema: pa.Schema
    label_columns: tuple[str, ...]
    """Columns that are never model input. They include `answers`, which is null for an unlabelled question."""
    side_tables: tuple[str, ...]
    coverage: Mapping[str, tuple[str, str]]
    """Maps each coverage metric to the names of the counters that are its numerator and denominator."""
    graph_viewer: Callable[[SideTableSource], GraphViewer]
    """Creates the viewer for the rows of a data set."""
    means: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Means that a split reports in addition to `mean_nodes` and `mean_edges`, defined as in `coverage`."""
    optional_labels: tuple[str, ...] = ()
    """Label columns that follow `schema` in some data sets."""
    optional_coverage: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Metrics like `coverage`, which a split reports only if its shards have their counters."""
    content: str = "graphstore.diff.content:DatasetContent"
    """A reference to the class that hashes the rows and side tables for `diff`."""
