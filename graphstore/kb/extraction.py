"""Extracting subgraphs from the memory-mapped index. numba compiles the inner loop."""

from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa

from graphstore.arrays import compute_offsets
from graphstore.compiled import compile_kernel
from graphstore.errors import InputError
from graphstore.format.kb import ADJACENCY_COLUMNS
from graphstore.kb.lookup import RaggedArray

_MAX_BATCH_EDGES = 1 << 26
"""Readers concatenate several batches into lists with 32-bit offsets."""
_INITIAL_CAPACITY = 2048
"""In nodes and in edges, per question."""
_GALLOPING_SEARCH_RATIO = 16
"""Once a graph is full, a group with this many times more neighbours than the graph has nodes is not scanned."""
_MAX_SCAN_LENGTH = 1024
_SLOTS_PER_NODE = 4
NODE_COLUMNS, EDGE_COLUMNS = ("nodes", "distances"), ("heads", "relations", "tails")


class ExtractionLimits(NamedTuple):
    hops: int
    max_fanout: int
    max_nodes: int


class Subgraphs(NamedTuple):
    """The graphs of a batch, concatenated. `heads` and `tails` are node indices within their graph."""

    node_offsets: np.ndarray
    nodes: np.ndarray
    distances: np.ndarray
    edge_offsets: np.ndarray
    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray
    target_nodes: np.ndarray
    """The node index of each target entity in its question's graph, or -1."""
    truncated: np.ndarray
    """For each graph, whether `max_nodes` excluded a node."""
    pruned: np.ndarray
    """For each graph, whether `max_fanout` excluded a group."""


@numba.njit
def _find_slot(slots: np.ndarray, nodes: np.ndarray, entity: int | np.integer) -> np.uint64:
    """Return the slot of `entity` in a hash table of the indices of `nodes`, or the free slot, -1, that it would take.

    Neighbouring ids start at neighbouring slots, for the CPU cache. Double hashing steps over such runs.
    """
    mask = len(slots) - 1
    slot = np.uint64(entity & mask)  # An unsigned index avoids numba's negative-index check.
    while slots[slot] >= 0 and nodes[np.uint32(slots[slot])] != entity:
        slot = np.uint64((np.int64(slot) + (entity * 0x9E3779B1 >> 24 | 1)) & mask)
    return slot


@numba.njit
def _find_upper_bound(values: np.ndarray, low: int, high: int, limit: int) -> int:
    """Return the index of the first of the sorted `values[low:high]` that exceeds `limit`, or `high`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if values[middle] > limit else (middle + 1, high)
    return low


@numba.njit
def _skip_by_scan(neighbours: np.ndarray, slots: np.ndarray, nodes: np.ndarray, entry: int, end: int) -> int:
    """Return the last entry in `[entry, end)` before the next one whose neighbour is among `nodes`."""
    while entry + 1 < end and slots[_find_slot(slots, nodes, neighbours[np.uint64(entry + 1)])] < 0:
        entry += 1
    return entry


@numba.njit
def _skip_by_galloping(
    neighbours: np.ndarray, steps: np.ndarray, sorted_nodes: np.ndarray, entry: int, end: int
) -> int:
    """Return the last entry of the group of `entry` before any that may be in `sorted_nodes`. Groups are sorted."""
    next_index = _find_upper_bound(sorted_nodes, 0, len(sorted_nodes), neighbours[entry])
    next_visited = sorted_nodes[next_index] if next_index < len(sorted_nodes) else 1 << 31
    stride = 1
    while stride:
        probe = entry + stride
        if probe < end and steps[probe] == steps[entry] and neighbours[probe] < next_visited:
            entry, stride = probe, 2 * stride
        else:
            stride //= 2
    return entry


@compile_kernel
def _search_breadth_first(
    adjacency: tuple[np.ndarray, ...],
    topics: RaggedArray,
    targets: RaggedArray,
    limits: ExtractionLimits,
    locate_only: bool,
    slots: np.ndarray,
    out: Subgraphs,
    start_question: int,
) -> int:
    """Search from each question's `topics`, starting at question `start_question`, and write the graphs to `out`.

    Return the first question that exceeds the capacity of `out`, or the question count. `slots` is the empty hash table
    of `_find_slot`.
    """
    offsets, neighbours, steps, group_sizes, mirror_sizes = adjacency
    node_offsets, _, _, edge_offsets, heads, relations, tails, target_nodes, truncated, pruned = out
    hops, max_fanout, max_nodes = limits
    for question in range(start_question, len(truncated)):
        base, edge_count = np.int64(node_offsets[question]), np.int64(edge_offsets[question])
        nodes, distances = out.nodes[base:], out.distances[base:]
        roots = topics.values[topics.offsets[question] : topics.offsets[question + 1]]
        if max(max_nodes, len(roots)) > len(nodes):
            return question
        node_count = 0
        for entity in roots:
            slot = _find_slot(slots, nodes, entity)
            if slots[slot] < 0:
                nodes[node_count], distances[node_count], slots[slot] = entity, 0, node_count
                node_count += 1
        topic_count, node, is_truncated, sorted_nodes = node_count, 0, False, nodes[:0]
        next_target, targets_end = targets.offsets[question], targets.offsets[question + 1]
        while node < node_count and distances[node] < hops:
            if locate_only:
                while next_target < targets_end and slots[_find_slot(slots, nodes, targets.values[next_target])] >= 0:
                    next_target += 1
                if is_truncated or next_target == targets_end:
                    break
            entity, distance = nodes[node], distances[node] + 1
            entry, end = offsets[entity] - 1, offsets[entity + 1]
            if node >= topic_count and group_sizes[end - 1] > max_fanout:
                end, pruned[question] = _find_upper_bound(group_sizes, entry + 1, end, max_fanout), True
            while (entry := entry + 1) < end:
                index = np.uint64(entry)
                neighbour = neighbours[index]
                slot = _find_slot(slots, nodes, neighbour)
                other_node = int(slots[slot])
                if other_node >= 0:
                    if (other_node < node or (other_node == node and steps[index] & 1)) and (
                        other_node < topic_count or mirror_sizes[index] <= max_fanout
                    ):
                        continue  # The triple is emitted from its other endpoint.
                elif node_count < max_nodes:
                    other_node, new_index = node_count, np.uint64(node_count)
                    nodes[new_index], distances[new_index], slots[slot] = neighbour, distance, node_count
                    node_count += 1
                else:  # Triples between visited nodes are still emitted.
                    is_truncated = True
                    if locate_only:
                        break
                    if group_sizes[index] > _GALLOPING_SEARCH_RATIO * node_count:
                        if not len(sorted_nodes):
                            sorted_nodes = np.sort(nodes[:node_count])
                        entry = _skip_by_galloping(neighbours, steps, sorted_nodes, entry, end)
                    else:
                        entry = _skip_by_scan(neighbours, slots, nodes, entry, min(end, entry + _MAX_SCAN_LENGTH))
                    continue
                if locate_only:
                    continue
                if edge_count == len(heads):
                    return question
                edge = np.uint64(edge_count)
                heads[edge], tails[edge] = (other_node, node) if steps[index] & 1 else (node, other_node)
                relations[edge] = steps[index] >> 1
                edge_count += 1
            node += 1
        for i in range(targets.offsets[question], targets_end):
            target_nodes[i] = slots[_find_slot(slots, nodes, targets.values[i])]
        for entity in nodes[:node_count][::-1]:  # In reverse, so that the earlier slots of each probe stay filled.
            slots[_find_slot(slots, nodes, entity)] = -1
        truncated[question] = is_truncated
        if not locate_only:
            node_offsets[question + 1], edge_offsets[question + 1] = base + node_count, edge_count
    return len(truncated)


def _grow_buffers(out: Subgraphs, done_count: int, capacity: int) -> Subgraphs:
    """Copy the first `done_count` graphs of `out` to arrays of length `capacity`. Unwritten pages use no memory."""
    buffers = {}
    for offsets, names in ((out.node_offsets, NODE_COLUMNS), (out.edge_offsets, EDGE_COLUMNS)):
        for name in names:
            buffers[name] = np.empty(capacity, getattr(out, name).dtype)
            buffers[name][: offsets[done_count]] = getattr(out, name)[: offsets[done_count]]
    return out._replace(**buffers)


class Adjacency:
    """Queries on the table of `build_adjacency_table`."""

    def __init__(self, table: pa.RecordBatch) -> None:
        lists = [table[column] for column in ADJACENCY_COLUMNS]
        self._arrays = (lists[0].offsets.to_numpy(), *(column.values.to_numpy() for column in lists))

    def get_degree(self, entity: int) -> int:
        return int(self._arrays[0][entity + 1] - self._arrays[0][entity])

    def get_neighbours(self, entity: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `(neighbours, steps)` of `entity`, ordered by group size."""
        offsets, neighbours, steps, *_ = self._arrays
        entries = slice(offsets[entity], offsets[entity + 1])
        return neighbours[entries], steps[entries]

    def get_entry_ranges(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `(start_indices, degrees)` of the adjacency entries of `entities`."""
        offsets = self._arrays[0]
        return offsets[entities], offsets[entities + 1] - offsets[entities]

    def get_entries_at(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `(neighbours, steps)` of the adjacency entries at `indices`."""
        _, neighbours, steps, *_ = self._arrays
        return neighbours[indices], steps[indices]

    def has_group_over(self, entities: np.ndarray, max_fanout: int) -> bool:
        """Whether any of `entities` has more than `max_fanout` neighbours by one step."""
        offsets, _, _, group_sizes, _ = self._arrays
        return bool((group_sizes[offsets[entities + 1] - 1] > max_fanout).any())

    def sample_edges(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `(entities, steps)` of `count` entries, sampled uniformly with replacement."""
        offsets, _, steps, *_ = self._arrays
        entries = np.sort(rng.integers(len(steps), size=count))
        return offsets.searchsorted(entries, "right") - 1, steps[entries]

    def arrange_topics(self, topics: RaggedArray) -> tuple[RaggedArray, np.ndarray]:
        """Return each question's distinct `topics` in ascending degree, and their indices in `topics.values`.

        In another order, a hub could exhaust `max_nodes` before the search expands the other topics.
        """
        question_indices = np.repeat(np.arange(len(topics.offsets) - 1), np.diff(topics.offsets))
        distinct = np.unique(question_indices << 32 | topics.values, return_index=True)[1]
        entities, offsets = topics.values[distinct], self._arrays[0]
        order = distinct[np.lexsort((distinct, offsets[entities + 1] - offsets[entities], question_indices[distinct]))]
        counts = np.bincount(question_indices[order], minlength=len(topics.offsets) - 1)
        return RaggedArray(compute_offsets(counts), topics.values[order]), order

    def extract(
        self, topics: RaggedArray, targets: RaggedArray, limits: ExtractionLimits, locate_only: bool = False
    ) -> Subgraphs:
        """Extract the subgraph around each question's `topics`, within `limits`.

        `targets` are located in the graph and do not affect it. With `locate_only`, the graphs are left empty, and a
        search stops as soon as `Subgraphs.target_nodes` is determined.
        """
        question_count, entity_count = len(topics.offsets) - 1, len(self._arrays[0]) - 1
        node_offsets, edge_offsets = np.zeros((2, question_count + 1), np.int32)
        empty, target_nodes = np.empty(0, np.int32), np.empty(len(targets.values), np.int32)
        node_columns, edge_columns = (empty, empty.astype(np.int8)), (empty, empty, empty)
        truncated, pruned = np.zeros((2, question_count), bool)
        out = Subgraphs(node_offsets, *node_columns, edge_offsets, *edge_columns, target_nodes, truncated, pruned)
        # With a slot for each entity, there are no collisions.
        min_slot_count = min(_SLOTS_PER_NODE * int(np.diff(topics.offsets).max(initial=limits.max_nodes)), entity_count)
        done_count, capacity = 0, min(_INITIAL_CAPACITY * (1 if locate_only else question_count), _MAX_BATCH_EDGES)
        while True:
            out = _grow_buffers(out, done_count, capacity)
            slots = np.full(1 << min_slot_count.bit_length(), -1, np.int32)
            done_count = _search_breadth_first(
                self._arrays, topics, targets, limits, locate_only, slots, out, done_count
            )
            if done_count == question_count:
                return out
            if capacity == _MAX_BATCH_EDGES:
                mean_edges = capacity // question_count
                raise InputError(f"the graphs average over {mean_edges:,} edges; lower --max-nodes or --hops")
            capacity = min(8 * capacity, _MAX_BATCH_EDGES)
