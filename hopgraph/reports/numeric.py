"""The view of a `numeric` question: the text with its typed mentions, and the subgraph that the answer uses."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from fractions import Fraction

from graphstore.format.numeric import MAX_TERMS, NODE_TYPES, build_view_without_edges, describe_term, format_number
from hopgraph.reports.diagram import Arrow, Box, Diagram, Frame
from hopgraph.reports.formatting import format_count, format_key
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

_MAX_NUMBERS, _MAX_OPERANDS = 7, 8
_MINUS = "\N{MINUS SIGN}"
_SIGNS = {"+": "plus", "-": "minus"}
_SEGMENT_BY_SPAN_TYPE = {"passage_span": "passage", "question_span": "question", "multi_span": "passage"}
_DERIVATION_COLUMNS = ["counts", "sums", *(f"{kind}_starts" for kind in _SEGMENT_BY_SPAN_TYPE)]


def _rank_sum(spans: list[Record]) -> tuple[int, int, int]:
    """Rank a sum by its operand `spans`. Many sums match by coincidence, so few and adjacent terms rank first."""
    starts = [span["start"] for span in spans if span["segment"]] or [0]
    return len(spans), len(spans) - len(starts), max(starts) - min(starts)


def _derive_gold(row: Record, graph: Record) -> Record:
    """Return the simplest derivation of `row`, with the gold answer that it yields."""
    derivations = graph["derivations"]
    for answer_type, segment in _SEGMENT_BY_SPAN_TYPE.items():
        if spans := derivations[answer_type]:
            texts = list(dict.fromkeys(span["text"] for span in spans))
            operands = [span | {"segment": segment} for span in spans]
            return {"kind": answer_type, "places": operands, "answers": texts}
    sums = (filter(None, row["sums"][offset : offset + MAX_TERMS]) for offset in range(0, len(row["sums"]), MAX_TERMS))
    operands = min(([describe_term(row, term) for term in terms] for terms in sums), key=_rank_sum, default=[])
    if derivations["count"] and len(operands) in (0, MAX_TERMS):
        return {"kind": "count", "places": [], "answers": [str(derivations["count"][0])]}
    total = sum(
        (Fraction(operand["value"]) * (-1 if operand["sign"] == "-" else 1) for operand in operands), Fraction()
    )
    return {"kind": "arithmetic", "places": operands, "answers": [format_number(total)]} if operands else {}


def _iterate_marks(example: Example, segment: str) -> Iterator[Mark]:
    for node in example.graph["nodes"]:
        if node["segment"] == segment:
            value = "" if node["value"] is None else f" {node['value']}"
            yield Mark(node["start"], node["end"], f"mention {node['type']}", node["type"] + value)
    for reasoning, style in ((example.gold_to_draw, "for-gold"), (example.reasoning, "used")):
        for span in reasoning.get("places", ()):
            if span["segment"] == segment:
                yield Mark(span["start"], span["end"], style, _SIGNS.get(span.get("sign"), ""))


def _get_sentence_key(node: Record) -> tuple[str, int]:
    return node["segment"], node["sentence"]


def _find_number_node(span: Record, nodes: list[Record]) -> int | None:
    matching_indices = (
        index for index, node in enumerate(nodes) if all(node[key] == span[key] for key in ("segment", "start", "end"))
    )
    return next((index for index in matching_indices if nodes[index]["type"] != "ENTITY"), None)


def _add_graph(diagram: Diagram, nodes: list[Record], used: set[int]) -> str:
    """Add the `used` number nodes and their neighbours, framed by type, with their entities. Return the caption."""
    sentences = {_get_sentence_key(nodes[index]) for index in used}
    number_indices = [index for index, node in enumerate(nodes) if node["type"] != "ENTITY"]
    ranked = sorted(
        number_indices, key=lambda index: (index not in used, _get_sentence_key(nodes[index]) not in sentences)
    )
    drawn_indices = sorted(ranked[: max(_MAX_NUMBERS, len(used))])
    entities = defaultdict(list)
    for node in (node for node in nodes if node["type"] == "ENTITY"):
        entities[_get_sentence_key(node)].append(node["label"])
    type_counts = Counter(nodes[index]["type"] for index in number_indices)
    for index in drawn_indices:
        node = nodes[index]
        node_type, (segment, sentence_index) = node["type"], _get_sentence_key(node)
        frame = Frame(f"{node_type.lower()} ({type_counts[node_type]:,})", node_type)
        diagram.boxes[index] = Box([node["label"]], f"typed {node_type}", frame=frame)
        if names := entities[segment, sentence_index]:
            caption = "question" if segment == "question" else f"sentence {sentence_index + 1}"
            diagram.boxes[segment, sentence_index] = Box.from_names(list(dict.fromkeys(names)), "typed ENTITY", caption)
            diagram.arrows.append(Arrow((segment, sentence_index), index, heads="none"))
    caption = "A number is linked to the entities of its sentence, and to all in its frame."
    if len(drawn_indices) < len(number_indices):
        caption += f" {len(drawn_indices)} of the {len(number_indices):,} numbers are drawn."
    return caption


def _add_reasoning(diagram: Diagram, nodes: list[Record], reasoning: Record, style: str, result_box: Box) -> set[int]:
    """Add `result_box` and the operands of `reasoning`. Return the used number nodes, which the caller must add."""
    diagram.boxes[style] = result_box
    used = set()
    for index, span in enumerate(reasoning["places"][:_MAX_OPERANDS]):
        node_index = _find_number_node(span, nodes)
        source: Hashable = (style, index)
        if node_index is not None:
            used.add(source := node_index)
        else:
            caption = f"in the {span['segment']}" if span["segment"] else "constant"
            diagram.boxes[source] = Box([span["text"]], style, caption)
        label = f"{span['sign'].replace('-', _MINUS)} {span['value']}" if span.get("sign") else ""
        diagram.arrows.append(Arrow(source, style, label, style))
    return used


def _build_figure(example: Example) -> Figure:
    nodes, diagram, notes = example.graph["nodes"], Diagram(), []
    used: set[int] = set()
    if reasoning := example.reasoning:
        used |= _add_reasoning(diagram, nodes, reasoning, "model", example.answer_box)
        notes.append(f"Blue: the model's {format_key(reasoning['kind'] or 'answer')}.")
    if gold := example.gold_to_draw:
        used |= _add_reasoning(
            diagram, nodes, gold, "toward-gold", Box.from_names(gold["answers"], "gold", "gold answer")
        )
        notes.append(f"Green: one way to the gold answer, by {format_key(gold['kind'])}; it may fit by chance.")
    title = "The numbers and the answer" if notes else "The numbers"
    return Figure(title, diagram, " ".join([*notes, _add_graph(diagram, nodes, used)]))


def _build_view(example: Example) -> QuestionView:
    graph = example.graph
    types = {node["type"] for node in graph["nodes"]}
    legend = {f"mention {kind}": kind.lower() for kind in NODE_TYPES if kind in types}
    for reasoning, style, description in (
        (example.reasoning, "used", "used by the model"),
        (example.gold_to_draw, "for-gold", "gives the gold answer"),
    ):
        if any(span["segment"] for span in reasoning.get("places", ())):
            legend[style] = description
    derivation_rows = [
        (format_key(kind), derivation["text"] if isinstance(derivation, dict) else str(derivation))
        for kind, derivations in graph["derivations"].items()
        for derivation in derivations
    ]
    figure = _build_figure(example)
    table_title = f"{format_count(len(derivation_rows), 'derivation')} of the gold answer"
    return QuestionView(
        apply_marks(graph["question"], _iterate_marks(example, "question")),
        [figure] if figure.diagram.boxes else [],
        [Text("", apply_marks(graph["passage"], _iterate_marks(example, "passage")))],
        legend=legend,
        table=Table.from_rows(table_title, ("kind", "from"), derivation_rows, len(derivation_rows)),
    )


PAGES = TaskPages(
    build_view=_build_view,
    derive_gold=_derive_gold,
    get_answers=lambda prediction: prediction["answers"],
    get_coverage_mask=lambda rows: [any(row.values()) for row in rows.select(_DERIVATION_COLUMNS).to_pylist()],
    coverage_hint="No span, count or sum of the passage's numbers gives the gold answer.",
    graph_viewer=lambda _: build_view_without_edges,
)
