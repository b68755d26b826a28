"""Extraction alone, on one thread, beside a batched scipy.sparse version that returns the same graphs."""

import timeit
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse

from benchmarks.common import build_metaqa, print_table
from graphstore.arrays import compute_offsets
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.kb.extraction import ExtractionLimits, Subgraphs
from graphstore.kb.lookup import RaggedArray
from pipelines.build.shards import ROW_GROUP_QUESTIONS
from pipelines.kb.index.opening import open_index
from pipelines.kb.options import MAX_NODES

SCIPY_BATCHES = (64, 256, 1024)
"""The peer is timed at each size, and its best time counts."""


class Timings(NamedTuple):
    question_count: int
    hopgraph_seconds: float
    scipy_seconds: float


def _create_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))), shape)


class SparseExtractor:
    """A hop is one product of the batch's frontiers with the adjacency, and the triples are two with the incidence.

    It omits our node order and `max_nodes`. Its matrices are pruned beforehand, which is not timed.
    """

    def __init__(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray, max_fanout: int) -> None:
        self._triples, self._entities = (heads, relations, tails), int(max(heads.max(), tails.max())) + 1
        ends, neighbours = np.concatenate([heads, tails]), np.concatenate([tails, heads])
        triple_indices, steps = np.tile(np.arange(len(heads)), 2), np.concatenate([2 * relations, 2 * relations + 1])
        _, groups, sizes = np.unique(ends.astype(np.int64) << 32 | steps, return_inverse=True, return_counts=True)
        masks = (np.ones(len(ends), bool), sizes[groups] <= max_fanout)  # From a topic, and from any other node.
        self._adjacency = [_create_matrix(ends[mask], neighbours[mask], (self._entities,) * 2) for mask in masks]
        incidence = [_create_matrix(ends[mask], triple_indices[mask], (self._entities, len(heads))) for mask in masks]
        self._incidence = sparse.vstack(incidence, "csr")
        self._node_indices = np.empty(max(SCIPY_BATCHES) * self._entities, np.int32)

    def extract(self, topics: RaggedArray, hops: int) -> Subgraphs:
        count = len(topics.offsets) - 1
        starts = sparse.csr_array((np.ones(len(topics.values), bool), *topics[::-1]), (count, self._entities))
        frontier, levels = starts, starts.astype(np.int8) * np.int8(hops + 1)  # `hops + 1` less the distance.
        inner = sparse.csr_array(starts.shape, dtype=bool)
        for hop in range(hops):
            reached = frontier @ self._adjacency[hop > 0]
            if hop + 1 < hops:
                frontier = reached > levels
                inner += frontier
            levels = levels.maximum(reached.astype(np.int8) * np.int8(hops - hop))
        followed = sparse.hstack([starts, inner], "csr") @ self._incidence
        # A dense table gives positions several times faster than indexing a sparse one does.
        rows, sizes = np.arange(count) * self._entities, np.diff(levels.indptr)
        positions = np.arange(levels.nnz, dtype=np.int32) - np.repeat(levels.indptr[:-1], sizes)
        self._node_indices[np.repeat(rows, sizes) + levels.indices] = positions
        graph_indices, triple_indices = np.repeat(rows, np.diff(followed.indptr)), followed.indices.astype(np.intp)
        heads, relations, tails = (column.take(triple_indices) for column in self._triples)
        heads, tails = (self._node_indices.take(graph_indices + ends) for ends in (heads, tails))
        nodes, unused = (levels.indptr, levels.indices, hops + 1 - levels.data), np.empty(0)
        return Subgraphs(*nodes, followed.indptr, heads, relations, tails, unused, unused, unused)


def _sort_graphs(graphs: Subgraphs) -> Iterator[np.ndarray]:
    """Yield the nodes with their distances, then the triples of entities, each with its question and sorted."""
    questions, edges = np.arange(len(graphs.node_offsets) - 1), graphs.edge_offsets[-1]
    graph_indices = np.repeat(questions, np.diff(graphs.node_offsets))
    nodes = np.array([graph_indices, graphs.nodes[: len(graph_indices)], graphs.distances[: len(graph_indices)]])
    graph_indices = np.repeat(questions, np.diff(graphs.edge_offsets))
    ends = (
        graphs.nodes[graphs.node_offsets[graph_indices] + indices[:edges]] for indices in (graphs.heads, graphs.tails)
    )
    for columns in (nodes, np.array([graph_indices, graphs.relations[:edges], *ends])):
        yield columns[:, np.lexsort(columns)]


def are_graphs_equal(actual: Subgraphs, peer_result: Subgraphs) -> bool:
    return all(map(np.array_equal, _sort_graphs(actual), _sort_graphs(peer_result), strict=True))


def _split_batches(topics: list[list[int]], size: int) -> list[RaggedArray]:
    parts = (topics[start : start + size] for start in range(0, len(topics), size))
    return [
        RaggedArray(compute_offsets(np.array(list(map(len, part)))), np.concatenate(part, dtype=np.int32))
        for part in parts
    ]


def compare_extractors(directory: Path, split: str = "test", questions: int | None = None) -> Timings:
    """Time the topics of `split`, with the data set's hops and fanout. The first 1,024 graphs are compared."""
    dataset = Dataset(directory)
    options, rows = dataset.manifest["options"], pq.read_table(directory / split, columns=["nodes", "mention_starts"])
    counts = rows["mention_starts"].to_pylist()[:questions]
    topics = [nodes.values[: len(mentions)].to_pylist() for nodes, mentions in zip(rows["nodes"], counts, strict=False)]
    limits = ExtractionLimits(options["hops"], options["max_fanout"], MAX_NODES)
    adjacency = open_index(dataset.root, dataset.files).adjacency
    heads, relations, tails = (column.to_numpy() for column in dataset.side_table(kb.TRIPLES).columns)
    peer = SparseExtractor(heads, relations, tails, limits.max_fanout)

    def extract_with_hopgraph(batch: RaggedArray) -> Subgraphs:
        return adjacency.extract(batch, RaggedArray(np.zeros_like(batch.offsets), np.zeros(0, np.int32)), limits)

    def measure_seconds(extract: Callable[[RaggedArray], object], size: int) -> float:
        batches = _split_batches(topics, size)
        return min(timeit.repeat(lambda: deque(map(extract, batches), 0), number=1, repeat=3))

    for batch in _split_batches(topics[:1024], ROW_GROUP_QUESTIONS):
        if not are_graphs_equal(extract_with_hopgraph(batch), peer.extract(batch, limits.hops)):
            raise RuntimeError(f"the graphs differ, or have over {MAX_NODES:,} nodes")
    peer_result = min(measure_seconds(lambda batch: peer.extract(batch, limits.hops), size) for size in SCIPY_BATCHES)
    return Timings(len(topics), measure_seconds(extract_with_hopgraph, ROW_GROUP_QUESTIONS), peer_result)


def main() -> None:
    timings = ((hops, compare_extractors(build_metaqa(hops))) for hops in (1, 2, 3))
    rows = (
        [hops, f"{count:,}", f"{seconds:.3f} s", f"{scipy_seconds:.3f} s", f"{scipy_seconds / seconds:.1f}x"]
        for hops, (count, seconds, scipy_seconds) in timings
    )
    print_table(["hops", "questions", "hopgraph", "scipy.sparse", "ratio"], rows)


if __name__ == "__main__":
    main()
