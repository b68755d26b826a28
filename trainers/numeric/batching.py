"""Grouping of questions by passage, and conversion of character offsets to token indices.

Every per-token array of a group has the same layout: the question, padded to `passage_start`, then the passage.
"""

import functools
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import concatenate_ranges, get_offsets
from graphstore.format.numeric import (
    CONSTANTS,
    ENTITY,
    NO_EDGE,
    NODE_FIELDS,
    build_relation_matrix,
    compute_sentence_keys,
    find_word_spans,
)
from trainers.encoders.encoder import Encoder, Tokens

NO_NODE = -1
MAX_GROUP_TOKENS = 12_000
"""Bounds the memory of one forward pass. The passage's tokens count once per question."""
_MAX_GROUP_QUESTION_CHARACTERS = 3000
"""The shared layers encode a group's questions as one sequence, whose attention cost is quadratic."""
_EDGES_PER_TOKEN = 200
"""The number of node pairs that use about as much memory as one token."""


class AnnotatedText:
    """A question or passage with its tokens, words and `nodes`, truncated to `max_tokens`."""

    def __init__(self, text: str, nodes: dict[str, np.ndarray], encoder: Encoder, max_tokens: int | None) -> None:
        self.text = text
        self.tokens: Tokens = encoder.tokenize(text, max_tokens)
        end = self.tokens.ends[-1] if len(self.tokens.ids) == max_tokens else len(text)
        self.nodes = {name: values[nodes["ends"] <= end] for name, values in nodes.items()}
        words = np.array(find_word_spans(text), int).reshape(-1, 2)
        self.word_starts, self.word_ends = words[words[:, 1] <= end].T
        self.first_tokens = self.tokens.find_tokens_at(self.word_starts)
        self.last_tokens = self.tokens.find_tokens_before(self.word_ends)
        self.node_first_words = self.word_ends.searchsorted(self.nodes["starts"], side="right")
        self.node_last_words = self.word_starts.searchsorted(self.nodes["ends"]) - 1

    def find_words_after(self, characters: frozenset[str]) -> np.ndarray:
        """Return a mask [words] of the words that one of `characters` separates from the previous word."""
        gaps = zip([0, *self.word_ends.tolist()], self.word_starts.tolist(), strict=False)
        return np.array([not characters.isdisjoint(self.text[start:end]) for start, end in gaps], bool)

    def map_tokens_to_nodes(self) -> np.ndarray:
        """Return the node index of each token, or `NO_NODE`."""
        first_tokens = self.tokens.find_tokens_at(self.nodes["starts"])
        lengths = (self.tokens.find_tokens_before(self.nodes["ends"]) + 1 - first_tokens).clip(min=0)
        nodes = np.full(len(self.tokens.ids), NO_NODE)
        nodes[concatenate_ranges(first_tokens, lengths)] = np.repeat(np.arange(len(first_tokens)), lengths)
        return nodes

    def get_span_text(self, first: int, last: int) -> str:
        """Return the text from word `first` to word `last`, inclusive."""
        return self.text[self.word_starts[first] : self.word_ends[last]]


def _read_nodes(rows: pa.RecordBatch, row: int, in_question: bool) -> dict[str, np.ndarray]:
    count = rows["question_nodes"][row].as_py()
    part = slice(count) if in_question else slice(count, None)
    return {field.name.removeprefix("node_"): rows[field.name][row].values.to_numpy()[part] for field in NODE_FIELDS}


class Operands(NamedTuple):
    """The numbers of a passage: character offset, `OPERAND_KINDS` index, node index and value."""

    starts: np.ndarray
    kinds: np.ndarray
    nodes: np.ndarray
    values: list[Fraction]
    """Begins with `CONSTANTS`, which have no entry in the other fields."""


def pad_arrays(arrays: list[np.ndarray], fill_value: int) -> np.ndarray:
    """Stack the one-dimensional `arrays` into a matrix, padded on the right with `fill_value`."""
    lengths = np.array([len(array) for array in arrays])
    result = np.full((len(arrays), lengths.max()), fill_value)
    result[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(arrays)
    return result


class PassageGroup:
    """The `size` questions in `rows`, which share `passage`. Each is a sequence of `length` tokens."""

    def __init__(self, rows: pa.RecordBatch, passage: AnnotatedText, encoder: Encoder) -> None:
        self.rows, self.passage, self.size = rows, passage, rows.num_rows
        self.questions = [
            AnnotatedText(text, _read_nodes(rows, row, in_question=True), encoder, encoder.longest_input // 2)
            for row, text in enumerate(rows["question"].to_pylist())
        ]
        self.question_ids = [
            np.array([*encoder.opening, *question.tokens.ids.tolist(), *encoder.middle]) for question in self.questions
        ]
        self.question_start = len(encoder.opening)
        self.question_mask = pad_arrays(self.question_ids, -1) >= 0
        self.passage_start: int = self.question_mask.shape[1]
        self.length = self.passage_start + len(passage.tokens.ids)

    @functools.cached_property
    def operands(self) -> Operands:
        starts, kinds = (
            self.rows[name][0].values.to_numpy().astype(int) for name in ("operand_starts", "operand_kinds")
        )
        values = [*map(Fraction, CONSTANTS), *map(Fraction, self.rows["operand_values"][0].as_py())]
        return Operands(starts, kinds, self.passage.nodes["starts"].searchsorted(starts, side="right") - 1, values)

    def build_graph(self, typed: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's node [questions, tokens] and the relation matrix [questions, nodes, nodes].

        If `typed` is false, all numbers have one type and entities are dropped.
        """
        question_node_counts = [len(question.nodes["types"]) for question in self.questions]
        node_count = max(question_node_counts) + len(self.passage.nodes["types"])
        token_nodes = np.full((self.size, self.length), NO_NODE)
        relations = np.full((self.size, node_count, node_count), NO_EDGE, np.int8)
        passage_nodes = self.passage.map_tokens_to_nodes()
        for row, (question, count) in enumerate(zip(self.questions, question_node_counts, strict=True)):
            types, sentences = (
                np.concatenate([question.nodes[name], self.passage.nodes[name]]) for name in ("types", "sentences")
            )
            nodes = token_nodes[row]
            nodes[self.question_start :][: len(question.tokens.ids)] = question.map_tokens_to_nodes()
            nodes[self.passage_start :] = np.where(passage_nodes == NO_NODE, NO_NODE, passage_nodes + count)
            if not typed:
                types = np.where(types == ENTITY, ENTITY, 0)
                nodes[np.isin(nodes, np.flatnonzero(types == ENTITY))] = NO_NODE
            relations[row, : len(types), : len(types)] = build_relation_matrix(
                types, compute_sentence_keys(sentences, count)
            )
        if not typed:
            relations[relations == ENTITY] = NO_EDGE
        return token_nodes, relations

    def flatten_labels(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the row index and the value of each item in the list column `column`."""
        lists = self.rows[column]
        return np.repeat(np.arange(self.size), np.diff(get_offsets(lists))), lists.flatten().to_numpy().astype(int)

    def find_gold_spans(self, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, first word and last word of each gold span of `kind`, such as `passage_span`."""
        (rows, starts), (_, ends) = self.flatten_labels(f"{kind}_starts"), self.flatten_labels(f"{kind}_ends")
        if kind != "question_span":
            return rows, self.passage.word_starts.searchsorted(starts), self.passage.word_ends.searchsorted(ends)
        word_ends = pad_arrays([question.word_ends for question in self.questions], np.iinfo(np.int32).max)[rows]
        first_words, last_words = (word_ends <= starts[:, None]).sum(1), (word_ends < ends[:, None]).sum(1)
        is_encoded = (word_ends == ends[:, None]).any(1)
        return rows[is_encoded], first_words[is_encoded], last_words[is_encoded]


def group_by_passage(rows: pa.RecordBatch, encoder: Encoder) -> Iterator[tuple[np.ndarray, PassageGroup]]:
    """Yield `(row_indices, group)` for each passage of `rows`, tokenized for `encoder`. Large groups are split."""
    keys = pc.dictionary_encode(rows["passage"]).indices.to_numpy()
    question_lengths = pc.utf8_length(rows["question"]).to_numpy()
    for key in range(keys.max() + 1):
        row_indices = np.flatnonzero(keys == key)
        nodes = _read_nodes(rows, row_indices[0], in_question=False)
        passage = AnnotatedText(rows["passage"][row_indices[0]].as_py(), nodes, encoder, None)
        cost = len(passage.tokens.ids) + len(passage.nodes["types"]) ** 2 // _EDGES_PER_TOKEN
        group_count = max(
            -(-len(row_indices) * cost // MAX_GROUP_TOKENS),
            -(-question_lengths[row_indices].sum() // _MAX_GROUP_QUESTION_CHARACTERS),
        )
        for group_rows in np.array_split(row_indices, min(group_count, len(row_indices))):
            yield group_rows, PassageGroup(rows.take(group_rows), passage, encoder)
