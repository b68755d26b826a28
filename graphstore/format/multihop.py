"""The format of the `multihop` task: a row is a question with titled paragraphs, linked by their mentions."""

import itertools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import pyarrow as pa

from graphstore.format.schema import COMMON_FIELDS, TaskFormat, create_list_type, create_required_field

# The side tables of a build with --corpus. `graphstore.corpus.index` reads the first four.
PARAGRAPHS = "corpus/paragraphs.arrow"
TITLES = "corpus/titles.arrow"
LINKS = "corpus/links.arrow"
SOURCES = "corpus/sources.arrow"
TERMS = "corpus/terms.arrow"
EMBEDDINGS = "corpus/embeddings.arrow"
"""Absent from a lexical-only corpus."""

QUESTION = -1
"""The source of a link that starts in the question. Its sentence is 0."""
WHOLE_PARAGRAPH = -1
"""The sentence of a supporting fact that names only a paragraph."""


class Match(IntEnum):
    """The match type of a link, in order of decreasing confidence."""

    HYPERLINK = 0
    """A link that an author wrote. In documents it leads to the first paragraphs of a page or section."""
    TITLE = 1
    NAME = 2
    """The title without its trailing "(...)", or a heading above it."""
    SPELLING = 3
    """All content words of that name, in another spelling or arrangement."""
    SHORT_FORM = 4
    """A subset of those content words."""
    SHARED_NAME = 5
    """A rare name that also occurs in the text of the target."""


PARAGRAPH = pa.struct(
    [
        # As the input spells it, HTML entities included, because predictions must repeat it.
        create_required_field("title", pa.string()),
        # Each run of white space, including no-break spaces, is replaced by one space.
        create_required_field("text", pa.string()),
        # Sentence i is text[offsets[i]:offsets[i + 1]], with the space after it. Supplied sentences keep their
        # indices, so one may be empty. All offsets in a row count code points.
        create_required_field("sentence_offsets", create_list_type(pa.int32())),
    ]
)
# `start` and `end` address the whole text of the paragraph, or the question, and lie within the sentence.
_SPAN_FIELDS = (
    create_required_field("sentence", pa.int32()),
    create_required_field("start", pa.int32()),
    create_required_field("end", pa.int32()),
)
MENTION = pa.struct(
    [*_SPAN_FIELDS, create_required_field("target", pa.int32()), create_required_field("match", pa.int8())]
)
LINK = pa.struct([create_required_field("source", pa.int32()), *MENTION])
FACT = pa.struct([create_required_field("title", pa.string()), create_required_field("sentence", pa.int32())])
SENTENCE = pa.struct([create_required_field("paragraph", pa.int32()), create_required_field("sentence", pa.int32())])
ANSWER_SPAN = pa.struct([create_required_field("paragraph", pa.int32()), *_SPAN_FIELDS])

_INPUT_FIELDS = [
    # Sorted by title and text or, with a corpus, in the order of retrieval. Never in the order of the input.
    create_required_field("paragraphs", create_list_type(PARAGRAPH)),
    # Each paragraph's index in the question's input list, which is not model input, or its id in the corpus.
    create_required_field("origins", create_list_type(pa.int32())),
    # One entry per mention, sorted, so the question's come first. Source and target index `paragraphs`.
    create_required_field("links", create_list_type(LINK)),
]
# Paragraph indices in labels refer to `paragraphs + missed_paragraphs`.
_LABEL_FIELDS = [
    # The answer, then its aliases. Null where the question has no labels.
    pa.field("answers", create_list_type(pa.string())),
    pa.field("question_type", pa.string()),
    # For scoring: as in the input, including facts that refer to no sentence.
    create_required_field("supporting_facts", create_list_type(FACT)),
    # For training: the existing paragraphs and sentences that those facts refer to, sorted.
    create_required_field("gold_paragraphs", create_list_type(pa.int32())),
    create_required_field("gold_sentences", create_list_type(SENTENCE)),
    # The gold cognitive graph. A hop is a mention of a gold paragraph in the question, which makes it a root, or in a
    # gold sentence: then it is a next-hop span of its source, and its sentence is a clue for its target.
    create_required_field("gold_hops", create_list_type(LINK)),
    # Occurrences of an answer in the gold sentences, or else in the gold paragraphs. Empty for "yes" and "no".
    create_required_field("gold_answer_spans", create_list_type(ANSWER_SPAN)),
    # Gold paragraphs that retrieval missed, and their ids in the corpus.
    create_required_field("missed_paragraphs", create_list_type(PARAGRAPH)),
    create_required_field("missed_origins", create_list_type(pa.int32())),
]
SCHEMA = pa.schema([*COMMON_FIELDS, *_INPUT_FIELDS, *_LABEL_FIELDS])


class Paragraph(NamedTuple):
    """The fields of `PARAGRAPH`. A question is linked as a paragraph with no title."""

    title: str
    text: str
    sentence_offsets: Sequence[int]

    @classmethod
    def from_question(cls, question: str) -> Paragraph:
        return cls("", question, (0, len(question)))

    def get_sentence(self, index: int) -> str:
        return self.text[self.sentence_offsets[index] : self.sentence_offsets[index + 1]]

    @property
    def sentences(self) -> list[str]:
        return [self.text[start:end] for start, end in itertools.pairwise(self.sentence_offsets)]


class Span(NamedTuple):
    """The characters `start:end` of a paragraph's text, which lie in one sentence."""

    paragraph: int
    sentence: int
    start: int
    end: int


class Link(NamedTuple):
    """The fields of `LINK`."""

    source: int
    sentence: int
    start: int
    end: int
    target: int
    match: int


def decode_struct_lists[Record](column: pa.Array, create_record: Callable[..., Record]) -> list[list[Record]]:
    """Convert each row of `column`, a list of structs, by calling `create_record` with the fields of each struct.

    Arrow converts field by field faster than struct by struct.
    """
    records = map(create_record, *(field.to_pylist() for field in column.flatten().flatten()), strict=True)
    return [list(itertools.islice(records, size)) for size in column.value_lengths().to_pylist()]


def _view_row(row: pa.RecordBatch) -> dict[str, object]:
    paragraphs, question = row["paragraphs"][0].as_py(), row["question"][0].as_py()
    nodes = [{"label": paragraph["title"], "type": "paragraph", "text": paragraph["text"]} for paragraph in paragraphs]
    nodes.append({"label": question, "type": "question", "text": question})
    edges = []
    for link in row["links"][0].as_py():
        source = len(paragraphs) if link["source"] == QUESTION else link["source"]
        text, match = nodes[source]["text"][link["start"] : link["end"]], Match(link["match"]).name.lower()
        edges.append(link | {"source": source, "relation": "mentions", "text": text, "match": match})
    return {"nodes": nodes, "edges": edges}


FORMAT = TaskFormat(
    schema=SCHEMA,
    label_columns=tuple(field.name for field in _LABEL_FIELDS),
    side_tables=(PARAGRAPHS, TITLES, LINKS, SOURCES, TERMS, EMBEDDINGS),
    coverage={"bridge_links": ("bridged", "bridge_questions"), "gold_paragraphs": ("all_gold", "with_facts")},
    graph_viewer=lambda _: _view_row,
    means={"mean_linked_pairs": ("linked_pairs", "rows")},
    content="graphstore.diff.multihop:MultihopContent",
)
