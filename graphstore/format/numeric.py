"""The format of the `numeric` task: a row is a question and its passage, with their typed mentions."""

import bisect
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from graphstore.format.schema import COMMON_FIELDS, TaskFormat, create_list_type, create_required_field

NODE_TYPES = ("NUMBER", "PERCENT", "MONEY", "TIME", "DATE", "DURATION", "ORDINAL", "YARD", "ENTITY")
ENTITY = NODE_TYPES.index("ENTITY")
RELATIONS = (*NODE_TYPES[:ENTITY], "ENT+DIGIT")
NO_EDGE = -1
OPERAND_KINDS = ("value", "numeral", "year", "month", "day")
"""A mention's value, a numeral that is only part of it (the 2.5 of `2.5 million`), or a part of its date."""
CONSTANTS = (1, 100)
MAX_TERMS = 3
COUNTS = 10

_WORD = re.compile(r"&#?\w{1,9};|([^\W_]++(?:(?:(?<=\d)[.,]\d|[\u0300-\u036f])[^\W_]*+)*+|%)")

_INT32_LIST = create_list_type(pa.int32())
_INT8_LIST = create_list_type(pa.int8())
NODE_FIELDS = (
    # The question's mentions, then the passage's. Offsets and sentence indices are relative to each text.
    create_required_field("node_starts", _INT32_LIST),
    create_required_field("node_ends", _INT32_LIST),
    create_required_field("node_types", _INT8_LIST),
    create_required_field("node_sentences", _INT32_LIST),
    # NaN where there is no value, and 0 for a part of a date that the text does not give.
    create_required_field("node_values", create_list_type(pa.float64())),
    create_required_field("node_years", _INT32_LIST),
    create_required_field("node_months", _INT8_LIST),
    create_required_field("node_days", _INT8_LIST),
)
OPERAND_FIELDS = (
    # The passage's operands for sums: the offset of each, and its exact value, as in "7" or "5/2".
    create_required_field("operand_starts", _INT32_LIST),
    create_required_field("operand_kinds", _INT8_LIST),
    create_required_field("operand_values", create_list_type(pa.string())),
)
LABEL_FIELDS = (
    # Alternative answers, each a list of spans, and the type of each: number, date, span or spans.
    pa.field("answers", create_list_type(create_list_type(pa.string()))),
    create_required_field("answer_types", create_list_type(pa.string())),
    create_required_field("passage_span_starts", _INT32_LIST),
    create_required_field("passage_span_ends", _INT32_LIST),
    create_required_field("question_span_starts", _INT32_LIST),
    create_required_field("question_span_ends", _INT32_LIST),
    # Each occurrence in the passage of each span of an answer. A derivation tags at least one of every group.
    create_required_field("multi_span_starts", _INT32_LIST),
    create_required_field("multi_span_ends", _INT32_LIST),
    create_required_field("multi_span_groups", _INT32_LIST),
    create_required_field("counts", _INT8_LIST),
    # MAX_TERMS entries per sum: 1-based indices into CONSTANTS and the operands. Negative subtracts; 0 is padding.
    create_required_field("sums", create_list_type(pa.int16())),
)
SCHEMA = pa.schema(
    [
        *COMMON_FIELDS,
        create_required_field("passage", pa.string()),
        create_required_field("question_nodes", pa.int32()),
        *NODE_FIELDS,
        *OPERAND_FIELDS,
        *LABEL_FIELDS,
    ]
)


type Row = Mapping[str, Any]
"""A row of `SCHEMA` as Python values, whose types depend on the column."""


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the spans of the units of an answer in `text`: runs of letters and digits, whole numerals, and `%`."""
    return [word.span() for word in _WORD.finditer(text) if word[1]]


def format_number(value: Fraction) -> str:
    """Format `value` as an answer: exactly if its decimal expansion terminates, otherwise with three decimals."""
    denominator = value.denominator
    decimal_places = denominator.bit_length() if pow(10, denominator.bit_length(), denominator) == 0 else 3
    digits = str(abs(round(value * 10**decimal_places))).rjust(decimal_places + 1, "0")
    number = f"{digits[:-decimal_places]}.{digits[-decimal_places:]}".rstrip("0").rstrip(".")
    return f"-{number}" if value < 0 and number != "0" else number


def compute_sentence_keys(sentences: np.ndarray, question_nodes: int) -> np.ndarray:
    """Return a key per node that is equal only within one sentence of one text.

    Args:
        sentences: The sentence index of each node, of shape [node_count].
        question_nodes: The number of leading nodes that belong to the question.
    """
    return np.where(np.arange(len(sentences)) < question_nodes, -1 - sentences, sentences)


def build_relation_matrix(types: np.ndarray, sentences: np.ndarray) -> np.ndarray:
    """Return the relation of each pair of nodes, or NO_EDGE, with shape [node_count, node_count].

    Args:
        types: Indices into NODE_TYPES, of shape [node_count].
        sentences: The result of `compute_sentence_keys`, of shape [node_count].
    """
    is_entity = types == ENTITY
    relations = np.where((types[:, None] == types) & ~is_entity, types, NO_EDGE).astype(np.int8)
    relations[(is_entity[:, None] != is_entity) & (sentences[:, None] == sentences)] = ENTITY
    np.fill_diagonal(relations, NO_EDGE)
    return relations


class Mention(TypedDict):
    """A span of the `segment` "question" or "passage", or a constant, which has no location."""

    segment: str | None
    start: int | None
    end: int | None
    text: str
    sign: NotRequired[str]
    value: NotRequired[str]


def describe_term(row: Row, term: int) -> Mention:
    """Return the sign, the value and the mention, if any, of `term`, an entry of the column `sums` of `row`."""
    operand, sign = abs(term) - 1 - len(CONSTANTS), "+-"[term < 0]
    if operand < 0:
        value = str(CONSTANTS[operand])
        return {"segment": None, "start": None, "end": None, "text": value, "sign": sign, "value": value}
    node = bisect.bisect_right(row["node_starts"], row["operand_starts"][operand], row["question_nodes"]) - 1
    start, end = row["node_starts"][node], row["node_ends"][node]
    span: Mention = {"segment": "passage", "start": start, "end": end, "text": row["passage"][start:end]}
    return span | {"sign": sign, "value": format_number(Fraction(row["operand_values"][operand]))}


def _describe_node(row: Row, node_index: int) -> dict[str, object]:
    segment = "question" if node_index < row["question_nodes"] else "passage"
    start, end, value = (row[name][node_index] for name in ("node_starts", "node_ends", "node_values"))
    date = {part: row[f"node_{part}s"][node_index] or None for part in ("year", "month", "day")}
    return {
        "label": row[segment][start:end],
        "type": NODE_TYPES[row["node_types"][node_index]],
        "value": None if np.isnan(value) else int(value) if value.is_integer() else value,
        **({"date": date} if any(date.values()) else {}),
        "segment": segment,
        "start": start,
        "end": end,
        "sentence": row["node_sentences"][node_index],
    }


def _describe_derivations(row: Row) -> dict[str, object]:
    def list_spans(column_prefix: str, text_column: str) -> list[dict[str, int | str]]:
        offsets = zip(row[f"{column_prefix}_starts"], row[f"{column_prefix}_ends"], strict=True)
        return [{"start": start, "end": end, "text": row[text_column][start:end]} for start, end in offsets]

    values = ["", *map(str, CONSTANTS), *(format_number(Fraction(value)) for value in row["operand_values"])]
    sums = np.reshape(row["sums"], (-1, MAX_TERMS)).tolist()
    return {
        "passage_span": list_spans("passage_span", "passage"),
        "question_span": list_spans("question_span", "question"),
        "multi_span": list_spans("multi_span", "passage"),
        "count": row["counts"],
        "arithmetic": [" ".join(f"{'+-'[term < 0]} {values[abs(term)]}" for term in terms if term) for terms in sums],
    }


def build_view_without_edges(rows: pa.RecordBatch) -> dict[str, Any]:
    """Return the view of a batch of one row without its edges, whose count is quadratic in the node count."""
    (row,) = rows.to_pylist()
    alternatives = dict.fromkeys(map(tuple, row["answers"] or []))
    return {
        "answers": [spans[0] if len(spans) == 1 else list(spans) for spans in alternatives],
        "passage": row["passage"],
        "nodes": [_describe_node(row, index) for index in range(len(row["node_types"]))],
        "derivations": _describe_derivations(row),
    }


def _view_row(rows: pa.RecordBatch) -> dict[str, object]:
    types, sentences = (np.array(rows[name][0].as_py(), int) for name in ("node_types", "node_sentences"))
    relations = build_relation_matrix(types, compute_sentence_keys(sentences, rows["question_nodes"][0].as_py()))
    sources, targets = np.nonzero(relations != NO_EDGE)
    triples = zip(sources.tolist(), targets.tolist(), relations[sources, targets].tolist(), strict=True)
    edges = [
        {"source": source, "target": target, "relation": RELATIONS[relation]} for source, target, relation in triples
    ]
    return build_view_without_edges(rows) | {"edges": edges}


FORMAT = TaskFormat(
    schema=SCHEMA,
    label_columns=tuple(field.name for field in LABEL_FIELDS),
    side_tables=(),
    coverage={"derivable": ("derivable", "labelled")},
    graph_viewer=lambda _: _view_row,
    means={"mean_derivations": ("derivations", "labelled")},
)
