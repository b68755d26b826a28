"""The typed KB that a data set stores. Each class and each link is one part of a side table, mapped on first use."""

import functools
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphstore.arrays import wrap_in_list
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.parts import list_parts
from graphstore.io.cache import memory_map_concatenation
from graphstore.kb.typed.database import Database, Edges, Source
from graphstore.kb.typed.schema import Domain, Link, Schema, create_schema

_VALUE_COLUMNS = {"texts": pa.large_string(), "integers": pa.int64(), "reals": pa.float64()}
_TYPES_STORED_AS_INTEGERS = {"date": pa.timestamp("s"), "boolean": pa.bool_()}


class StoredSchema(TypedDict):
    """The content of `kb.TYPED_SCHEMA`. Date parts are left out."""

    domains: list[Domain]
    links: list[Link]
    files: list[Sequence[tuple[str, int]]]
    """For each class, the names of its source files in row order, each with its number of rows."""


def encode_schema(schema: Schema, files: list[Sequence[tuple[str, int]]]) -> StoredSchema:
    links = [link for link in schema.links if schema.is_class(link.source)]
    domains = schema.domains[: len(schema.domains) - len(schema.links) + len(links)]
    return StoredSchema(domains=list(domains), links=links, files=files)


def encode_link(tails: np.ndarray, values: pa.Array | None) -> pa.RecordBatch:
    """Return the part of `kb.LINKS` for a link with one of `tails` for each row, negative where it has none.

    `values` are those of a column's domain. `heads` is left empty if every row has an edge.
    """
    heads = np.flatnonzero(tails >= 0).astype(np.int32)
    columns = {"heads": pa.array(heads[: 0 if len(heads) == len(tails) else None]), "tails": pa.array(tails[heads])}
    if values is not None and values.type in _TYPES_STORED_AS_INTEGERS.values():
        values = values.cast(pa.int64())
    for name, data_type in _VALUE_COLUMNS.items():
        columns[name] = values if values is not None and values.type == data_type else pa.array([], data_type)
    return pa.record_batch({name: wrap_in_list(column) for name, column in columns.items()})


class StoredDatabase(Database):
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        with dataset.guard_reads():
            stored: StoredSchema = dataset.verify_file(dataset.files[kb.TYPED_SCHEMA]).read_json()
        domains = [Domain(name, kind, size, tuple(labels)) for name, kind, size, labels in stored["domains"]]
        super().__init__(create_schema(domains, [Link(*link) for link in stored["links"]]))
        self._files = stored["files"]
        self._parts = {path: list_parts(dataset.files, path) for path in (kb.CLASSES, kb.LINKS)}
        self._get_part = functools.cache(self._map_part)

    def _map_part(self, table_path: str, index: int) -> pa.RecordBatch:
        entry = self._parts[table_path][index]
        with self._dataset.guard_reads():
            if self._dataset.root.is_local:  # A download is verified as it is cached.
                self._dataset.verify_file(entry)
            return memory_map_concatenation(self._dataset.root, [entry])

    def load_values(self, domain: int) -> pa.Array:
        if self.schema.is_class(domain):
            return self._get_part(kb.CLASSES, domain)["label"]
        part = self._get_part(kb.LINKS, self.schema.get_column(domain))
        kind = self.schema.domains[domain].kind
        values = part["texts" if kind == "text" else "reals" if len(part["reals"].values) else "integers"].values
        return values.cast(_TYPES_STORED_AS_INTEGERS.get(kind, values.type))

    def load_edges(self, link: int) -> Edges:
        heads, tails = (self._get_part(kb.LINKS, link)[name].values.to_numpy() for name in Edges._fields)
        return Edges(heads if len(heads) else np.arange(len(tails), dtype=np.int32), tails)

    def get_ids(self, domain: int, nodes: np.ndarray) -> list[str]:
        return self._get_part(kb.CLASSES, domain)["id"].take(nodes).to_pylist()

    def get_sources(self, domain: int, nodes: np.ndarray) -> list[Source]:
        files, table = self._files[domain], self.schema.domains[domain].name
        indices = np.cumsum([row_count for _, row_count in files]).searchsorted(nodes, "right").tolist()
        lines = self._get_part(kb.CLASSES, domain)["line"].take(nodes).to_pylist()
        return [Source(files[index][0], line, table) for index, line in zip(indices, lines, strict=True)]


def open_stored_database(dataset: Dataset) -> Database | None:
    """Return the typed KB of `dataset`, or None if it was not built from tables. Only its schema is read."""
    return StoredDatabase(dataset) if kb.TYPED_SCHEMA in dataset.files else None
