"""`chain` without training: pretrained encoders, combined by shipped log-linear models."""

import functools
from collections.abc import Callable, Sequence

import pyarrow as pa
import torch
from pydantic import Field

from graphstore.corpus.index import Corpus
from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from trainers.encoders.layers import IMPOSSIBLE, find_best_span
from trainers.encoders.pretrained import load_pretrained
from trainers.metrics.multihop import SCORING
from trainers.metrics.scoring import Prediction
from trainers.model import ModelTables
from trainers.multihop import batching
from trainers.multihop.batching import YES_NO, Question
from trainers.multihop.chain.model import MAX_ANSWER_TOKENS, Chain, ChainSettings, ReaderOutput, format_prediction
from trainers.multihop.chain.selection import Candidate, Reading, Relevance, score_chains, select_paragraphs
from trainers.multihop.linear import Features, compute_probabilities, compute_probability

_MAX_RETRIEVED_PARAGRAPHS = 8
"""Retrieval has already ranked a corpus graph, so the cross-encoder scores only its first paragraphs."""
_CANDIDATES_PER_PARAGRAPH = 3
_MAX_LOG_PROBABILITY_GAP = 5.0
_ENTAILMENT_LABELS = ("entailment", "contradiction", "neutral")
_MAX_ENTAILMENT_TOKENS = 256


class UntrainedSettings(ChainSettings):
    entailment: str = Field(
        default="cross-encoder/nli-deberta-v3-xsmall", description="NLI model, loaded for the first yes/no question"
    )


@functools.cache
def load_entailment_model(name: str, device: torch.device) -> Callable[[str, str], list[float]]:
    """Return a function from a premise and a hypothesis to the log-odds of entailment and of contradiction."""
    tokenizer, network = load_pretrained(name, "an entailment model")
    label_ids = {str(label).lower(): index for index, label in network.config.id2label.items()}
    if not label_ids.keys() >= set(_ENTAILMENT_LABELS):
        raise InputError(f"setting entailment={name!r}: the model needs the labels {', '.join(_ENTAILMENT_LABELS)}")
    network.to(device).eval()

    def compute_log_odds(premise: str, hypothesis: str) -> list[float]:
        inputs = tokenizer(premise, hypothesis, truncation=True, max_length=_MAX_ENTAILMENT_TOKENS, return_tensors="pt")
        logits = network(**inputs.to(device)).logits[0, [label_ids[label] for label in _ENTAILMENT_LABELS]].float()
        return (logits[:2] - logits[2]).tolist()

    return compute_log_odds


def _list_candidates(output: ReaderOutput) -> list[Candidate]:
    """Return the best disjoint spans of each paragraph of `output`, without those far below the best."""
    document, candidates = output.document, []
    sentence_ids = torch.as_tensor(document.token_sentences)
    paragraph_ids = torch.tensor([*(paragraph for paragraph, _ in document.sentences), -1])[sentence_ids]
    for paragraph in dict.fromkeys(paragraph for paragraph, _ in document.sentences):
        is_excluded = paragraph_ids != paragraph
        for _ in range(_CANDIDATES_PER_PARAGRAPH):
            if is_excluded.all():
                break
            starts = output.starts.masked_fill(is_excluded, IMPOSSIBLE)
            segment_ids = sentence_ids.masked_fill(is_excluded, -1)
            first, last, score = find_best_span(starts, output.ends, MAX_ANSWER_TOKENS, segment_ids)
            is_excluded[first : last + 1] = True
            candidates.append(Candidate(document.get_span(first, last), score, score - output.no_answer))
    best = max((candidate.log_probability for candidate in candidates), default=0)
    return [candidate for candidate in candidates if candidate.log_probability >= best - _MAX_LOG_PROBABILITY_GAP]


class UntrainedChain(Chain):
    """Answers from a data set that has no run. Its score is the calibrated probability that the answer is right."""

    settings: UntrainedSettings
    settings_class = UntrainedSettings
    _has_corpus = False

    def bind(self, dataset: ModelTables) -> list[str]:
        self._has_corpus = isinstance(dataset, Dataset) and Corpus.from_dataset(dataset) is not None
        return []

    def _select_candidates(self, question: Question) -> list[int]:
        retrieved_count = min(len(question.paragraphs), self.settings.most_paragraphs, _MAX_RETRIEVED_PARAGRAPHS)
        return list(range(retrieved_count)) if self._has_corpus else super()._select_candidates(question)

    def compute_relevance(self, question: Question, indices: list[int]) -> Relevance:
        """Run the cross-encoder on the paragraphs of `question` at `indices`, of which there is at least one."""
        logits = self.scorer.compute_relevance(self._encode_paragraphs([(question, indices)]))
        return dict(zip(indices, logits.tolist(), strict=True))

    def read_paragraphs(self, question: Question, relevance: Relevance) -> tuple[Reading, ReaderOutput]:
        """Select paragraphs of `question` by `relevance`, and read them jointly."""
        max_length = self.settings.longest_chain
        chains = {
            chain: value for chain, value in score_chains(question, relevance).items() if len(chain) <= max_length
        }
        indices = select_paragraphs(chains)[:max_length]
        (output,) = self._read_chains([(question, indices)])
        return Reading(question, relevance, chains, indices, _list_candidates(output)), output

    def extract_yes_no_features(self, reading: Reading, candidate: Candidate) -> Sequence[Features]:
        """Test the question, without its leading auxiliary, against the chain of `candidate`."""
        question = reading.question
        premise = batching.join_paragraphs(question.paragraphs_with_headings, reading.get_chain(candidate))
        hypothesis = batching.LEADING_AUXILIARY.split(question.text)[-1].rstrip("? ") + "."
        log_odds = load_entailment_model(self.settings.entailment, self.device)(premise, hypothesis)
        return reading.extract_yes_no_features(candidate, *log_odds)

    def _predict_question(self, question: Question) -> Prediction:
        if not any(paragraph.text for paragraph in question.paragraphs):
            return SCORING.empty_prediction | {"explanation": "no paragraphs"}
        relevance = self.compute_relevance(question, self._select_candidates(question))
        reading, output = self.read_paragraphs(question, relevance)
        if not reading.candidates:
            return format_prediction(question, output, "", None, 0.0)
        candidate, probability = reading.select_candidate()
        chain = reading.get_chain(candidate)
        if question.answer_form == "yes_no":
            probabilities = compute_probabilities("yes_no", self.extract_yes_no_features(reading, candidate))[:2]
            answer, score = YES_NO[probabilities.argmax()], float(probabilities.max())
            return format_prediction(question, output, answer, candidate.span, score, chain) | {"span": None}
        score = compute_probability("confidence", reading.extract_confidence_features(candidate, probability))
        answer = batching.get_span_text(question.paragraphs, candidate.span)
        return format_prediction(question, output, answer, candidate.span, score, chain)

    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        return list(map(self._predict_question, batching.decode_questions(rows)))
