"""The data of a typed KB, as the arrays that programs run on."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.kb.typed.schema import Schema
from graphstore.kb.typed.text import fold_texts

SECONDS_PER_DAY = 86_400


class TypedViewLimitError(InputError):
    """A KB of triples is too large for a typed view."""


class Edges(NamedTuple):
    """The distinct pairs of a link, as int32 node indices of its source and target, sorted by `heads`."""

    heads: np.ndarray
    tails: np.ndarray


class Source(NamedTuple):
    """The origin of an entity."""

    file: str
    line: int | None
    """The line of a text file, or the row number of a table or sheet."""
    table: str | None = None


class Database(ABC):
    """A typed KB. Subclasses load the arrays, and this class caches them and derives the date parts."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.get_values = functools.cache(self._get_values)
        """Return the values of a domain, as `load_values` describes them."""
        self.get_edges = functools.cache(self._get_edges)
        self.get_folded_values = functools.cache(lambda domain: fold_texts(self.get_values(domain)))

    @abstractmethod
    def load_values(self, domain: int) -> pa.Array:
        """Return one non-null value for each node of `domain`.

        A class has its entities' labels as strings, which may repeat. A column has its distinct values in ascending
        order: strings, booleans, int64 or float64 numbers, or dates as `timestamp("s")`.
        """

    @abstractmethod
    def load_edges(self, link: int) -> Edges: ...

    @abstractmethod
    def get_sources(self, domain: int, nodes: np.ndarray) -> list[Source]:
        """Return the origin of each of `nodes` of the class `domain`."""

    def load_arrays(self) -> Self:
        """Load the values and edges of all classes and their links, so that no file is opened later."""
        for domain in self.schema.classes:
            self.get_values(domain)
        for index, link in enumerate(self.schema.links):
            if self.schema.is_class(link.source):
                self.get_edges(index)
        return self

    def get_ids(self, domain: int, nodes: np.ndarray) -> list[str]:
        """Return the id in the entity table of each of `nodes` of the class `domain`."""
        return self.get_values(domain).take(nodes).to_pylist()

    def get_size(self, domain: int) -> int:
        return self.schema.domains[domain].size or len(self.get_values(domain))

    def get_numbers(self, domain: int) -> np.ndarray:
        """Return the values of a number, date or boolean domain. Dates are seconds since 1970."""
        values = self.get_values(domain).to_numpy(zero_copy_only=False)
        return values.view(np.int64) if self.schema.domains[domain].kind == "date" else values

    def _get_date_part(self, link: int) -> tuple[np.ndarray, np.ndarray]:
        name, source = self.schema.links[link][:2]
        months = self.get_values(source).to_numpy().astype("datetime64[M]").astype(np.int64)
        return np.unique(months // 12 + 1970 if name == "year" else months % 12 + 1, return_inverse=True)

    def _get_values(self, domain: int) -> pa.Array:
        schema = self.schema
        if schema.is_class(domain) or schema.is_class(schema.links[column := schema.get_column(domain)].source):
            return self.load_values(domain)
        return pa.array(self._get_date_part(column)[0])

    def _get_edges(self, link: int) -> Edges:
        if self.schema.is_class(self.schema.links[link].source):
            return self.load_edges(link)
        tails = self._get_date_part(link)[1].astype(np.int32)
        return Edges(np.arange(len(tails), dtype=np.int32), tails)


class InMemoryDatabase(Database):
    """A typed KB of `values` by domain and `edges` by link, whose entities come from the file `file_name`."""

    def __init__(
        self, schema: Schema, values: Mapping[int, pa.Array], edges: Mapping[int, Edges], file_name: str = ""
    ) -> None:
        super().__init__(schema)
        self._values, self._edges, self._file_name = values, edges, file_name

    def load_values(self, domain: int) -> pa.Array:
        return self._values[domain]

    def load_edges(self, link: int) -> Edges:
        return self._edges[link]

    def get_sources(self, domain: int, nodes: np.ndarray) -> list[Source]:
        return [Source(self._file_name, node + 1, self.schema.domains[domain].name) for node in nodes.tolist()]
