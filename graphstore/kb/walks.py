"""Enumerate the relation paths from a question's topics over the whole KB, with no fanout or node limit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphstore.arrays import concatenate_ranges

if TYPE_CHECKING:  # Training imports `PathFilter`, and does not need numba.
    from graphstore.kb.extraction import Adjacency

MAX_SCANNED_TRIPLES = 5_000_000
"""Adjacency entries that one search may read, over all hops."""


class PathFilter(NamedTuple):
    """Log scores that bound the score of a walk. A path that cannot reach its topic's minimum is not followed."""

    step_scores: np.ndarray  # [topics, hops, 2 * relations], indexed by the adjacency table's step
    length_scores: np.ndarray  # [topics, hops]
    min_scores: np.ndarray  # [topics]

    def filter_by_mask(self, topic_mask: np.ndarray) -> PathFilter:
        return PathFilter(*(scores[topic_mask] for scores in self))


@dataclass(frozen=True)
class WalkTree:
    """One state for each distinct (relation path, end entity), with one walk that reaches it. Topics are the roots.

    A relation path is a topic, a sequence of steps, and for each step whether it returns to the topic.
    """

    entities: np.ndarray
    topic_indices: np.ndarray
    path_ids: np.ndarray
    parents: np.ndarray
    """The preceding state of the walk, or -1 for a topic."""
    steps: np.ndarray
    is_truncated: bool
    """Whether `MAX_SCANNED_TRIPLES` ended the search."""

    def classify_entities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted end entities, and a class for each. Those of one class end the same relation paths."""
        entities, inverse = np.unique(self.entities, return_inverse=True)
        path_hashes = np.random.default_rng(0).integers(1 << 64, size=self.path_ids.max() + 1, dtype=np.uint64)
        signatures = np.zeros(len(entities), np.uint64)
        np.add.at(signatures, inverse, path_hashes[self.path_ids])
        return entities, np.unique(signatures, return_inverse=True)[1]

    def get_triples(self, end_entities: np.ndarray) -> np.ndarray:
        """[3, n]: the heads, relations and tails of the walks to `end_entities`. A triple may repeat."""
        is_used = np.zeros(len(self.entities), bool)
        states = np.flatnonzero(np.isin(self.entities, end_entities))
        while len(states := states[self.parents[states] >= 0]):
            is_used[states] = True
            states = np.unique(self.parents[states])
        return self.get_last_triples(is_used)

    def get_last_triples(self, state_mask: np.ndarray) -> np.ndarray:
        """[3, n]: the triple of the last step to each state in `state_mask`, which must exclude the topics."""
        sources = self.entities[self.parents[state_mask]]
        targets, steps = self.entities[state_mask], self.steps[state_mask]
        return np.array([np.where(steps & 1, targets, sources), steps >> 1, np.where(steps & 1, sources, targets)])


def enumerate_walks(adjacency: Adjacency, topics: np.ndarray, hops: int, path_filter: PathFilter | None) -> WalkTree:
    """Breadth-first search over (relation path, entity) states, for up to `hops` steps from each of `topics`."""
    entities = topics.astype(np.int64)
    topic_indices, path_ids, scores = np.arange(len(topics)), np.arange(len(topics)), np.zeros(len(topics))
    levels = [(entities, topic_indices, path_ids, np.full(len(topics), -1), np.zeros(len(topics), np.int64))]
    level_start, path_count, capacity, is_truncated = 0, len(topics), MAX_SCANNED_TRIPLES, False
    for hop in range(hops if path_filter is None else min(hops, path_filter.length_scores.shape[1])):
        candidates = np.arange(len(entities))
        if path_filter is not None:
            remaining_scores = path_filter.length_scores[:, hop:].max(1)
            best_next_scores = path_filter.step_scores[:, hop].max(1) + remaining_scores
            candidates = candidates[scores + best_next_scores[topic_indices] >= path_filter.min_scores[topic_indices]]
        starts, degrees = adjacency.get_entry_ranges(entities[candidates])
        if degrees.sum() > capacity:  # Low-degree entities are scanned first.
            order = np.argsort(degrees, kind="stable")
            degrees[order] = np.diff(np.minimum(degrees[order].cumsum(), capacity), prepend=0)
            is_truncated = True
        capacity -= int(degrees.sum())
        parents = np.repeat(candidates, degrees)
        neighbours, steps = adjacency.get_entries_at(concatenate_ranges(starts, degrees))
        topic_indices, scores = topic_indices[parents], scores[parents]
        if path_filter is not None:
            scores += path_filter.step_scores[topic_indices, hop, steps]
            keep = scores + remaining_scores[topic_indices] >= path_filter.min_scores[topic_indices]
            parents, neighbours, steps = parents[keep], neighbours[keep], steps[keep]
            topic_indices, scores = topic_indices[keep], scores[keep]
        if not len(parents):
            break
        path_keys = path_ids[parents] << 33 | steps.astype(np.int64) << 1 | (neighbours == topics[topic_indices])
        new_paths, new_path_ids = np.unique(path_keys, return_inverse=True)
        distinct = np.unique(new_path_ids << 32 | neighbours, return_index=True)[1]
        parent_states, level_start = level_start + parents[distinct], level_start + len(entities)
        entities, path_ids = neighbours[distinct].astype(np.int64), path_count + new_path_ids[distinct]
        topic_indices, scores, path_count = topic_indices[distinct], scores[distinct], path_count + len(new_paths)
        levels.append((entities, topic_indices, path_ids, parent_states, steps[distinct]))
    all_entities, all_topic_indices, all_path_ids, all_parents, all_steps = map(
        np.concatenate, zip(*levels, strict=True)
    )
    return WalkTree(all_entities, all_topic_indices, all_path_ids, all_parents, all_steps, is_truncated)
