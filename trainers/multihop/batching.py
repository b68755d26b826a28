"""Decoding of rows into questions and separate labels, and tokenization of paragraphs."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from graphstore.format.multihop import QUESTION, Link, Paragraph, Span, decode_struct_lists
from graphstore.text.english import AUXILIARIES
from graphstore.text.words import unescape_html
from trainers.encoders.encoder import Encoder, Tokens
from trainers.metrics.multihop import normalize_answer
from trainers.multihop.overlap import LexicalOverlap

YES_NO = ("yes", "no")
LEADING_AUXILIARY = re.compile(rf"(?:^\W*|(?<=[a-z]{{3}}[.!?] ))(?i:{'|'.join(sorted(AUXILIARIES))})\b\s*")
"""Matches the auxiliary verb that starts a sentence of a yes/no question."""
HEADINGS_COLUMN = "headings"
"""An optional column for the untrained model: the directory and the headings above each paragraph's title."""


def prepend_headings(paragraph: Paragraph, headings: Sequence[str]) -> Paragraph:
    """Return `paragraph` with `headings` before its title, since a section seldom repeats their words."""
    names = dict.fromkeys([*(heading.removesuffix("/") for heading in headings), paragraph.title])
    return paragraph._replace(title=", ".join(filter(None, names)))


@dataclass
class Question:
    text: str
    paragraphs: list[Paragraph]
    links: np.ndarray
    """[links, 6], with the fields of `Link`. An array, because a model reads few of up to thousands."""
    headings: Sequence[Sequence[str]] = ()
    """Those of each paragraph, or empty."""

    @functools.cached_property
    def paragraphs_with_headings(self) -> list[Paragraph]:
        return list(map(prepend_headings, self.paragraphs, self.headings, strict=False)) or self.paragraphs

    def get_outgoing_links(self, sources: Iterable[int]) -> list[Link]:
        """Return the links from the paragraph indices `sources`, which may include `QUESTION`."""
        return list(map(Link._make, self.links[np.isin(self.links[:, 0], list(sources))].tolist()))

    @functools.cached_property
    def overlap(self) -> LexicalOverlap:
        return LexicalOverlap(self.text, self.paragraphs_with_headings)

    @property
    def answer_form(self) -> str:
        """`alternative`, `yes_no` or `span`, classified from the question text alone."""
        if " or " in self.text:
            return "alternative"
        return "yes_no" if LEADING_AUXILIARY.search(self.text) else "span"

    @functools.cached_property
    def mentions(self) -> dict[int, Link]:
        """The question's best link to each paragraph that it mentions, ordered by match type, then longest first."""
        best_links: dict[int, Link] = {}
        for link in sorted(self.get_outgoing_links([QUESTION]), key=lambda link: (link.match, link.start - link.end)):
            best_links.setdefault(link.target, link)
        return best_links


@dataclass
class GoldLabels:
    answer: str
    all_paragraphs: list[Paragraph]
    """The question's paragraphs, then the gold ones that retrieval missed. The other fields index this list."""
    paragraphs: list[int]
    sentences: set[tuple[int, int]]
    hops: list[Link]
    spans: list[Span]
    ambiguous_titles: set[str]
    """Titles of supporting facts that match no sentence. They are neither positives nor negatives."""

    @property
    def yes_no(self) -> str | None:
        return answer if (answer := normalize_answer(self.answer)) in YES_NO else None


def decode_questions(rows: pa.RecordBatch) -> list[Question]:
    """Decode the input columns of `rows`."""
    paragraphs = decode_struct_lists(rows["paragraphs"], Paragraph)
    all_links = np.column_stack(rows["links"].flatten().flatten())
    links = np.split(all_links, np.cumsum(rows["links"].value_lengths())[:-1])
    headings = rows[HEADINGS_COLUMN].to_pylist() if HEADINGS_COLUMN in rows.schema.names else [()] * rows.num_rows
    return list(map(Question, rows["question"].to_pylist(), paragraphs, links, headings, strict=True))


def decode_labels(rows: pa.RecordBatch, questions: Sequence[Question]) -> list[GoldLabels]:
    """Decode the label columns of `rows`, whose decoded inputs are `questions`.

    A row without supporting facts is weakly labelled with the answer's paragraph and its best bridge paragraph.
    """
    labels = []
    for row, question in zip(rows.drop_columns(["paragraphs", "links"]).to_pylist(), questions, strict=True):
        spans = [Span(**span) for span in row["gold_answer_spans"]]
        hops, paragraphs = [Link(**hop) for hop in row["gold_hops"]], row["gold_paragraphs"]
        sentences = {(sentence["paragraph"], sentence["sentence"]) for sentence in row["gold_sentences"]}
        if not row["supporting_facts"]:
            mentions, answer_paragraphs = question.mentions, {span.paragraph for span in spans}
            bridges = [link for link in question.get_outgoing_links(mentions) if link.target in answer_paragraphs]
            hops = sorted(bridges, key=lambda link: (mentions[link.source].match, link.match))[:1]
            endpoints = [end for hop in hops for end in (hop.source, hop.target)]
            is_yes_no = normalize_answer(row["answers"][0]) in YES_NO
            answer_sources = sorted(answer_paragraphs & mentions.keys() or answer_paragraphs)
            paragraphs = sorted(endpoints or (list(mentions)[:2] if is_yes_no else answer_sources[:1]))
            spans = [span for span in spans if span.paragraph in paragraphs]
            sentences = {(location[0], location[1]) for location in (*hops, *spans)}
        all_paragraphs = question.paragraphs + [Paragraph(**fields) for fields in row["missed_paragraphs"]]
        titles = {fact["title"] for fact in row["supporting_facts"]} - {
            all_paragraphs[index].title for index in paragraphs
        }
        labels.append(GoldLabels(row["answers"][0], all_paragraphs, paragraphs, sentences, hops, spans, titles))
    return labels


def iterate_texts(rows: pa.RecordBatch) -> Iterator[str]:
    """Yield the question and paragraph texts of `rows`."""
    for question in decode_questions(rows):
        yield question.text
        yield from (f"{paragraph.title} {paragraph.text}" for paragraph in question.paragraphs)


def _format_title_prefix(paragraph: Paragraph) -> str:
    return f"{unescape_html(paragraph.title)}: "


def join_paragraphs(paragraphs: Sequence[Paragraph], paragraph_indices: Sequence[int]) -> str:
    """Concatenate the `paragraphs` at `paragraph_indices`, each prefixed with its title."""
    return " ".join(
        _format_title_prefix(paragraphs[index]) + paragraphs[index].text for index in paragraph_indices
    ).rstrip()


def encode_texts(encoder: Encoder, texts: Sequence[str]) -> list[np.ndarray]:
    """Return the token ids of each of `texts` for `encoder`, without special tokens."""
    return [tokens.ids for tokens in encoder.tokenize_all(texts)]


class Document:
    """The `tokens` of `join_paragraphs(paragraphs, paragraph_indices)`, aligned with the sentences."""

    def __init__(self, tokens: Tokens, paragraphs: Sequence[Paragraph], paragraph_indices: Sequence[int]) -> None:
        self.tokens, self._text_offsets = tokens, {}
        self.sentences: list[tuple[int, int]] = []
        """The paragraph index and sentence index of each non-empty sentence."""
        bounds, text_offset = [], 0
        for paragraph_index in paragraph_indices:
            _, text, offsets = paragraphs[paragraph_index]
            text_offset = self._text_offsets[paragraph_index] = text_offset + len(
                _format_title_prefix(paragraphs[paragraph_index])
            )
            for sentence, (start, end) in enumerate(itertools.pairwise(offsets)):
                if text[start:end].strip():
                    self.sentences.append((paragraph_index, sentence))
                    bounds.append((text_offset + start, text_offset + end))
            text_offset += len(text) + 1
        starts, ends = np.array([(0, 0), *bounds]).T
        last_characters = (self.tokens.ends - 1).clip(min=0)
        bound_indices = starts.searchsorted(last_characters, side="right") - 1
        self.token_sentences: np.ndarray = np.where(last_characters < ends[bound_indices], bound_indices - 1, -1)
        """[tokens]: indices into `sentences`, or -1 in a title."""

    def find_token_spans(self, spans: Sequence[Span | Link]) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and last token indices of those `spans` that are inside the document's sentences."""
        offsets = [
            (self._text_offsets[span[0]] + span.start, self._text_offsets[span[0]] + span.end)
            for span in spans
            if span[0] in self._text_offsets
        ]
        starts, ends = np.array(offsets, int).reshape(-1, 2).T
        first_tokens, last_tokens = self.tokens.find_tokens_at(starts), self.tokens.find_tokens_before(ends)
        is_in_sentence = (self.token_sentences[first_tokens] >= 0) & (self.token_sentences[last_tokens] >= 0)
        return first_tokens[is_in_sentence], last_tokens[is_in_sentence]

    def get_span(self, first: int, last: int) -> Span:
        """Convert the tokens from `first` to `last`, inclusive, to a character span of their paragraph."""
        paragraph, sentence = self.sentences[self.token_sentences[first]]
        text_offset = self._text_offsets[paragraph]
        start, end = int(self.tokens.starts[first]) - text_offset, int(self.tokens.ends[last]) - text_offset
        return Span(paragraph, sentence, max(start, 0), end)


def encode_documents(encoder: Encoder, chains: Sequence[tuple[Sequence[Paragraph], Sequence[int]]]) -> list[Document]:
    """Tokenize each of `chains`, a pair of paragraphs and the indices to join, for `encoder`."""
    tokenized = encoder.tokenize_all([join_paragraphs(*chain) for chain in chains])
    return [Document(tokens, *chain) for tokens, chain in zip(tokenized, chains, strict=True)]


def get_span_text(paragraphs: Sequence[Paragraph], span: Span) -> str:
    """Return the stripped text of `span`, whose paragraph index refers to `paragraphs`."""
    return paragraphs[span.paragraph].text[span.start : span.end].strip()


def sample_distractors(question: Question, gold: GoldLabels, count: int) -> list[int]:
    """Sample up to `count` paragraphs of `question` that are not in `gold`.

    Sampling favors hard negatives, as met at inference: linked paragraphs and those with high lexical overlap.
    """
    linked = {link.target for link in question.get_outgoing_links([QUESTION, *gold.paragraphs])}
    priorities = question.overlap.paragraph_scores + torch.rand(len(question.paragraphs)).numpy()
    candidates = [
        index
        for index, paragraph in enumerate(question.paragraphs)
        if index not in gold.paragraphs and paragraph.title not in gold.ambiguous_titles
    ]
    return sorted(candidates, key=lambda index: -priorities[index] - 0.5 * (index in linked))[:count]
