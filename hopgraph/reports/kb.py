"""The view of a `kb` question: the paths to its answers, and the whole graph grouped by relation path."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import pyarrow as pa

from graphstore.format.kb import NOT_FOUND
from hopgraph.reports.diagram import Arrow, Box, Diagram
from hopgraph.reports.formatting import format_count
from hopgraph.reports.kb_paths import PathFinder, Step
from hopgraph.reports.kb_programs import build_program_view
from hopgraph.reports.question_view import Example, Figure, Mark, QuestionView, Record, Table, TaskPages, apply_marks

_MAX_ANSWERS = 6
"""The maximum number of answers with a drawn path. For a wrong prediction, half are predicted and half are gold."""
_MAX_TOPICS = 4
_TARGET_BOX_COUNT, _MIN_BRANCH_BOXES = 12, 3
_MAX_GROUPS, _MAX_TOOLTIP_NAMES = 60, 25
_MAX_UNGROUPED_NODES = 20
"""A graph with at most this many nodes, and twice as many edges, is drawn without grouping."""


def _derive_gold(row: Record, graph: Record) -> Record:
    nodes = set(row["answer_nodes"]) - {NOT_FOUND}
    finder = PathFinder(graph)
    paths_by_topic = (finder.find_answer_paths(topic, nodes) for topic in finder.topics[:_MAX_TOPICS])
    paths = [
        {"node": node, "edges": edges} for paths_by_node in paths_by_topic for node, edges in paths_by_node.items()
    ]
    return {"nodes": nodes, "paths": paths}


def _get_question_types(rows: pa.RecordBatch) -> list[str]:
    types = []
    for distances, answers in zip(rows["distances"], rows["answer_nodes"].to_pylist(), strict=True):
        if answer_nodes := [node for node in answers if node != NOT_FOUND]:
            hops = format_count(int(np.asarray(distances.values)[answer_nodes].max()), "hop")
            types.append(f"{'several answers, up to' if len(answers) > 1 else 'one answer,'} {hops} away")
        else:
            types.append("no answer in the graph" if answers else "the KB lacks the fact")
    return types


def _create_arrow(source: Hashable, target: Hashable, step: Step, style: str = "context") -> Arrow:
    return Arrow(source, target, step.relation, style, "forward" if step.is_forward else "back")


class _FigureBuilder:
    def __init__(self, example: Example) -> None:
        self.example, self.finder = example, PathFinder(example.graph)
        self.labels = [node["label"] for node in example.graph["nodes"]]
        self.gold = example.gold.get("nodes", set())
        self.predicted = {path["node"] for path in example.reasoning.get("paths", ())}
        self.max_answers = _MAX_ANSWERS // 2 if example.is_wrong else _MAX_ANSWERS
        self.depths, self.tree_steps = self.finder.build_bfs_tree(self.finder.topics)

    def _get_role(self, node: int) -> tuple[str, str] | None:
        if node in self.predicted:
            if node in self.gold:
                return "answer", "right answer"
            return ("wrong", "wrong answer") if self.example.graph["answers"] else ("answer", "answer")
        if node in self.gold:
            return "gold", "gold answer"
        return ("topic", "topic") if node in self.finder.topics else None

    def _create_box(self, nodes: list[int], style: str = "context") -> Box:
        if len(nodes) == 1:
            return Box([self.labels[nodes[0]]], *(self._get_role(nodes[0]) or (style, "")))
        return Box.from_names([self.labels[node] for node in nodes])

    def _create_summary_box(self, nodes: list[int]) -> Box:
        """Return a single-line box for `nodes`."""
        if len(nodes) == 1:
            return self._create_box(nodes)
        listed_nodes = sorted(nodes, key=lambda node: self._get_role(node) is None)[:_MAX_TOOLTIP_NAMES]
        style = (
            "toward-gold"
            if self.gold.intersection(nodes)
            else "model"
            if self._get_role(listed_nodes[0])
            else "context"
        )
        return Box([", ".join(self.labels[node] for node in listed_nodes)], style, count=len(nodes))

    def _iterate_paths(self, reasoning: Record) -> Iterator[list[Step]]:
        """Yield the steps of each path in `reasoning` that leads to one of its first `max_answers` answers."""
        paths = reasoning.get("paths", ())
        answer_nodes = list(dict.fromkeys(path["node"] for path in paths))[: self.max_answers]
        for path in (path for path in paths if path["node"] in answer_nodes):
            steps, current_node = [], path["node"]
            for edge_index in reversed(path["edges"]):
                edge = self.example.graph["edges"][edge_index]
                if current_node not in (edge["source"], edge["target"]):  # Another topic's walk to the same answer.
                    current_node = path["node"]
                is_forward = edge["target"] == current_node
                source, target = (edge["source"], edge["target"])[:: 1 if is_forward else -1]
                steps.append(Step(source, target, edge["relation"], is_forward, edge_index))
                current_node = source
            yield steps[::-1]

    def _add_paths(self, diagram: Diagram) -> set[int]:
        """Add the predicted and the gold paths to `diagram`, and return the indices of their edges."""
        diagram.boxes |= {topic: self._create_box([topic]) for topic in self.finder.topics[:_MAX_TOPICS]}
        drawn_edges = set()
        for reasoning, style in ((self.example.reasoning, "model"), (self.example.gold_to_draw, "toward-gold")):
            for step in (step for steps in self._iterate_paths(reasoning) for step in steps):
                for node in (step.source, step.target):
                    diagram.boxes.setdefault(node, self._create_box([node], style))
                if step.edge not in drawn_edges:
                    drawn_edges.add(step.edge)
                    diagram.arrows.append(_create_arrow(step.source, step.target, step, style))
        return drawn_edges

    def build_paths_figure(self) -> Figure:
        diagram = Diagram()
        self._add_paths(diagram)
        source_nodes = {arrow.source for arrow in diagram.arrows}
        branches = defaultdict(list)
        for node in (node for node in self.depths if node in source_nodes):
            for step in self.finder.steps[node]:
                if step.target not in diagram.boxes:
                    branches[node, step.relation, step.is_forward].append(step)
        branch_capacity = max(_TARGET_BOX_COUNT - len(diagram.boxes), _MIN_BRANCH_BOXES)
        for key, steps in list(branches.items())[:branch_capacity]:
            diagram.boxes[key] = self._create_box([step.target for step in steps])
            diagram.arrows.append(_create_arrow(key[0], key, steps[0]))
        notes = []
        if self.predicted:
            walked = self.example.reasoning["walked"]
            notes.append(
                "Blue: the model's path." if walked else "Blue: the shortest routes; this model picks no path."
            )
        if any(arrow.style == "toward-gold" for arrow in diagram.arrows):
            notes.append("Green: the relations that best fit the gold answers.")
        if branches:
            notes.append("Grey: some other ways on.")
        if (self.predicted | self.gold) - diagram.boxes.keys():
            notes.append("Only some of the answers are drawn.")
        return Figure("Paths to the answer", diagram, " ".join(notes))

    def _build_full_diagram(self) -> tuple[Diagram, str]:
        diagram = Diagram()
        drawn_edges = self._add_paths(diagram)
        for node in dict.fromkeys([*self.depths, *range(len(self.labels))]):
            diagram.boxes.setdefault(node, self._create_box([node]))
            for step in self.finder.steps[node]:
                if step.edge not in drawn_edges:
                    drawn_edges.add(step.edge)
                    diagram.arrows.append(_create_arrow(node, step.target, step))
        return diagram, ""

    def _build_grouped_diagram(self) -> tuple[Diagram, str]:
        """Group the entities by the relation path that first reaches them. Groups on paths to answers have priority."""
        routes: dict[int, tuple[Hashable, ...]] = {topic: (topic,) for topic in self.finder.topics}
        groups, last_steps = defaultdict(list, {route: [topic] for topic, route in routes.items()}), {}
        for step in self.tree_steps:
            route = routes[step.target] = (*routes[step.source], (step.relation, step.is_forward))
            groups[route].append(step.target)
            last_steps[route] = step
        answer_routes = [routes[node] for node in self.predicted | self.gold if node in routes]
        answer_prefixes = {route[:length] for route in answer_routes for length in range(1, len(route) + 1)}
        selected_routes = sorted(
            groups, key=lambda route: (route not in answer_prefixes, len(route), -len(groups[route]))
        )[:_MAX_GROUPS]
        diagram = Diagram({route: self._create_summary_box(groups[route]) for route in selected_routes})
        diagram.arrows = [
            _create_arrow(route[:-1], route, last_steps[route]) for route in selected_routes if route in last_steps
        ]
        caption = (
            "A box holds the entities that the same relations first reach from the topic. Coloured ones hold answers."
        )
        if omitted_count := len(self.labels) - sum(len(groups[route]) for route in selected_routes):
            caption += f" Not drawn: {format_count(omitted_count, 'entity', 'entities')}."
        return diagram, caption

    def build_graph_figure(self) -> Figure:
        node_count, edge_count = len(self.labels), len(self.example.graph["edges"])
        is_small = node_count <= _MAX_UNGROUPED_NODES and edge_count <= 2 * _MAX_UNGROUPED_NODES
        title = f"The whole graph: {format_count(node_count, 'entity', 'entities')}"
        return Figure(title, *(self._build_full_diagram() if is_small else self._build_grouped_diagram()))


def _build_view(example: Example) -> QuestionView:
    if "program" in example.reasoning:
        return build_program_view(example.graph["question"], example.reasoning)
    if not example.graph["nodes"]:
        return QuestionView(apply_marks(example.graph["question"], ()))
    builder, question, edges = _FigureBuilder(example), example.graph["question"], example.graph["edges"]
    labels = builder.labels
    patterns = (rf"(?<!\w){re.escape(labels[topic])}(?!\w)" for topic in builder.finder.topics)
    topics = [
        Mark(*match.span(), "topic", "topic") for pattern in patterns if (match := re.search(pattern, question, re.I))
    ]
    has_paths = example.reasoning.get("paths") or example.gold.get("paths")
    triples = ((labels[edge["source"]], edge["relation"], labels[edge["target"]]) for edge in edges)
    return QuestionView(
        apply_marks(question, topics),
        [builder.build_paths_figure(), builder.build_graph_figure()] if has_paths else [builder.build_graph_figure()],
        table=Table.from_rows(format_count(len(edges), "triple"), ("head", "relation", "tail"), triples, len(edges)),
    )


PAGES = TaskPages(
    build_view=_build_view,
    derive_gold=_derive_gold,
    get_answers=lambda prediction: prediction["answers"] or [prediction["top"] or ""],
    # A generated question may have no answer, in which case its graph counts as covered.
    get_coverage_mask=lambda rows: [set(nodes) != {NOT_FOUND} for nodes in rows["answer_nodes"].to_pylist()],
    coverage_hint="No gold answer is among the graph's entities. Check their spelling, then --hops and --max-fanout.",
    get_question_types=_get_question_types,
)
