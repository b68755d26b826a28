"""Answers from paragraphs. The explanation is the chain that the model read, with its supporting sentences."""

from collections.abc import Sequence
from typing import TypedDict

import pyarrow as pa

from graphstore.corpus.index import Corpus
from graphstore.errors import InputError
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Paragraph
from graphstore.format.parts import list_parts
from graphstore.format.side_tables import create_graph_viewer
from graphstore.text.words import unescape_html
from hopgraph.asking.aliases import Reasoner
from hopgraph.asking.answerer import Answerer, Context, Query
from hopgraph.asking.multihop_context import ContextSources, EvidenceSource, create_source, read_paragraphs
from pipelines.multihop.graphs import MultihopGraphBuilder
from pipelines.multihop.options import Options
from pipelines.multihop.questions import COLUMNS, split_context
from trainers.inference.decision import ANSWERED
from trainers.inference.multihop import (
    ChainParagraph,
    MultihopDecision,
    MultihopPredictor,
    decode_chain,
    has_span_in_graph,
)
from trainers.metrics.scoring import Prediction
from trainers.model import Model
from trainers.training.run import Run


class _ChainLink(TypedDict):
    paragraph: int | None
    title: str
    sentences: list[dict[str, int | str]]


class _Reasoning(TypedDict):
    chain: list[_ChainLink]
    span: dict[str, int] | None


def _describe_sentence(paragraph: Paragraph, index: int) -> dict[str, int | str]:
    start, text = paragraph.sentence_offsets[index], paragraph.get_sentence(index).rstrip()
    return {"number": index, "start": start, "end": start + len(text), "text": text}


def _build_reasoning(row: pa.RecordBatch, prediction: Prediction) -> _Reasoning:
    chain: list[_ChainLink] = [
        {
            "paragraph": node,
            "title": paragraph.title,
            "sentences": [_describe_sentence(paragraph, index) for index in sentence_indices],
        }
        for paragraph, sentence_indices, node in decode_chain(row, prediction)
    ]
    if not has_span_in_graph(row, prediction):
        return {"chain": chain, "span": None}
    return {"chain": chain, "span": {key: getattr(prediction["span"], key) for key in ("paragraph", "start", "end")}}


def _format_explanation(reasoning: _Reasoning, prediction: Prediction) -> str:
    """Join the titles in reading order and the answer, and name the answer's paragraph unless it is the last."""
    chain, span = reasoning["chain"], reasoning["span"]
    titles = {link["paragraph"]: unescape_html(link["title"]) or f"paragraph {n}" for n, link in enumerate(chain, 1)}
    if not span or span["paragraph"] not in titles:
        return prediction.get("explanation") or " -> ".join([*titles.values(), prediction["answer"]])
    steps, title = list(dict.fromkeys(titles.values())), titles[span["paragraph"]]
    return " -> ".join([*steps, prediction["answer"]]) + ("" if title == steps[-1] else f" (found in {title})")


class MultihopAnswerer(Answerer[ContextSources, MultihopDecision]):
    CONTEXT_KEYS = ("paragraphs", *COLUMNS.aliases["context"])
    IGNORED_WARNINGS = ("empty_context",)

    @staticmethod
    def create_predictor(model: Model, run: Run | None, dataset: Dataset) -> MultihopPredictor:
        return MultihopPredictor(model, Corpus.from_dataset(dataset), run is not None)

    @staticmethod
    def create_reasoner(dataset: Dataset) -> Reasoner:
        return _build_reasoning

    def read_context(self, context: object) -> Context[ContextSources] | None:
        if context is not None:
            paragraphs, sources = read_paragraphs(context)
            return Context({"paragraphs": paragraphs}, sources)
        if not list_parts(self.source.dataset.files, multihop.PARAGRAPHS):
            raise InputError(
                f"{self.source.dataset.root} has no corpus; give paragraphs with --context FILE, "
                "or a data set built with --corpus as --dataset"
            )
        return None

    def read_inline_context(self, context: object, fields: dict[str, object]) -> Context[ContextSources] | None:
        return self.read_context(split_context(context, fields.get("title")))

    def load_snapshot(self, dataset: Dataset, model: Model) -> None:
        self._corpus_builder = MultihopGraphBuilder.from_dataset(dataset, self.source.load_options(Options))
        self._corpus = Corpus(dataset.root, dataset.files)
        self._corpus_predictor = MultihopPredictor(model, self._corpus, self.source.run is not None)

    def _get_source(self, query: Query[ContextSources], row: pa.RecordBatch, item: ChainParagraph) -> EvidenceSource:
        if query.context:
            return query.context.source.locations[item.find_origin(row, None)]
        return create_source(*self._corpus.get_sources([item.find_origin(row, self._corpus)])[0])

    def answer_queries(self, queries: Sequence[Query[ContextSources]], has_context: bool) -> None:
        if has_context:
            sources = [query.context.source for query in queries if query.context]
            builder = MultihopGraphBuilder(context_links=[source.links for source in sources])
            predictor = MultihopPredictor(
                self.model,
                corpus=None,
                is_trained=self.source.run is not None,
                get_context_headings=lambda position, index: sources[position].locations[index].get("headings", ()),
            )
        else:
            builder, predictor = self._corpus_builder, self._corpus_predictor
        for query, decision in self.run_predictor(queries, builder, predictor, create_graph_viewer(self.task, None)):
            query.answer["evidence"] = [
                {
                    "text": item.format_text(),
                    **self._get_source(query, decision.row, item),
                    "title": item.paragraph.title,
                    "paragraph": item.node,
                    "sentences": [item.paragraph.get_sentence(index).rstrip() for index in item.sentence_indices],
                }
                for item in decision.evidence
            ]
            if decision.status == ANSWERED:
                reasoning = _build_reasoning(decision.row, decision.prediction)
                query.answer.update(
                    explanation=_format_explanation(reasoning, decision.prediction), reasoning=reasoning
                )


ANSWERER = MultihopAnswerer
