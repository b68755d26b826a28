"""Loading tables as a typed KB in one process, with the functions of the build's stages."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.io.storage import StoragePath
from graphstore.kb.typed.database import Edges, InMemoryDatabase, Source
from graphstore.paths import PathLike
from pipelines.kb.relational.assembly import assemble_schema, create_labels, iterate_links
from pipelines.kb.relational.detection import detect_table_format, list_source_files
from pipelines.kb.relational.inference import resolve_schemas
from pipelines.kb.relational.model import Table, TableSchema, locate_rows
from pipelines.kb.relational.reading import merge_parts, read_parts
from pipelines.kb.relational.tables import type_table
from pipelines.readers.inputs import FileSplit


class ColumnLink(NamedTuple):
    link: int
    references: tuple[str, str] | None
    """The table and column that a foreign key of this one column refers to."""


class RelationalDatabase(InMemoryDatabase):
    """The typed KB of `tables` with their resolved `schemas`. `notes` lists the decisions that a user should check."""

    def __init__(self, tables: Mapping[str, Table], schemas: Mapping[str, TableSchema], notes: list[str]) -> None:
        self.tables, self.table_schemas, self.notes = tables, schemas, notes
        links = {name: list(iterate_links(tables, table, schemas[name], notes)) for name, table in tables.items()}
        descriptions = {name: [link.description for link in table_links] for name, table_links in links.items()}
        schema = assemble_schema(schemas, {name: table.row_count for name, table in tables.items()}, descriptions)
        values = dict(enumerate(create_labels(tables, schemas, table) for table in tables.values()))
        edges = {}
        self.column_links: dict[tuple[str, str], ColumnLink] = {}
        """By table and column name, as the source spells them. A column of a composite foreign key is a plain one."""
        self.foreign_key_links: dict[tuple[str, tuple[str, ...]], int] = {}
        """The relation of each foreign key of `table_schemas`, by its table and columns."""
        for index, (name, link) in enumerate((table, link) for table in links for link in links[table]):
            heads, columns = np.flatnonzero(link.tails >= 0).astype(np.int32), link.description.columns
            edges[index], references = Edges(heads, link.tails[heads]), None
            if link.values is not None:
                values[schema.links[index].target] = link.values
            else:
                self.foreign_key_links[name, columns] = index
                foreign_key = next(key for key in schemas[name].foreign_keys or () if key.columns == columns)
                references = foreign_key.table, foreign_key.references[0]
            if len(columns) == 1:
                self.column_links[name, columns[0]] = ColumnLink(index, references)
        super().__init__(schema, values, edges)

    def get_sources(self, domain: int, nodes: np.ndarray) -> list[Source]:
        table = self.tables[self.schema.domains[domain].name]
        locations = zip(locate_rows(table.origins, nodes), table.lines[nodes].tolist(), strict=True)
        return [Source(origin.file, line, table.name) for origin, line in locations]


def load_database(
    paths: PathLike | Iterable[PathLike],
    specified: Mapping[str, TableSchema] | None = None,
    default_date_type: str | None = "date month first",
) -> RelationalDatabase:
    """Read the files or directories `paths` as tables.

    Args:
        paths: One path or several.
        specified: The user's schemas by table name.
        default_date_type: The type of a column whose date order is ambiguous. If None, it is refused as in a build.
    """
    arguments = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else paths
    files = [file for path in arguments for file in list_source_files(StoragePath.from_path(path))]
    notes: list[str] = []
    parts = [
        (part, pa.concat_tables(batches, promote_options="default"))
        for index, file in enumerate(files)
        for part, batches in read_parts(FileSplit(file, detect_table_format(file), "kb", index), False, [], notes)
    ]
    specified = specified or {}
    tables = {
        raw.name: type_table(raw, specified.get(raw.name, TableSchema()), notes, default_date_type=default_date_type)
        for raw in merge_parts(parts)
    }
    return RelationalDatabase(tables, resolve_schemas(tables, specified, notes), notes)
