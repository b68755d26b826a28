"""Path search in a `kb` graph, starting from its topic entities."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from hopgraph.reports.question_view import Record

_MIN_SEARCH_DEPTH, _MAX_SEARCH_DEPTH = 3, 10
_BEAM_WIDTH = 30

type PathsByNode = dict[int, tuple[int, ...]]
"""The nodes that one relation sequence reaches, each with the edge indices of one path to it."""


class Step(NamedTuple):
    source: int
    target: int
    relation: str
    is_forward: bool
    edge: int


class PathFinder:
    def __init__(self, graph: Record) -> None:
        self.topics = [index for index, node in enumerate(graph["nodes"]) if node["distance"] == 0]
        self.steps: list[list[Step]] = [[] for _ in graph["nodes"]]
        for index, edge in enumerate(graph["edges"]):
            head, tail = edge["source"], edge["target"]
            self.steps[head].append(Step(head, tail, edge["relation"], True, index))
            self.steps[tail].append(Step(tail, head, edge["relation"], False, index))

    def build_bfs_tree(self, roots: Sequence[int]) -> tuple[dict[int, int], list[Step]]:
        """Search breadth-first from `roots`. Return the depth of each reachable node, and the tree's steps in order."""
        depths, queue, steps = dict.fromkeys(roots, 0), list(roots), []
        for node in queue:
            for step in self.steps[node]:
                if step.target not in depths:
                    depths[step.target] = depths[node] + 1
                    queue.append(step.target)
                    steps.append(step)
        return depths, steps

    def find_answer_paths(self, topic: int, answers: Set[int]) -> PathsByNode:
        """Return a path from `topic` to each of `answers`, from the relation sequences whose end nodes best match them.

        The shortest path is often spurious: a film may share its genre with the films that a question is about.
        """
        topic_distances = self.build_bfs_tree([topic])[0]
        answer_distances = self.build_bfs_tree(sorted(answers))[0]
        max_depth = min(
            max([_MIN_SEARCH_DEPTH, *(topic_distances.get(node, 0) for node in answers)]), _MAX_SEARCH_DEPTH
        )
        excluded_nodes = set(self.topics) - answers

        def score_overlap(frontier: PathsByNode) -> float:
            return len(answers & frontier.keys()) / (len(answers) + len(frontier))

        beam: list[PathsByNode] = [{topic: ()}]
        matches: list[PathsByNode] = []
        for remaining_steps in reversed(range(max_depth)):
            extensions: dict[object, PathsByNode] = defaultdict(dict)
            for index, frontier in enumerate(beam):
                for step in (
                    step for node in frontier for step in self.steps[node] if step.target not in excluded_nodes
                ):
                    path = (*frontier[step.source], step.edge)
                    extensions[index, step.relation, step.is_forward].setdefault(step.target, path)
            matches += filter(score_overlap, extensions.values())
            viable = (
                frontier
                for frontier in extensions.values()
                if any(answer_distances.get(end, max_depth) <= remaining_steps for end in frontier)
            )
            beam = sorted(viable, key=len)[:_BEAM_WIDTH]
        paths: PathsByNode = {}
        for frontier in sorted(matches, key=score_overlap, reverse=True):
            paths |= {node: frontier[node] for node in sorted(answers & frontier.keys() - paths.keys())}
        return paths
