"""Answers from a passage. The explanation is the sum or the spans that the model selected, with their offsets."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format import numeric
from graphstore.format.dataset import Dataset
from graphstore.format.side_tables import create_graph_viewer
from graphstore.io.storage import StoragePath
from graphstore.io.streams import open_text
from graphstore.io.text_files import decode_block
from hopgraph.asking.aliases import Reasoner
from hopgraph.asking.answerer import Answerer, Context, Query
from hopgraph.asking.context import INLINE_SOURCE, get_context_file
from hopgraph.asking.model_source import ModelSource
from pipelines.annotation.ner import load_tagger
from pipelines.annotation.sentences import find_sentence_starts
from pipelines.numeric.graphs import NumericGraphBuilder
from pipelines.numeric.options import Options
from pipelines.numeric.questions import COLUMNS, MAX_PASSAGE_LENGTH
from pipelines.numeric.texts import annotate_to_table
from trainers.inference.decision import ANSWERED, Decision
from trainers.inference.numeric import NumericPredictor
from trainers.metrics.scoring import Prediction
from trainers.model import Model
from trainers.training.run import Run

_ANNOTATION_CACHE_SIZE = 256
_MAX_BYTES_PER_CHARACTER = 4


class PassageSource(NamedTuple):
    name: str
    first_line: int
    """The line number of the passage, which excludes leading blank lines."""


def _read_passage(file: StoragePath) -> str:
    max_bytes = _MAX_BYTES_PER_CHARACTER * MAX_PASSAGE_LENGTH
    with open_text(file) as stream:
        content = stream.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{file}: a passage takes up to {MAX_PASSAGE_LENGTH:,} characters")
    return decode_block(file, 1, content)


class _Reasoning(TypedDict):
    kind: str | None
    places: list[numeric.Mention]


def _build_reasoning(row: pa.RecordBatch, prediction: Prediction) -> _Reasoning:
    (fields,), answer_type = row.to_pylist(), prediction.get("kind")
    segment = "question" if answer_type == "question_span" else "passage"
    spans = [
        numeric.Mention(segment=segment, start=start, end=end, text=fields[segment][start:end])
        for start, end in prediction.get("places", ())
    ]
    terms = [numeric.describe_term(fields, term) for term in prediction.get("terms", ())]
    return {"kind": answer_type, "places": spans + terms}


def _format_span(span: numeric.Mention) -> str:
    if span["segment"] is None:
        return f"the constant {span['text']}"
    return f"{span['text']!r} at characters {span['start']} to {span['end']} of the {span['segment']}"


def _iterate_evidence(passage: str, spans: list[numeric.Mention], source: PassageSource) -> Iterator[dict[str, object]]:
    """Yield the sentences of `passage` that contain `spans`, or the whole passage if there are none."""
    bounds = [*find_sentence_starts(passage), len(passage)]
    ranges = (
        (bounds[bisect.bisect_right(bounds, span["start"]) - 1], bounds[bisect.bisect_left(bounds, span["end"])])
        for span in spans
        if span["segment"] == "passage" and span["start"] is not None and span["end"] is not None
    )
    for start, end in dict.fromkeys(ranges) or [(0, len(passage))]:
        text, line = passage[start:end].rstrip(), source.first_line + passage.count("\n", 0, start)
        location = {"source": f"{source.name}, line {line}", "start": start, "end": start + len(text)}
        yield {"text": " ".join(text.split()), **location}


def _explain_answer(decision: Decision, source: PassageSource) -> dict[str, object]:
    reasoning = _build_reasoning(decision.row, decision.prediction)
    explanation = decision.prediction.get("explanation", "")
    answer_type, spans = reasoning["kind"], reasoning["places"]
    locations = "; ".join(map(_format_span, spans))
    if answer_type == "arithmetic":
        explanation = f"{explanation} = {decision.answers[0]}" + (f", with {locations}" if locations else "")
    elif locations:
        explanation = locations
    elif answer_type == "count":
        explanation = "a count, which the model makes over the whole passage without marking what it counts"
    evidence = list(_iterate_evidence(decision.row["passage"][0].as_py(), spans, source))
    return {"explanation": explanation, "evidence": evidence, "reasoning": reasoning}


class NumericAnswerer(Answerer[PassageSource, Decision]):
    CONTEXT_KEYS = tuple(COLUMNS.aliases["passage"])

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        assert source.run, "the base class requires a run"
        options = source.load_options(Options)
        load_tagger(options.ner, options.ner_model, options.ner_revision)
        # One text at a time, so that an answer does not depend on the other questions.
        annotate = functools.lru_cache(_ANNOTATION_CACHE_SIZE)(lambda text: annotate_to_table([text], options))
        self._builder = NumericGraphBuilder(lambda texts: pa.concat_tables(map(annotate, texts.to_pylist())))
        self._predictor = NumericPredictor(self.model, source.run)

    @staticmethod
    def create_predictor(model: Model, run: Run | None, dataset: Dataset) -> NumericPredictor:
        assert run, "numeric has no untrained model"
        return NumericPredictor(model, run)

    @staticmethod
    def create_reasoner(dataset: Dataset) -> Reasoner:
        return _build_reasoning

    def read_context(self, context: object) -> Context[PassageSource]:
        if context is None:
            raise InputError("a numeric question is about a passage; give it with --context FILE")
        file = get_context_file(context)
        text = _read_passage(file) if file else context
        if not isinstance(text, str):
            raise InputError(f"a passage is text or a file, and this is of type {type(text).__name__}")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not 0 < len(passage := text.strip()) <= MAX_PASSAGE_LENGTH:
            raise InputError(
                f"{file or INLINE_SOURCE}: a passage takes 1 to {MAX_PASSAGE_LENGTH:,} characters, not {len(passage):,}"
            )
        blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
        return Context({"passage": passage}, PassageSource(file.name if file else INLINE_SOURCE, 1 + blank_lines))

    def answer_queries(self, queries: Sequence[Query[PassageSource]], has_context: bool) -> None:
        viewer = create_graph_viewer(self.task, None)
        for query, decision in self.run_predictor(queries, self._builder, self._predictor, viewer):
            assert query.context, "read_context requires a passage"
            if decision.status == ANSWERED:
                query.answer.update(_explain_answer(decision, query.context.source))


ANSWERER = NumericAnswerer
