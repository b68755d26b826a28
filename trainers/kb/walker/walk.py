"""Max-product search for the best walk from each topic to each node. All scores are logarithms."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from graphstore.arrays import concatenate_ranges
from trainers.kb.batching import Graphs, renumber_values

IMPOSSIBLE = -1e4
"""A finite substitute for log 0, which would make gradients NaN."""


class TopicRelationPairs(NamedTuple):
    """The P pairs of a topic and a relation of its graph: a small fraction of all pairs in a large KB."""

    relations: np.ndarray  # [R]: the distinct relations of the batch
    topic_indices: np.ndarray  # [P], sorted
    relation_indices: np.ndarray  # [P], indices into `relations`
    triple_pair_offsets: np.ndarray  # [E]: each triple's pair index, relative to its topic's first pair

    @classmethod
    def from_graphs(cls, graphs: Graphs, relation_count: int, negative_count: int = 0) -> TopicRelationPairs:
        """Pair each topic of `graphs` with its graph's relations, and with `negative_count` random ones of the batch.

        `relation_count` is the number of relations in the KB.
        """
        relations, relation_indices = renumber_values(graphs.relations, relation_count)
        graph_indices, stride = graphs.triple_graph_indices, max(len(relations), 1)
        keys = graph_indices * stride + relation_indices
        if negative_count:
            negatives = torch.randperm(len(relations))[:negative_count].numpy()
            keys = np.append(keys, np.arange(len(graphs))[:, None] * stride + negatives)
        pairs, pair_indices = renumber_values(keys, len(graphs) * stride)
        offsets = pairs.searchsorted(np.arange(len(graphs) + 1) * stride)
        start_indices, sizes = offsets[graphs.topic_graph_indices], np.diff(offsets)[graphs.topic_graph_indices]
        topics = np.repeat(np.arange(len(sizes)), sizes)
        columns = pairs[concatenate_ranges(start_indices, sizes)] % stride
        return cls(relations, topics, columns, pair_indices[: len(graph_indices)] - offsets[graph_indices])


class WalkLogProbabilities(NamedTuple):
    """The model's output for K topics and P topic-relation pairs."""

    steps: torch.Tensor  # [hops, 2, P]: forward and backward direction
    topic_returns: torch.Tensor  # [K, hops]
    lengths: torch.Tensor  # [K, hops]
    conjunction: torch.Tensor  # [K]: the log-odds that an answer must be reached from all of the question's topics


def _scatter_max(indices: torch.Tensor, values: torch.Tensor, size: int) -> torch.Tensor:
    return values.new_full((size,), IMPOSSIBLE).scatter_reduce(0, indices, values, "amax")


class Walks:
    """The best walks in `graphs`. Each topic has its own copy of its graph; a state is a (topic, node) pair."""

    def __init__(self, graphs: Graphs, pairs: TopicRelationPairs, log_probabilities: WalkLogProbabilities) -> None:
        self.graphs, self.log_probabilities = graphs, log_probabilities
        topic_graphs = graphs.topic_graph_indices
        first_nodes = graphs.node_offsets[topic_graphs]
        sizes = np.diff(graphs.node_offsets)[topic_graphs]
        self.state_nodes = concatenate_ranges(first_nodes, sizes)
        self.state_topics = np.repeat(np.arange(len(sizes)), sizes)
        first_states = np.cumsum(sizes) - sizes
        self.start_states = first_states + concatenate_ranges(np.zeros(len(graphs), np.int64), graphs.topic_counts)

        triple_counts = np.diff(graphs.triple_offsets)[topic_graphs]
        triples = concatenate_ranges(graphs.triple_offsets[topic_graphs], triple_counts)
        state_shifts = np.repeat(first_states - first_nodes, triple_counts)
        heads, tails = graphs.heads[triples] + state_shifts, graphs.tails[triples] + state_shifts
        self.triples = np.tile(triples, 2)
        self.sources, self.targets = np.concatenate([heads, tails]), np.concatenate([tails, heads])
        first_pairs = pairs.topic_indices.searchsorted(np.arange(len(sizes)))
        forward_gates = np.repeat(first_pairs, triple_counts) + pairs.triple_pair_offsets[triples]
        self.gate_indices = np.concatenate([forward_gates, forward_gates + len(pairs.topic_indices)])
        self._propagate_scores()

    def _to_tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.log_probabilities.steps.device)

    def _propagate_scores(self) -> None:
        state_count, starts = len(self.state_nodes), self._to_tensor(self.start_states)
        scores = self.log_probabilities.steps.new_full((state_count,), IMPOSSIBLE).index_fill(0, starts, 0)
        source_distances = self.graphs.distances[self.state_nodes[self.sources]]
        self.step_messages: list[tuple[np.ndarray, torch.Tensor]] = []
        scores_by_length = []
        for step, step_gates in enumerate(self.log_probabilities.steps):
            edges = np.flatnonzero(source_distances <= step)  # A walk cannot have reached a more distant source yet.
            gates = step_gates.flatten().index_select(0, self._to_tensor(self.gate_indices[edges]))
            messages = scores.index_select(0, self._to_tensor(self.sources[edges])) + gates
            scores = _scatter_max(self._to_tensor(self.targets[edges]), messages, state_count)
            scores = scores.index_add(0, starts, self.log_probabilities.topic_returns[:, step])
            self.step_messages.append((edges, messages))
            scores_by_length.append(scores)
        lengths = self.log_probabilities.lengths.T.index_select(1, self._to_tensor(self.state_topics))
        self.scores_by_length = torch.stack(scores_by_length) + lengths  # [hops, states]

    def _average_conjunction_logits(self) -> torch.Tensor:
        """Return the conjunction log-odds [B], averaged over each question's topics."""
        sums = self.log_probabilities.conjunction.new_zeros(len(self.graphs))
        sums = sums.index_add(0, self._to_tensor(self.graphs.topic_graph_indices), self.log_probabilities.conjunction)
        return sums / self._to_tensor(self.graphs.topic_counts)

    def score_nodes(self, soft: bool = False) -> torch.Tensor:
        """Return the log scores [N]. `soft` sums over walk lengths instead of maximizing, so each gets a gradient."""
        state_scores = self.scores_by_length.logsumexp(0) if soft else self.scores_by_length.amax(0)
        node_count = len(self.graphs.entities)
        if len(state_scores) == node_count:
            return state_scores
        state_nodes, graph_indices = self._to_tensor(self.state_nodes), self._to_tensor(self.graphs.owners)
        and_scores = state_scores.new_zeros(node_count).index_add(0, state_nodes, state_scores)
        or_scores = _scatter_max(state_nodes, state_scores, node_count)
        conjunction = self._average_conjunction_logits()[graph_indices]
        return torch.logaddexp(and_scores + logsigmoid(conjunction), or_scores + logsigmoid(-conjunction)).clamp(max=0)

    def _find_best_edges(self, step: int) -> np.ndarray:
        """Return the edge [states] that gave each state its score at `step`. Ties go to the last edge."""
        edges, messages = self.step_messages[step]
        targets = self._to_tensor(self.targets[edges])
        max_messages = messages.new_zeros(len(self.state_nodes)).scatter_reduce(
            0, targets, messages, "amax", include_self=False
        )
        argmax_edges = edges[(messages == max_messages[targets]).cpu().numpy()]
        best_edges = np.zeros(len(self.state_nodes), np.int64)
        np.maximum.at(best_edges, self.targets[argmax_edges], argmax_edges)
        return best_edges

    def trace_paths(self, nodes: np.ndarray) -> list[list[int]]:
        """Return the triple indices of the best walk to each of `nodes`, in walk order.

        Walks from the other topics are appended if their probability is at least half of the best one's.
        """
        scores, last_steps = (tensor.cpu().numpy() for tensor in self.scores_by_length.max(0))
        query_states = np.flatnonzero(np.isin(self.state_nodes, nodes))
        sorted_states = query_states[np.lexsort((-scores[query_states], self.state_nodes[query_states]))]
        start_indices = np.searchsorted(self.state_nodes[sorted_states], nodes)
        state_counts = self.graphs.topic_counts[self.graphs.owners[nodes]]
        states = sorted_states[concatenate_ranges(start_indices, state_counts)]
        path_indices = np.repeat(np.arange(len(nodes)), state_counts)
        min_scores = np.maximum(scores[sorted_states[start_indices]] + np.log(0.5), IMPOSSIBLE / 2)
        is_traced = scores[states] >= min_scores[path_indices]
        states, path_indices = states[is_traced], path_indices[is_traced]

        has_step = np.arange(len(self.step_messages)) <= last_steps[states, None]  # [walks, hops]
        triples = np.zeros(has_step.shape, np.int64)
        for step, walk_mask in reversed(list(enumerate(has_step.T))):
            edges = self._find_best_edges(step)[states[walk_mask]]
            triples[walk_mask, step], states[walk_mask] = self.triples[edges], self.sources[edges]
        offsets = np.repeat(path_indices, has_step.sum(1)).searchsorted(np.arange(len(nodes) + 1))
        flat_triples = triples[has_step].tolist()
        return [flat_triples[start:end] for start, end in itertools.pairwise(offsets.tolist())]
