"""Add to a question's graph the answers that `max_fanout` or `max_nodes` left out of it.

Entities that end the same relation paths are equivalent to a model that follows relations. So the model first scores
one representative of each class, and then every member of the classes in which it found an answer.
"""

import functools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from graphstore.kb.extraction import Adjacency
from graphstore.kb.walks import PathFilter, WalkTree, enumerate_walks
from graphstore.text.windows import batch_by_length
from graphstore.text.words import combine_keys, is_among
from trainers.inference.kb.paths import contains_all_path_ends
from trainers.inference.kb.protocols import KnowledgeBase
from trainers.inference.kb.requests import run_tasks
from trainers.inference.predictor import enter_inference_mode, run_model, split_rows
from trainers.kb.batching import Graphs
from trainers.metrics.scoring import Prediction
from trainers.model import Model

MAX_ADDED_ENTITIES = 200_000
"""Limit on the representatives, and separately on the members of their classes."""
_CONFIDENT_SCORE = 0.9
_SCORING_BATCH_PAIRS = 100_000
"""A batch for `score_paths` ends when it has this many pairs of a topic and a relation."""


@runtime_checkable
class PathScorer(Protocol):
    """A model that bounds the score of a node by the scores of the relation paths to it."""

    relation_labels: list[str]

    def score_paths(self, graphs: Graphs, best_scores: np.ndarray) -> PathFilter: ...


class PredictedGraph(NamedTuple):
    """One question's row, as a batch of one, with its decoded graph and the model's prediction."""

    row: pa.RecordBatch
    graph: Graphs
    prediction: Prediction


class Rescoring(NamedTuple):
    """A request for the prediction of an expanded graph."""

    row: pa.RecordBatch
    size: int


def _find_incomplete_graphs(graphs: Graphs, walks: WalkTree) -> list[int]:
    """Return the indices of the `graphs` that may lack a triple of `walks`, which start at all their topics."""
    if walks.is_truncated or len(walks.entities) > MAX_ADDED_ENTITIES:
        return list(range(len(graphs)))
    has_parent = walks.parents >= 0
    graph_indices = graphs.topic_graph_indices[walks.topic_indices[has_parent]]
    required = functools.reduce(combine_keys, walks.get_last_triples(has_parent), graph_indices)
    triples = graphs.entities[graphs.heads], graphs.relations, graphs.entities[graphs.tails]
    present = functools.reduce(combine_keys, triples, graphs.triple_graph_indices)
    return np.unique(graph_indices[~is_among(required, present)]).tolist()


def _add_triples(row: pa.RecordBatch, graph: Graphs, triples: np.ndarray, hops: int) -> pa.RecordBatch | None:
    """Return `row`, whose graph is `graph`, with `triples` [3, n] added, or None if it contains them all."""
    node_count, edge_count = len(graph.entities), len(graph.heads)
    all_ends = np.concatenate([graph.entities, triples[0], triples[2]])
    entities, first_indices, inverse = np.unique(all_ends, return_index=True, return_inverse=True)
    old_nodes, (added_heads, added_tails) = inverse[:node_count], np.split(inverse[node_count:], 2)
    heads, tails = np.append(old_nodes[graph.heads], added_heads), np.append(old_nodes[graph.tails], added_tails)
    relations = np.append(graph.relations, triples[1])
    pair_ids = np.unique(heads << 32 | tails, return_inverse=True)[1]
    edges = np.sort(np.unique(pair_ids << 32 | relations, return_index=True)[1])
    if len(edges) == edge_count:
        return None
    heads, relations, tails = heads[edges], relations[edges], tails[edges]
    distances = np.full(len(entities), hops)
    distances[old_nodes] = graph.distances
    for _ in range(hops):
        np.minimum.at(distances, tails, distances[heads] + 1)
        np.minimum.at(distances, heads, distances[tails] + 1)
    order = np.lexsort((first_indices, distances))
    positions, answer_nodes = np.argsort(order), row["answer_nodes"].flatten().to_numpy()
    columns = {
        "nodes": entities[order],
        "distances": distances[order],
        "heads": positions[heads],
        "relations": relations,
        "tails": positions[tails],
        "answer_nodes": np.where(answer_nodes < 0, answer_nodes, positions[old_nodes[answer_nodes]]),
    }
    for name, values in columns.items():
        field = row.schema.field(name)
        column = pa.ListArray.from_arrays([0, len(values)], pa.array(values, field.type.value_type), field.type)
        row = row.set_column(row.schema.get_field_index(name), field, column)
    return row


def _have_same_answers(first: Prediction, second: Prediction) -> bool:
    has_same_score = math.isclose(first["score"], second["score"], abs_tol=1e-4)
    return has_same_score and set(first["entities"]) == set(second["entities"])


class GraphExpander:
    """Removes the limits of `kb` from the predictions of `model`. `max_pending_size` is as in `run_tasks`."""

    def __init__(self, model: Model, kb: KnowledgeBase, max_pending_size: int) -> None:
        self._model, self._kb, self._max_pending_size = model, kb, max_pending_size
        self._path_scorer = model if isinstance(model, PathScorer) else None

    def expand_predictions(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[PredictedGraph]:
        """Return each of `rows` with its prediction, expanded. `truncated` is set if answers may still be missing."""
        items = list(map(PredictedGraph, split_rows(rows), Graphs.of(rows).split(), predictions, strict=True))
        if (adjacency := self._kb.adjacency) is None:
            return items
        limited = {index: item for index, item in enumerate(items) if self._reaches_limit(item.graph, adjacency)}
        tasks = {
            index: self._expand_graph(items[index], adjacency, path_filter)
            for index, path_filter in self._select_candidates(limited, adjacency)
        }
        for index, item in zip(tasks, run_tasks(tasks.values(), self._rescore, self._max_pending_size), strict=True):
            items[index] = item
        return items

    def _reaches_limit(self, graph: Graphs, adjacency: Adjacency) -> bool:
        if len(graph.entities) >= self._kb.max_nodes:
            return True
        inner_entities = graph.entities[(graph.distances > 0) & (graph.distances < self._kb.hops)]
        return adjacency.has_group_over(inner_entities, self._kb.max_fanout)

    def _select_candidates(
        self, items: dict[int, PredictedGraph], adjacency: Adjacency
    ) -> Iterator[tuple[int, PathFilter | None]]:
        """Yield the key of each of `items` that may lack an answer, with the filter for the search from its topics."""
        if self._path_scorer is None:
            # A node's score depends on the rest of the graph, and training never showed a hub's members.
            for index, (_, graph, prediction) in items.items():
                is_confident = prediction["entities"] and prediction["score"] >= _CONFIDENT_SCORE
                if not (is_confident and contains_all_path_ends(graph, prediction, adjacency, self._kb.max_fanout)):
                    yield index, None
            return
        # Most graphs already contain every walk that can reach an answer's score, which one search per batch shows.
        topics_per_batch = max(_SCORING_BATCH_PAIRS // len(self._path_scorer.relation_labels), 1)
        for indices in batch_by_length(items, lambda index: len(items[index].graph.mentions[0]), topics_per_batch):
            graphs = Graphs.of(pa.concat_batches([items[index].row for index in indices]))
            best_scores = np.array([items[index].prediction["score"] for index in indices])
            with enter_inference_mode(self._model):
                path_filter = self._path_scorer.score_paths(graphs, best_scores)
            walks = enumerate_walks(adjacency, graphs.topic_entities, self._kb.hops, path_filter)
            for offset in _find_incomplete_graphs(graphs, walks):
                yield indices[offset], path_filter.filter_by_mask(graphs.topic_graph_indices == offset)

    def _rescore(self, requests: Sequence[Rescoring]) -> list[PredictedGraph]:
        rows = pa.concat_batches([request.row for request in requests])
        predictions = run_model(self._model, "kb", rows, explain=True)
        # A slice of `rows` would keep the whole batch in memory.
        return [
            PredictedGraph(row, Graphs.of(row), prediction)
            for (row, _), prediction in zip(requests, predictions, strict=True)
        ]

    def _expand_graph(
        self, original: PredictedGraph, adjacency: Adjacency, path_filter: PathFilter | None
    ) -> Generator[Rescoring, PredictedGraph, PredictedGraph]:
        walks = enumerate_walks(adjacency, original.graph.topic_entities, self._kb.hops, path_filter)
        entities, classes = walks.classify_entities()
        # A representative is a node of the graph where possible, so that a complete graph needs no second prediction.
        order = np.argsort(~np.isin(entities, original.graph.entities), kind="stable")
        representatives = order[np.sort(np.unique(classes[order], return_index=True)[1])]
        is_truncated = walks.is_truncated or len(representatives) > MAX_ADDED_ENTITIES
        is_added, additions = np.zeros(len(entities), bool), representatives[:MAX_ADDED_ENTITIES]
        expanded, capacity = original, MAX_ADDED_ENTITIES
        while len(additions):
            is_added[additions] = True
            triples = walks.get_triples(entities[additions])
            if (larger_row := _add_triples(expanded.row, expanded.graph, triples, self._kb.hops)) is not None:
                expanded = yield Rescoring(larger_row, len(larger_row["nodes"][0]) + len(walks.entities))
            answer_classes = classes[np.isin(entities, expanded.prediction["entities"])]
            missing = np.flatnonzero(np.isin(classes, answer_classes) & ~is_added)
            is_truncated |= len(missing) > capacity
            additions = missing[:capacity]
            capacity -= len(additions)
        result = original if _have_same_answers(original.prediction, expanded.prediction) else expanded
        return result._replace(prediction=result.prediction | {"truncated": True}) if is_truncated else result
