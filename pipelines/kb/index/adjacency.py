"""The CSR adjacency table that extraction memory-maps."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.format.kb import ADJACENCY_COLUMNS
from graphstore.format.schema import create_list_type
from pipelines.kb.index.sorting import argsort_rows, mark_run_starts

_MAX_CATEGORY_COUNT, _MIN_CATEGORY_SIZE = 50, 5


class Edges(NamedTuple):
    """Triples, with the size of the group of each at its head and at its tail. Each array has shape [triple_count]."""

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray
    forward_sizes: np.ndarray
    backward_sizes: np.ndarray


def compute_group_sizes(nodes: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Return, for each row of `nodes` and `relations`, the number of equal rows."""
    order = argsort_rows(nodes, relations)
    lengths = np.diff(np.flatnonzero(mark_run_starts(order, nodes, relations)), append=len(order))
    sizes = np.empty(len(order), np.int32)
    sizes[order] = np.repeat(lengths.astype(np.int32), lengths)
    return sizes


def build_adjacency_rows(outgoing: Edges, incoming: Edges, entities: range) -> pa.RecordBatch:
    """Build the rows of `entities`, with an entry for each of their `outgoing` and `incoming` edges.

    A step is `2 * relation`, plus 1 for the inverse direction. A group is an entity's entries with the same step, and
    its edges must be ordered by neighbour. An entry's mirror is the same triple's entry at its other endpoint. Groups
    are ordered by size, so a scan stops at the first that exceeds the fanout, and truncation at `max_nodes` keeps
    specific neighbours before generic ones.
    """
    nodes = np.concatenate([outgoing.heads, incoming.tails]) - np.int32(entities.start)
    sizes = np.concatenate([outgoing.forward_sizes, incoming.backward_sizes])
    steps = np.concatenate([2 * outgoing.relations, 2 * incoming.relations + 1])
    order = argsort_rows(nodes, sizes, steps)
    offsets = np.concatenate([[0], np.cumsum(np.bincount(nodes, minlength=len(entities)))])
    del nodes
    steps, sizes = steps.take(order), sizes.take(order)
    neighbours = np.concatenate([outgoing.tails, incoming.heads]).take(order)
    mirror_sizes = np.concatenate([outgoing.backward_sizes, incoming.forward_sizes]).take(order)
    list_type = pa.large_list(create_list_type(pa.int32()).value_field)
    columns = (neighbours, steps, sizes, mirror_sizes)
    return pa.record_batch(
        [pa.LargeListArray.from_arrays(offsets, column, list_type) for column in columns], ADJACENCY_COLUMNS
    )


def build_adjacency_table(
    heads: np.ndarray, relations: np.ndarray, tails: np.ndarray, entity_count: int
) -> pa.RecordBatch:
    """Build all `entity_count` rows in memory, from `heads`, `relations` and `tails`, which are sorted by row."""
    edges = Edges(heads, relations, tails, compute_group_sizes(heads, relations), compute_group_sizes(tails, relations))
    return build_adjacency_rows(edges, edges, range(entity_count))


def list_largest_groups(adjacency: pa.RecordBatch, first_entity: int = 0) -> pa.Table:
    """Return the `entity`, `relation` and `size` of each row of `adjacency` whose largest group is incoming."""
    largest = adjacency["steps"].offsets.to_numpy()[1:] - 1
    steps, sizes = (adjacency[column].values.to_numpy()[largest] for column in ("steps", "group_sizes"))
    rows = np.flatnonzero(steps & 1)
    return pa.table({"entity": rows + first_entity, "relation": steps[rows] >> 1, "size": sizes[rows]})


def select_categories(largest_groups: pa.Table, triple_counts: np.ndarray) -> pa.Table:
    """Return the `largest_groups` of the values of low-cardinality relations, such as genres.

    `triple_counts` has the number of triples of each relation. Lower counts give a superset.
    """
    totals = triple_counts[largest_groups["relation"].to_numpy()]
    min_sizes = np.maximum(totals / _MAX_CATEGORY_COUNT, _MIN_CATEGORY_SIZE)
    return largest_groups.filter(largest_groups["size"].to_numpy() >= min_sizes)
