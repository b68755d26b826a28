"""The view of a `multihop` question: the paragraph chain with its links, and the texts with supporting sentences."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from graphstore.format.multihop import Paragraph
from hopgraph.reports.diagram import Arrow, Box, Diagram
from hopgraph.reports.formatting import format_count
from hopgraph.reports.question_view import (
    Example,
    Figure,
    Mark,
    QuestionView,
    Record,
    Table,
    TaskPages,
    Text,
    apply_marks,
)

_MAX_CHAIN_LENGTH, _MAX_OTHER_BOXES = 20, 8
_FALLBACK_LABEL_LENGTH = 60
_COVERAGE_COLUMNS = ["paragraphs", "answers", "supporting_facts", "gold_answer_spans"]


def _list_missing_titles(row: Record) -> list[str]:
    graph_titles = {paragraph["title"] for paragraph in row["paragraphs"]}
    return list(dict.fromkeys(fact["title"] for fact in row["supporting_facts"] if fact["title"] not in graph_titles))


def _find_answer_span(row: Record) -> Record | None:
    return next((span for span in row["gold_answer_spans"] if span["paragraph"] < len(row["paragraphs"])), None)


def _is_covered(row: Record) -> bool:
    is_yes_or_no = any(answer.strip().lower() in ("yes", "no") for answer in row["answers"] or ())
    return not _list_missing_titles(row) and (is_yes_or_no or _find_answer_span(row) is not None)


def _derive_gold(row: Record, graph: Record) -> Record:
    chain: list[Record] = []
    for index in (index for index in row["gold_paragraphs"] if index < len(row["paragraphs"])):
        paragraph = Paragraph(**row["paragraphs"][index])
        offsets = paragraph.sentence_offsets
        sentence_indices = (
            location["sentence"] for location in row["gold_sentences"] if location["paragraph"] == index
        )
        sentences = [{"start": offsets[sentence], "end": offsets[sentence + 1]} for sentence in sentence_indices]
        chain.append({"paragraph": index, "title": paragraph.title, "sentences": sentences})
    chain += [{"paragraph": None, "title": title, "sentences": []} for title in _list_missing_titles(row)]
    return {"chain": chain, "span": _find_answer_span(row)}


def _get_label(node: Record) -> str:
    return node["label"] or node["text"][:_FALLBACK_LABEL_LENGTH]


class _FigureBuilder:
    def __init__(self, example: Example) -> None:
        self.example, self.nodes = example, example.graph["nodes"]
        self.question_index = len(self.nodes) - 1
        self.links: dict[tuple[Hashable, Hashable], str] = {}
        for edge in example.graph["edges"]:
            self.links.setdefault((edge["source"], edge["target"]), edge["text"])
        self.diagram = Diagram({self.question_index: Box(["Question"], "topic")})

    def _add_arrow(self, source: Hashable, target: Hashable, label: str, style: str, heads: str = "forward") -> None:
        if not any((arrow.source, arrow.target) == (source, target) for arrow in self.diagram.arrows):
            self.diagram.arrows.append(Arrow(source, target, label, style, heads))

    def _add_chain(self, reasoning: Record, style: str, result_box: Box) -> None:
        gold_paragraphs = {step["paragraph"] for step in self.example.gold.get("chain", ())}
        pending: list[Hashable] = []
        for step in reasoning["chain"][:_MAX_CHAIN_LENGTH]:
            is_outside = step["paragraph"] is None
            pending.append(key := step["title"] if is_outside else step["paragraph"])
            appearance = (
                (f"{style} unlinked", "not in the graph")
                if is_outside
                else (style, "gold paragraph" if key in gold_paragraphs else "paragraph")
            )
            name = step["title"] if is_outside else _get_label(self.nodes[key])
            self.diagram.boxes.setdefault(key, Box([name], *appearance))
        connected: list[Hashable] = [self.question_index]
        while pending:
            # Prefer a forward link, and fall back to a backward link.
            pairs = [(source, target) for source in connected for target in pending]
            forward_links, backward_links = (
                [pair for pair in pairs if pair[::direction] in self.links] for direction in (1, -1)
            )
            source, target = pair = (forward_links or backward_links or pairs)[0]
            if forward_links or backward_links:
                label = self.links[pair if forward_links else pair[::-1]]
                self._add_arrow(source, target, f"\u201c{label}\u201d", style, "forward" if forward_links else "back")
            else:
                self._add_arrow(source, target, "no link", f"{style} unlinked", "none")
            connected.append(pending.pop(pending.index(target)))
        self.diagram.boxes["result", style] = result_box
        for source in [reasoning["span"]["paragraph"]] if reasoning["span"] else connected[1:]:
            self._add_arrow(source if source in self.diagram.boxes else connected[-1], ("result", style), "", style)

    def _add_other_paragraphs(self) -> None:
        """Add the remaining paragraphs in breadth-first order of their links, and group the excess in one box."""
        boxes = self.diagram.boxes
        queue, max_box_count = list(boxes), len(boxes) + _MAX_OTHER_BOXES
        for source in queue:
            for target in range(self.question_index):
                if len(boxes) < max_box_count and target not in boxes and (source, target) in self.links:
                    boxes[target] = Box([_get_label(self.nodes[target])])
                    self._add_arrow(source, target, "", "context")
                    queue.append(target)
        if remaining_names := [
            _get_label(self.nodes[index]) for index in range(self.question_index) if index not in boxes
        ]:
            boxes["rest"] = Box.from_names(
                remaining_names, caption=format_count(len(remaining_names), "other paragraph")
            )
            self._add_arrow(self.question_index, "rest", "", "context unlinked", "none")

    def build_figure(self) -> Figure:
        example, notes = self.example, []
        if example.reasoning.get("chain"):
            self._add_chain(example.reasoning, "model", example.answer_box)
            notes.append("Blue: the paragraphs that the model read.")
        if example.gold_to_draw.get("chain"):
            self._add_chain(
                example.gold, "toward-gold", Box.from_names(example.gold_answers[:1] or [""], "gold", "gold answer")
            )
            notes.append("Green: the gold paragraphs.")
        self._add_other_paragraphs()
        title = "The chain of paragraphs" if notes else "The paragraphs"
        return Figure(title, self.diagram, " ".join([*notes, "An arrow between texts is a mention of a title."]))


def _iterate_marks(example: Example, index: int, links: list[Record]) -> Iterator[Mark]:
    for edge in links:
        yield Mark(edge["start"], edge["end"], "link", f"links to {example.graph['nodes'][edge['target']]['label']}")
    for reasoning, sentence_style, span_style in (
        (example.gold, "gold-support", "for-gold"),
        (example.reasoning, "support", "used"),
    ):
        for step in (step for step in reasoning.get("chain", ()) if step["paragraph"] == index):
            yield from (Mark(sentence["start"], sentence["end"], sentence_style) for sentence in step["sentences"])
        if (span := reasoning.get("span")) and span["paragraph"] == index:
            yield Mark(span["start"], span["end"], span_style)


def _build_view(example: Example) -> QuestionView:
    nodes, edges = example.graph["nodes"], example.graph["edges"]
    question_index = len(nodes) - 1

    edges_by_source = defaultdict(list)
    for edge in edges:
        edges_by_source[edge["source"]].append(edge)

    def build_text(index: int) -> Text:
        marks = _iterate_marks(example, index, edges_by_source[index])
        return Text(nodes[index]["label"], apply_marks(nodes[index]["text"], marks))

    steps = [*example.reasoning.get("chain", ()), *example.gold.get("chain", ())]
    chain = dict.fromkeys(step["paragraph"] for step in steps if step["paragraph"] is not None)
    other_texts = [build_text(index) for index in range(question_index) if index not in chain]
    legend = {"link": "mention of a title"} if edges else {}
    for reasoning, origin, styles in (
        (example.reasoning, "the model's", ("support", "used")),
        (example.gold, "gold", ("gold-support", "for-gold")),
    ):
        legend |= {styles[0]: f"{origin} support"} if reasoning.get("chain") else {}
        legend |= {styles[1]: f"{origin} answer"} if reasoning.get("span") else {}
    links = (
        (
            "the question" if edge["source"] == question_index else _get_label(nodes[edge["source"]]),
            edge["text"],
            nodes[edge["target"]]["label"],
            edge["match"].replace("_", " "),
        )
        for edge in edges
    )
    return QuestionView(
        apply_marks(
            example.graph["question"], _iterate_marks(example, question_index, edges_by_source[question_index])
        ),
        [_FigureBuilder(example).build_figure()],
        list(map(build_text, chain)) or other_texts,
        other_texts if chain else [],
        legend,
        Table.from_rows(format_count(len(edges), "link"), ("from", "mention", "to", "found by"), links, len(edges)),
    )


PAGES = TaskPages(
    build_view=_build_view,
    derive_gold=_derive_gold,
    get_answers=lambda prediction: [prediction["answer"]],
    get_coverage_mask=lambda rows: list(map(_is_covered, rows.select(_COVERAGE_COLUMNS).to_pylist())),
    coverage_hint="A gold paragraph is not among the question's, or the gold answer is in none of them.",
)
