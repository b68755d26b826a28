"""Side tables for rows that belong to no stored data set."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from graphstore.format.registry import get_task_format
from graphstore.format.schema import GraphViewer, SideTableSource


@dataclass(frozen=True)
class InMemoryTables:
    """A `SideTableSource` that is not stored."""

    root: str
    """Identifies the tables in error messages."""
    tables: Mapping[str, pa.Table]

    def side_table(self, path: str) -> pa.Table:
        return self.tables[path]


def create_graph_viewer(task: str, tables: SideTableSource | None) -> GraphViewer:
    """Return the viewer for rows of `task`. `tables` may be None if the rows contain their own text."""
    return get_task_format(task).graph_viewer(tables or InMemoryTables("context", {}))
