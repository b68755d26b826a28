"""CogQA's cognitive graph, and its expansion from extracted spans."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from rapidfuzz import fuzz, process

from graphstore.corpus.index import Corpus
from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.multihop import Paragraph, Span
from trainers.multihop.batching import Question, get_span_text, join_paragraphs

_TITLE_SIMILARITY_THRESHOLD, _ANSWER_SIMILARITY_THRESHOLD = 50, 70
_MAX_TITLE_MATCHES = 3


class ComparisonPair(NamedTuple):
    kind: str
    """`alternative` or `yes_no`."""
    nodes: list[int]
    """Two hop nodes, in the question's order."""


@dataclass
class Node:
    name: str
    paragraph: int | None = None
    """None for an answer node."""
    clues: dict[tuple[int, int], None] = field(default_factory=dict)
    """The source node and sentence index of each incoming edge, in insertion order."""
    confidence: float = 0.0
    """For an answer node: the margin of its span over System 1's threshold."""
    span: Span | None = None
    """For an answer node: the span from which `name` was extracted."""


class CognitiveGraph:
    """The hop nodes (paragraphs) and answer nodes of `question`. An edge's clue is the sentence that produced it."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.paragraphs = list(question.paragraphs)
        self.nodes: list[Node] = []
        self.hop_nodes: dict[int, int] = {}
        """Maps a paragraph index to its node index."""

    def get_or_add_hop_node(self, paragraph: int) -> int:
        """Return the node index of the paragraph index `paragraph`, adding a node if it has none."""
        if paragraph not in self.hop_nodes:
            self.hop_nodes[paragraph] = len(self.nodes)
            self.nodes.append(Node(strip_title_qualifier(self.paragraphs[paragraph].title), paragraph))
        return self.hop_nodes[paragraph]

    @property
    def answer_nodes(self) -> list[int]:
        return [index for index, node in enumerate(self.nodes) if node.paragraph is None]

    def add_edge(self, paragraph: int, sentence: int, target: int) -> bool:
        """Add an edge from `sentence` of `paragraph` to the node `target`. Return whether the edge is new."""
        clue = self.get_or_add_hop_node(paragraph), sentence
        is_new = clue[0] != target and clue not in self.nodes[target].clues
        if is_new:
            self.nodes[target].clues[clue] = None
        return is_new

    def add_answer(self, span: Span, confidence: float) -> int:
        """Add the answer `span` with its `confidence`, and return its node index.

        Similar spellings are merged into one node, unless their digits differ, as in 1990 and 1991.
        """
        name = get_span_text(self.paragraphs, span)
        candidates = {
            node: self.nodes[node].name
            for node in self.answer_nodes
            if re.findall(r"\d", self.nodes[node].name) == re.findall(r"\d", name)
        }
        match = process.extractOne(
            name, candidates, scorer=fuzz.ratio, processor=str.lower, score_cutoff=_ANSWER_SIMILARITY_THRESHOLD + 1
        )
        index = match[2] if match else len(self.nodes)
        if not match:
            self.nodes.append(Node(name, confidence=confidence, span=span))
        elif confidence > self.nodes[index].confidence:
            self.nodes[index] = Node(name, None, self.nodes[index].clues, confidence, span)
        self.add_edge(span.paragraph, span.sentence, index)
        return index

    def resolve_span(self, span: Span, corpus: Corpus | None) -> list[int]:
        """Resolve the hop `span` to paragraph indices: by stored link, else `corpus` title, else fuzzy match."""
        link_scores = {
            link: (min(link.end, span.end) - max(link.start, span.start), -link.match)
            for link in self.question.get_outgoing_links([span.paragraph])
            if link.start < span.end and span.start < link.end
        }
        if best := max(link_scores.values(), default=None):
            return [link.target for link, score in link_scores.items() if score == best]
        name = get_span_text(self.paragraphs, span)
        if matches := corpus.get_paragraphs(corpus.index.look_up([name])[0][:_MAX_TITLE_MATCHES]) if corpus else []:
            self.paragraphs += [paragraph for paragraph in matches if paragraph not in self.paragraphs]
            targets = list(map(self.paragraphs.index, matches))
        else:
            names = [strip_title_qualifier(paragraph.title) for paragraph in self.paragraphs]
            closest = process.extractOne(
                name, names, scorer=fuzz.ratio, processor=str.lower, score_cutoff=_TITLE_SIMILARITY_THRESHOLD + 1
            )
            targets = [closest[2]] if closest else []
        return [index for index in targets if index != span.paragraph]

    def _get_paragraph_index(self, node: int) -> int:
        paragraph = self.nodes[node].paragraph
        assert paragraph is not None, "expected a hop node, found an answer node"
        return paragraph

    def get_node_text(self, node: int) -> str:
        paragraph = self.nodes[node].paragraph
        return self.nodes[node].name if paragraph is None else join_paragraphs(self.paragraphs, [paragraph])

    def get_clue_text(self, node: int) -> str:
        """Return the concatenated clue sentences of `node`."""
        clues = self.nodes[node].clues
        return "".join(
            self.paragraphs[self._get_paragraph_index(source)].get_sentence(sentence).rstrip() + " "
            for source, sentence in clues
        )

    def list_supporting_facts(self) -> list[tuple[str, int]]:
        """Return the title and sentence index of every clue."""
        clues = sorted({clue for node in self.nodes for clue in node.clues})
        return [(self.paragraphs[self._get_paragraph_index(source)].title, sentence) for source, sentence in clues]

    def select_compared_nodes(self, candidates: list[int]) -> list[int]:
        """Select up to two hop nodes of `candidates`, preferring mentioned ones with more clues, in question order."""
        question_mentions = self.question.mentions
        clue_sources = [source for source, _ in {clue for node in self.nodes for clue in node.clues}]
        mentions = {node: question_mentions.get(self._get_paragraph_index(node)) for node in candidates}

        def get_sort_key(node: int) -> tuple[int, int]:
            mention = mentions[node]
            return (max(mention.match, 2) if mention else 9), -clue_sources.count(node)

        selected: dict[int, tuple[int, int]] = {}
        for node in sorted(candidates, key=get_sort_key):
            start, end = (mention.start, mention.end) if (mention := mentions[node]) else (len(self.question.text),) * 2
            if len(selected) < 2 and not any(start < stop and begin < end for begin, stop in selected.values()):
                selected[node] = start, end
        return sorted(selected, key=selected.__getitem__)

    def detect_comparison(self) -> ComparisonPair | None:
        """Detect a comparison from the question text. Both alternatives must be paragraphs that it mentions."""
        kind, nodes = self.question.answer_form, self.select_compared_nodes(list(self.hop_nodes.values()))
        are_mentioned = all(self.nodes[node].paragraph in self.question.mentions for node in nodes)
        is_comparison = kind == "yes_no" or (kind == "alternative" and are_mentioned)
        return ComparisonPair(kind, nodes) if is_comparison and len(nodes) == 2 else None

    def get_mention_text(self, node: int) -> str:
        """Return the question's spelling of the hop `node`, or the node's name if the question does not mention it."""
        mention = self.question.mentions.get(self._get_paragraph_index(node))
        return self.question.text[mention.start : mention.end] if mention else self.nodes[node].name

    def build_chain(self, leading_nodes: list[int]) -> list[tuple[Paragraph, list[int]]]:
        """Return the paragraphs of `leading_nodes`, then of other clue sources, each with its clue sentence indices."""
        clues = sorted({clue for node in self.nodes for clue in node.clues})
        return [
            (
                self.paragraphs[self._get_paragraph_index(node)],
                [sentence for source, sentence in clues if source == node],
            )
            for node in dict.fromkeys([*leading_nodes, *(source for source, _ in clues)])
        ]

    def find_path_to(self, node: int) -> list[int]:
        """Return the acyclic path that ends at `node` and follows each node's earliest incoming edge."""
        path = [node]
        while predecessors := [source for source, _ in self.nodes[path[0]].clues if source not in path]:
            path.insert(0, predecessors[0])
        return path
