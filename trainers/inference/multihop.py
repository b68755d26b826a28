"""Inference for the `multihop` task, which abstains if the calibrated probability of an answer is low."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from graphstore.corpus.index import Corpus
from graphstore.format.multihop import Paragraph, decode_struct_lists
from graphstore.text.words import unescape_html
from trainers.inference.decision import ANSWERED, UNSUPPORTED, Decision, Status
from trainers.inference.predictor import Predictor, split_rows
from trainers.metrics.scoring import Prediction
from trainers.model import Model
from trainers.multihop.answerability import extract_coverage_features
from trainers.multihop.batching import HEADINGS_COLUMN
from trainers.multihop.linear import compute_probability

MIN_SCORE = 0.6
"""The untrained model answers if its answer is right with at least this probability."""
MIN_ANSWERABILITY = 0.6
"""A trained model answers if its paragraphs contain an answer with at least this probability."""


class ChainParagraph(NamedTuple):
    """A paragraph that the model read."""

    paragraph: Paragraph
    sentence_indices: list[int]
    node: int | None
    """Its index among the row's paragraphs, or None if the model fetched it from the corpus."""

    def format_text(self) -> str:
        return ": ".join(filter(None, (unescape_html(self.paragraph.title), self.paragraph.text)))

    def find_origin(self, row: pa.RecordBatch, corpus: Corpus | None) -> int:
        """Return the paragraph's index in `corpus` or, without a corpus, in the context of the question in `row`."""
        if self.node is not None:
            return row["origins"][0][self.node].as_py()
        assert corpus is not None, "a paragraph outside the row comes from the corpus"
        candidates = corpus.find_title(self.paragraph.title)
        return candidates[corpus.get_paragraphs(candidates).index(self.paragraph)]


def decode_chain(row: pa.RecordBatch, prediction: Prediction) -> list[ChainParagraph]:
    """Return the paragraphs of `prediction` in reading order. Without `chain`, those of `sp` are matched by title."""
    paragraphs, chain = decode_struct_lists(row["paragraphs"], Paragraph)[0], prediction.get("chain")
    if chain is None:
        sentences = defaultdict(list)
        for title, index in prediction["sp"]:
            sentences[title].append(index)
        by_title = {paragraph.title: paragraph for paragraph in reversed(paragraphs)}
        chain = [
            (by_title[title], [index for index in indices if index < len(by_title[title].sentences)])
            for title, indices in sentences.items()
            if title in by_title
        ]
    # Two documents may have an equal paragraph, and the one that holds the answer's span is its source.
    span = prediction.get("span")
    nodes = [span.paragraph] if span and has_span_in_graph(row, prediction) else []
    nodes += range(len(paragraphs))
    return [
        ChainParagraph(paragraph, indices, next((node for node in nodes if paragraphs[node] == paragraph), None))
        for paragraph, indices in chain
    ]


def has_span_in_graph(row: pa.RecordBatch, prediction: Prediction) -> bool:
    """Whether the answer of `prediction` is a span of a paragraph in `row`."""
    span = prediction.get("span")
    return span is not None and span.paragraph < len(row["paragraphs"][0])


@dataclass(frozen=True)
class MultihopDecision(Decision):
    evidence: Sequence[ChainParagraph] = ()
    """The best paragraphs, also for an abstention."""


class MultihopPredictor(Predictor[MultihopDecision]):
    """Calibrates the scores of `model`, and abstains on low ones.

    Args:
        model: The reader.
        corpus: The corpus that the rows were retrieved from, or None if each question has its own context.
        is_trained: False for `UntrainedChain`, whose score already accounts for unanswerable questions.
        get_context_headings: Maps a row's `position` and a paragraph's index in its context to the headings above it.
    """

    task = "multihop"

    def __init__(
        self,
        model: Model,
        corpus: Corpus | None,
        is_trained: bool = True,
        get_context_headings: Callable[[int, int], Sequence[str]] = lambda position, index: (),
    ) -> None:
        super().__init__(model)
        self._corpus, self._is_trained, self._get_context_headings = corpus, is_trained, get_context_headings

    def _get_headings(self, position: int, origins: Sequence[int]) -> list[Sequence[str]]:
        if self._corpus is not None:
            return self._corpus.get_headings(origins)
        return [self._get_context_headings(position, origin) for origin in origins]

    def predict(self, rows: pa.RecordBatch) -> tuple[list[Prediction], list[MultihopDecision]]:
        """A model's own score is kept as `model_score`. A trained model gets no headings, as in its training rows."""
        if not self._is_trained:
            headings = map(self._get_headings, rows["position"].to_pylist(), rows["origins"].to_pylist(), strict=True)
            rows = rows.append_column(HEADINGS_COLUMN, pa.array(headings, pa.list_(pa.list_(pa.string()))))
        guesses, decisions = super().predict(rows)
        return [
            guess | {"score": decision.score, "model_score": decision.prediction["score"]}
            for guess, decision in zip(guesses, decisions, strict=True)
        ], decisions

    def _estimate_answerability(self, row: pa.RecordBatch, chain: Sequence[ChainParagraph]) -> float:
        """Return the probability that `chain` contains an answer. A custom model may cite no paragraph."""
        if not chain:
            return 1.0
        origins = [item.find_origin(row, self._corpus) for item in chain if self._corpus or item.node is not None]
        headings = [name for names in self._get_headings(row["position"][0].as_py(), origins) for name in names]
        text = " ".join([*headings, *(item.format_text() for item in chain)])
        return compute_probability("answerable", extract_coverage_features(row["question"][0].as_py(), text))

    def _decide_row(self, row: pa.RecordBatch, prediction: Prediction) -> MultihopDecision:
        if not len(row["paragraphs"][0]):
            reason = "nothing in the corpus shares a word with the question"
            return MultihopDecision(row, prediction, UNSUPPORTED, abstention_reason=reason)
        chain, score, reason = decode_chain(row, prediction), prediction["score"], ""
        if not prediction["answer"]:
            reason = "the model found no answer in the paragraphs"
        elif self._is_trained:
            # Training uses answerable questions only, so the model's probability is conditional on there being one.
            score *= (answerability := self._estimate_answerability(row, chain))
            if answerability < MIN_ANSWERABILITY:
                reason = f"the best paragraphs are unlikely to contain an answer (probability {answerability:.2f})"
        elif score < MIN_SCORE:
            reason = f"the best guess from these paragraphs is too uncertain (probability {score:.2f})"
        status: Status = UNSUPPORTED if reason else ANSWERED
        return MultihopDecision(
            row, prediction, status, [prediction["answer"]], round(score, 6), reason, evidence=chain
        )

    def decide(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[MultihopDecision]:
        return list(map(self._decide_row, split_rows(rows), predictions, strict=True))
