"""The paths from the topics to the answers of a `kb` prediction."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from graphstore.format import kb
from graphstore.format.schema import SideTableSource
from graphstore.kb.extraction import Adjacency
from trainers.inference.wording import format_list
from trainers.kb.batching import Graphs
from trainers.metrics.scoring import Prediction

MAX_EXPLAINED_ANSWERS = 20
MAX_ROUTES = 3
"""For each answer of a model that predicts no path."""


class Walk(NamedTuple):
    topic: int
    edges: list[tuple[int, bool]]
    """Each edge from the topic on, and whether it is traversed from head to tail."""


class LabelledPath(TypedDict):
    answer: str
    node: int
    edges: list[int]
    triples: list[list[str]]
    text: str


def _iterate_shortest_routes(graph: Graphs, node: int) -> Iterator[list[int]]:
    """Yield the edges of each shortest route from a topic to `node`."""
    distance = graph.distances[node]
    if not distance:
        yield []
        return
    for edge in np.flatnonzero((graph.heads == node) | (graph.tails == node)).tolist():
        other = graph.heads[edge] + graph.tails[edge] - node
        if graph.distances[other] < distance:
            yield from ([*route, edge] for route in _iterate_shortest_routes(graph, other))


def _iterate_routes(
    graph: Graphs, prediction: Prediction, first_index: int = 0
) -> Iterator[tuple[int, int, list[int]]]:
    """Yield `(answer_index, node, edges)` for each route to the best answers, starting with `first_index`."""
    for index in dict.fromkeys([first_index, *range(MAX_EXPLAINED_ANSWERS)]):
        if index < len(prediction["entities"]):
            node = int(np.argmax(graph.entities == prediction["entities"][index]))
            predicted = [prediction["path_edges"][index]] if "path_edges" in prediction else None
            for edges in predicted or itertools.islice(_iterate_shortest_routes(graph, node), MAX_ROUTES):
                yield index, node, edges


def _split_route(graph: Graphs, node: int, edges: Sequence[int]) -> list[Walk]:
    """Split the route `edges` into one walk for each topic. Backtracking from `node` gives each step's direction."""
    walks: list[Walk] = []
    steps: list[tuple[int, bool]] = []
    current, topic_count = node, len(graph.mentions[0])
    for edge in reversed(edges):
        head, tail = graph.heads.item(edge), graph.tails.item(edge)
        if steps and current < topic_count > 1 and node in (head, tail):
            walks.append(Walk(current, steps[::-1]))
            steps, current = [], node
        steps.append((edge, tail == current))
        current = head if tail == current else tail
    return [Walk(current, steps[::-1]), *reversed(walks)]


def encode_steps(graph: Graphs, walk: Walk) -> list[int]:
    """Return the steps of `walk` in the encoding of `Adjacency`."""
    return [2 * graph.relations.item(edge) + (not is_forward) for edge, is_forward in walk.edges]


def iterate_answer_walks(graph: Graphs, prediction: Prediction) -> Iterator[list[Walk]]:
    """Yield the walks to each answer of `prediction`, or nothing if it has no paths."""
    if routes := prediction.get("path_edges"):
        entities, answers = graph.entities, prediction["entities"]
        order = entities.argsort()
        nodes = order[entities.searchsorted(answers, sorter=order)].tolist()
        yield from (_split_route(graph, node, edges) for node, edges in zip(nodes, routes, strict=False))


def count_route_triples(graph: Graphs, prediction: Prediction) -> int:
    """Count the distinct triples on the walks to all answers or, without walks, on all their shortest routes."""
    if "path_edges" in prediction:
        return len(set(itertools.chain.from_iterable(prediction["path_edges"])))
    is_outward = graph.distances[graph.heads] < graph.distances[graph.tails]
    near, far = np.where(is_outward, graph.heads, graph.tails), np.where(is_outward, graph.tails, graph.heads)
    changes_distance = graph.distances[near] < graph.distances[far]
    is_on_route = np.isin(graph.entities, prediction["entities"])
    for _ in range(graph.distances.max()):
        is_on_route[near[changes_distance & is_on_route[far]]] = True
    return int((changes_distance & is_on_route[far]).sum())


def contains_all_path_ends(graph: Graphs, prediction: Prediction, adjacency: Adjacency, max_fanout: int) -> bool:
    """Whether `graph` contains every entity that the relation paths of `prediction` reach in `adjacency`."""
    sequences = {
        (walk.topic, *encode_steps(graph, walk))
        for _, node, edges in _iterate_routes(graph, prediction)
        for walk in _split_route(graph, node, edges)
    }
    topics = graph.topic_entities
    for topic, *steps in sequences:
        ends = topics[[topic]]
        for step in steps:
            groups = [targets[types == step] for targets, types in map(adjacency.get_neighbours, ends.tolist())]
            if any(len(group) > max_fanout and end not in topics for end, group in zip(ends, groups, strict=True)):
                return False
            if not np.isin(ends := np.unique(np.concatenate(groups)), graph.entities).all():
                return False
    return True


class PathFormatter:
    """Formats paths with the entity and relation labels in `tables`."""

    def __init__(self, tables: SideTableSource) -> None:
        self._entity_labels = tables.side_table(kb.ENTITIES)["label"].combine_chunks()
        self.relation_labels: list[str] = tables.side_table(kb.RELATIONS)["label"].to_pylist()

    def iterate_paths(self, graph: Graphs, prediction: Prediction, first_index: int = 0) -> Iterator[LabelledPath]:
        """Yield the paths in `graph` to the best answers of `prediction`, starting with the one at `first_index`."""
        for index, node, edges in _iterate_routes(graph, prediction, first_index):
            triples = {edge: self._get_triple(graph, edge) for edge in edges}
            yield LabelledPath(
                answer=prediction["answers"][index],
                node=node,
                edges=edges,
                triples=[triples[edge] for edge in edges],
                text="; ".join(self._format_walk(graph, walk, triples) for walk in _split_route(graph, node, edges)),
            )

    def _get_label(self, graph: Graphs, node: int) -> str:
        return self._entity_labels[int(graph.entities[node])].as_py()

    def _get_triple(self, graph: Graphs, edge: int) -> list[str]:
        head, tail = self._get_label(graph, graph.heads[edge]), self._get_label(graph, graph.tails[edge])
        return [head, self.relation_labels[graph.relations[edge]], tail]

    def _format_walk(self, graph: Graphs, walk: Walk, triples: dict[int, list[str]]) -> str:
        return self._get_label(graph, walk.topic) + "".join(
            (" --{1}--> {2}" if is_forward else " <--{1}-- {0}").format(*triples[edge])
            for edge, is_forward in walk.edges
        )

    def describe_topics(self, graph: Graphs) -> str:
        """List the outgoing and incoming relations of each topic of `graph`."""
        return "; ".join(self._describe_topic(graph, topic) for topic in range(len(graph.mentions[0])))

    def _describe_topic(self, graph: Graphs, topic: int) -> str:
        parts = []
        for template, ends in (("has {}", graph.heads), ("is the {} of others", graph.tails)):
            relations = np.unique(graph.relations[ends == topic])
            if labels := dict.fromkeys(self.relation_labels[relation] for relation in relations):
                parts.append(template.format(format_list(labels, 12)))
        return f"{self._get_label(graph, topic)} {', and '.join(parts) or 'has no facts in the graph'}"
