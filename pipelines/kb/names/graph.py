"""Random access to the edges and ids of a KB, from which any set of its entities can be labelled."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets
from graphstore.kb.lookup import search_sorted_names
from pipelines.kb.names.terms import Terms

type EntitySelection = range | np.ndarray


class Edges(NamedTuple):
    """Edges by entity, each as the index of its entity in a selection. Each array has shape [edge_count]."""

    rows: np.ndarray
    relations: np.ndarray
    neighbours: np.ndarray


class KbGraph:
    """The sorted `Terms` table and the adjacency table of a KB. Neither is opened until a query needs it."""

    def __init__(
        self, open_entities: Callable[[], pa.RecordBatch], open_adjacency: Callable[[], pa.RecordBatch]
    ) -> None:
        self._get_entities, self._get_adjacency = functools.cache(open_entities), functools.cache(open_adjacency)

    def list_edges(self, entities: EntitySelection, relation_mask: np.ndarray, incoming: bool = False) -> Edges:
        """Return the outgoing or `incoming` edges of `entities` with a relation in `relation_mask`.

        The edges of one entity and relation are consecutive, and ordered by neighbour.
        """
        if not relation_mask.any():
            return Edges(*np.zeros((3, 0), np.int32))
        table = self._get_adjacency().select(["steps", "neighbours"])
        table = table.slice(entities.start, len(entities)) if isinstance(entities, range) else table.take(entities)
        steps, neighbours = (column.flatten().to_numpy() for column in table.columns)
        step_mask = np.zeros(2 * len(relation_mask), bool)
        step_mask[int(incoming) :: 2] = relation_mask
        indices, offsets = np.flatnonzero(step_mask[steps]), get_offsets(table["steps"])
        rows = np.repeat(np.arange(len(table), dtype=np.int32), np.diff(indices.searchsorted(offsets - offsets[0])))
        return Edges(rows, steps[indices] >> 1, neighbours[indices])

    def take_terms(self, entities: np.ndarray) -> Terms:
        if not len(entities):
            return Terms(pa.array([], pa.large_string()), np.zeros(0, bool))
        return Terms.from_table(self._get_entities().take(entities))

    def get_id_lengths(self, entities: np.ndarray) -> np.ndarray:
        """Return the size in bytes of the id of each of `entities`."""
        offsets = get_offsets(self._get_entities()["id"]) if len(entities) else entities
        return offsets[entities + 1] - offsets[entities]

    def find_entities(self, ids: pa.Array) -> np.ndarray:
        """Return the entity of each of `ids`, or `NOT_FOUND`."""
        return search_sorted_names(self._get_entities()["id"], ids)
