"""Conversion of Arrow rows to a disjoint union of graphs in flat arrays, with no per-node Python objects."""

import dataclasses
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphstore.arrays import concatenate_ranges, get_offsets


def _get_values(rows: pa.RecordBatch, column: str) -> np.ndarray:
    lists = rows[column]
    offsets = get_offsets(lists)
    return lists.values.to_numpy()[offsets[0] : offsets[-1]]


def _get_relative_offsets(rows: pa.RecordBatch, column: str) -> np.ndarray:
    offsets = get_offsets(rows[column])
    return offsets.astype(np.int64) - offsets[0]


@dataclass(frozen=True)
class Graphs:
    """A batch of B graphs with N nodes, E triples and K topics in total."""

    questions: list[str]
    mentions: list[list[tuple[int, int]]]
    """The character span of each topic. A graph's topics are its first nodes."""
    node_offsets: np.ndarray  # [B + 1]
    entities: np.ndarray  # [N]
    distances: np.ndarray  # [N]
    heads: np.ndarray  # [E], node indices in [0, N)
    relations: np.ndarray  # [E]
    tails: np.ndarray  # [E]

    @classmethod
    def of(cls, rows: pa.RecordBatch) -> Graphs:
        """Create the batch from `rows` of a `kb` data set. Label columns are not read."""
        node_offsets = _get_relative_offsets(rows, "nodes")
        node_shifts = np.repeat(node_offsets[:-1], np.diff(_get_relative_offsets(rows, "heads")))
        spans = zip(rows["mention_starts"].to_pylist(), rows["mention_ends"].to_pylist(), strict=True)
        return cls(
            questions=rows["question"].to_pylist(),
            mentions=[list(zip(starts, ends, strict=True)) for starts, ends in spans],
            node_offsets=node_offsets,
            entities=_get_values(rows, "nodes"),
            distances=_get_values(rows, "distances"),
            heads=_get_values(rows, "heads") + node_shifts,
            relations=_get_values(rows, "relations"),
            tails=_get_values(rows, "tails") + node_shifts,
        )

    def __len__(self) -> int:
        return len(self.questions)

    @cached_property
    def owners(self) -> np.ndarray:
        """[N]: the graph index of each node."""
        return np.repeat(np.arange(len(self)), np.diff(self.node_offsets))

    @cached_property
    def triple_graph_indices(self) -> np.ndarray:
        """[E]: the graph index of each triple."""
        return self.owners[self.heads]

    @cached_property
    def triple_offsets(self) -> np.ndarray:
        """[B + 1]: the index of each graph's first triple."""
        return self.triple_graph_indices.searchsorted(np.arange(len(self) + 1))

    @cached_property
    def topic_counts(self) -> np.ndarray:
        """[B]: the number of topics of each graph."""
        return np.array(list(map(len, self.mentions)), np.int64)

    @cached_property
    def topic_graph_indices(self) -> np.ndarray:
        """[K]: the graph index of each topic."""
        return np.repeat(np.arange(len(self)), self.topic_counts)

    @property
    def topic_entities(self) -> np.ndarray:
        """[K]: the entity of each topic."""
        return self.entities[concatenate_ranges(self.node_offsets[:-1], self.topic_counts)]

    def split(self) -> list[Graphs]:
        """Return each graph as a batch of one. This is much faster than `Graphs.of` on each row."""
        node_ranges, triple_ranges = (
            itertools.starmap(slice, itertools.pairwise(offsets.tolist()))
            for offsets in (self.node_offsets, self.triple_offsets)
        )
        return [
            Graphs(
                questions=[question],
                mentions=[mentions],
                node_offsets=np.array([0, nodes.stop - nodes.start]),
                entities=self.entities[nodes],
                distances=self.distances[nodes],
                heads=self.heads[triples] - nodes.start,
                relations=self.relations[triples],
                tails=self.tails[triples] - nodes.start,
            )
            for question, mentions, nodes, triples in zip(
                self.questions, self.mentions, node_ranges, triple_ranges, strict=True
            )
        ]

    def filter_by_mask(self, node_mask: np.ndarray) -> Graphs:
        """Return the subgraphs induced by the boolean `node_mask` [N]."""
        new_indices = np.concatenate([[0], np.cumsum(node_mask)])
        triple_mask = node_mask[self.heads] & node_mask[self.tails]
        return dataclasses.replace(
            self,
            node_offsets=new_indices[self.node_offsets],
            entities=self.entities[node_mask],
            distances=self.distances[node_mask],
            heads=new_indices[self.heads[triple_mask]],
            relations=self.relations[triple_mask],
            tails=new_indices[self.tails[triple_mask]],
        )


def answer_mask(rows: pa.RecordBatch) -> np.ndarray:
    """Return the boolean mask [N] of the gold answer nodes of `rows`."""
    node_offsets, answer_nodes = _get_relative_offsets(rows, "nodes"), _get_values(rows, "answer_nodes")
    node_shifts = np.repeat(node_offsets[:-1], np.diff(_get_relative_offsets(rows, "answer_nodes")))
    mask = np.zeros(node_offsets[-1], bool)
    mask[(answer_nodes + node_shifts)[answer_nodes >= 0]] = True
    return mask


def renumber_values(values: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Equivalent to `np.unique(values, return_inverse=True)` for integer `values` in [0, bound)."""
    if bound > 50 * len(values):  # A presence mask is faster than sorting, unless the range is sparse.
        return np.unique(values, return_inverse=True)
    is_present = np.zeros(bound, bool)
    is_present[values] = True
    distinct = np.flatnonzero(is_present)
    new_indices = np.empty(bound, np.int64)
    new_indices[distinct] = np.arange(len(distinct))
    return distinct, new_indices[values]
