"""Chain: rank the paragraphs, extend the best into a chain along their links, and read the chain in one pass."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from graphstore.arrays import concatenate_ranges
from graphstore.format.multihop import QUESTION, Span
from graphstore.text.windows import batch_by_length
from trainers.encoders.base import TextAssets, TextModel, TextSettings
from trainers.encoders.encoder import SCRATCH, Encoder
from trainers.encoders.layers import (
    IMPOSSIBLE,
    compute_log_probabilities,
    create_feed_forward,
    find_best_span,
    scale_down_weights,
)
from trainers.encoders.pairs import encode_pairs
from trainers.metrics.multihop import SCORING
from trainers.metrics.scoring import Prediction
from trainers.multihop import batching
from trainers.multihop.batching import YES_NO, Document, GoldLabels, Question
from trainers.multihop.chain.comparison import compute_option_logits, compute_yes_logit
from trainers.multihop.chain.ranking import MAX_CHAIN_LENGTH, ChainScorer, ChainScores, extract_features

MAX_ANSWER_TOKENS = 24
_SENTENCE_FEATURE_COUNT = 6
_MAX_OPTION_PENALTY = 5.0
_PAIR_BATCH_SIZE = 1 << 17


class ChainSettings(TextSettings):
    encoder: str = "deepset/tinyroberta-squad2"
    ranker: str = Field(
        "cross-encoder/ms-marco-MiniLM-L6-v2", description="paragraph ranker; scratch if encoder is scratch"
    )
    beam: int = Field(4, ge=1, le=100, description="beam size for each chain length")
    longest_chain: int = Field(MAX_CHAIN_LENGTH, ge=1, le=MAX_CHAIN_LENGTH, description="maximum paragraphs in a chain")
    distractors: int = Field(4, ge=0, description="negative paragraphs per training question")
    most_paragraphs: int = Field(
        50, ge=1, le=200, description="maximum paragraphs to rank, preselected by links and lexical overlap"
    )

    batch_size: int = Field(4, ge=1)
    learning_rate: float = Field(5e-4, gt=0)
    steps: int = Field(1000, ge=1)
    evaluations: int = Field(3, ge=1)
    dev_rows: int = Field(80, ge=1)

    @classmethod
    def create(cls, overrides: Mapping[str, object]) -> Self:
        return super().create({"ranker": SCRATCH, **overrides} if overrides.get("encoder") == SCRATCH else overrides)


class ReaderOutput(NamedTuple):
    """The reader's output for one chain. It is on the CPU, so that decoding needs no device synchronization."""

    document: Document
    answer_types: torch.Tensor
    """[3]: log-probabilities of span, yes and no."""
    starts: torch.Tensor
    """[tokens]: log-probabilities, like `ends`."""
    ends: torch.Tensor
    support: torch.Tensor
    """[sentences]: supporting fact logits."""
    no_answer: float
    """The first token's score on the scale of `starts + ends`. A SQuAD 2.0 reader selects it for "no answer"."""


def sort_for_reading(question: Question, paragraph_indices: Sequence[int]) -> list[int]:
    """Order `paragraph_indices`: those that `question` mentions, by position, then those that they link to."""
    mentions = question.mentions
    order = sorted((index for index in paragraph_indices if index in mentions), key=lambda index: mentions[index].start)
    remaining = sorted(set(paragraph_indices) - mentions.keys())
    linked_pairs = {(link.source, link.target) for link in question.get_outgoing_links(paragraph_indices)}
    while remaining:
        next_index = next(
            (index for index in remaining if any((source, index) in linked_pairs for source in order)), remaining[0]
        )
        order.append(remaining.pop(remaining.index(next_index)))
    return order


def _compute_sentence_features(question: Question, document: Document) -> np.ndarray:
    sentences = [question.paragraphs[paragraph].get_sentence(sentence) for paragraph, sentence in document.sentences]
    members = {paragraph for paragraph, _ in document.sentences}
    linking_sentences = {
        (link.source, link.sentence) for link in question.get_outgoing_links(members) if link.target in members
    }
    mentions = question.mentions
    features = [
        (key in linking_sentences, key[1] == 0, key[0] in mentions, math.log1p(key[1])) for key in document.sentences
    ]
    overlaps = question.overlap.score_texts(sentences)
    return np.column_stack([np.reshape(features, (-1, 4)), 3 * overlaps]).astype(np.float32)


def _compute_type_priors(question: Question, paragraph_indices: list[int]) -> tuple[float, float, float]:
    """Return the prior logits of span, yes and no."""
    yes_prior = compute_yes_logit(question, paragraph_indices) / 2
    return -3 if question.answer_form == "yes_no" else 4, yes_prior, -yes_prior


def _compute_token_priors(question: Question, paragraph_indices: list[int], document: Document) -> np.ndarray:
    """Return the prior [tokens] that is added to both the start and the end logits."""
    logits = compute_option_logits(question, paragraph_indices)
    priors = [np.clip(2 * logits.get(paragraph, 0), -_MAX_OPTION_PENALTY, 0) for paragraph, _ in document.sentences]
    return np.array([*priors, IMPOSSIBLE], np.float32)[document.token_sentences]


def format_prediction(
    question: Question,
    output: ReaderOutput,
    answer: str,
    span: Span | None,
    score: float,
    chain: Collection[int] | None = None,
) -> Prediction:
    """Return the prediction of `answer` at `span`, with supporting facts from `chain`, by default all of `output`."""
    logits = {
        key: logit
        for key, logit in zip(output.document.sentences, output.support.tolist(), strict=True)
        if chain is None or key[0] in chain
    }
    facts = {key for key, logit in logits.items() if logit > 0} | ({(span.paragraph, span.sentence)} if span else set())
    # Include the best sentence of every paragraph of the chain.
    facts.update({key[0]: key for key in sorted(logits, key=logits.__getitem__)}.values())
    paragraphs = {index: question.paragraphs[index] for index, _ in logits}
    return {
        "answer": answer,
        "sp": [(paragraphs[key[0]].title, key[1]) for key in logits if key in facts],
        "score": score,
        "explanation": " -> ".join([*dict.fromkeys(paragraph.title for paragraph in paragraphs.values()), answer]),
        "chain": [
            (paragraph, sorted(key[1] for key in facts if key[0] == index)) for index, paragraph in paragraphs.items()
        ],
        "span": span,
    }


class Chain(TextModel):
    """A cross-encoder `ranker` with beam search selects a chain, and the reader `encoder` extracts the answer.

    chain score = paragraph + pair + coverage + length terms      from ranker vectors [paragraphs, width]
    p(answer)   = p(chain) p(type) p(start) p(end)                from reader vectors [tokens, width]
    """

    settings: ChainSettings
    settings_class = ChainSettings
    ENCODERS = ("encoder", "ranker")
    LOW_FAN_IN_PREFIXES = (
        "support",
        *(f"scorer.{part}" for part in ("own", "between", "length", "mentioned", "linked", "coverage")),
    )
    ranker: Encoder

    def __init__(self, settings: ChainSettings, assets: TextAssets) -> None:
        super().__init__(settings, assets)
        width = self.encoder.width
        self.scorer = ChainScorer(self.ranker.width)
        self.pointer = nn.Linear(width, 2)
        self.kinds = create_feed_forward(2 * width, width // 4, 1 + len(YES_NO), settings.dropout)
        self.of_sentence = nn.Linear(width, 32)
        self.support = create_feed_forward(32 + _SENTENCE_FEATURE_COUNT, 64, 1, settings.dropout)
        scale_down_weights(self.support, self.kinds)
        self.support_prior = nn.Parameter(torch.tensor([1.5, 1.0, 0.0, -0.5, 1.0, 3.0]))

    @staticmethod
    def texts(rows: pa.RecordBatch) -> Iterator[str]:
        return batching.iterate_texts(rows)

    def get_pretrained_heads(self, name: str) -> list[list[nn.Linear]]:
        return [[self.pointer] if name == "encoder" else [self.scorer.pool, self.scorer.relevance]]

    def _encode_paragraphs(self, examples: Sequence[tuple[Question, list[int]]]) -> torch.Tensor:
        """Return the ranker's vectors [paragraphs, width] for each question of `examples` and each of its indices."""
        question_texts = [question.text for question, indices in examples for _ in indices]
        paragraph_texts = [
            batching.join_paragraphs(question.paragraphs_with_headings, [index])
            for question, indices in examples
            for index in indices
        ]
        question_ids = batching.encode_texts(self.ranker, question_texts)
        return encode_pairs(self.ranker, question_ids, batching.encode_texts(self.ranker, paragraph_texts)).pooled

    def _rank_paragraphs(self, examples: Sequence[tuple[Question, list[int]]]) -> Iterator[ChainScores]:
        max_paragraphs = max((len(paragraph_indices) for _, paragraph_indices in examples), default=0)
        for batch in batch_by_length(examples, lambda _: max_paragraphs**2, _PAIR_BATCH_SIZE):
            yield from self.scorer(self._encode_paragraphs(batch), [extract_features(*example) for example in batch])

    def _project_tokens(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.pointer(vectors), self.of_sentence(vectors)], -1)

    def _score_sentences(
        self, sentence_features: np.ndarray, sentence_ids: torch.Tensor, token_features: torch.Tensor
    ) -> torch.Tensor:
        """Return the supporting fact logits [sentences] from `sentence_features` [sentences, 5].

        `token_features` [tokens, 33] holds each token's projection and answer start probability. `sentence_ids`
        [tokens] starts at 1, and is 0 in a title.
        """
        with_counts = functional.pad(token_features, (0, 1), value=1.0)
        sums = with_counts.new_zeros(len(sentence_features) + 1, with_counts.shape[1])
        sums = sums.index_add(0, sentence_ids, with_counts)[1:]
        features = torch.cat([torch.as_tensor(sentence_features, device=self.device), sums[:, -2:-1]], 1)
        learned_logits = self.support(torch.cat([sums[:, :-2] / sums[:, -1:].clamp(min=1), features], 1))[:, 0]
        return 3 * learned_logits.float() + (features * self.support_prior).sum(1) - 2

    def _read_chains(self, examples: Sequence[tuple[Question, list[int]]]) -> list[ReaderOutput]:
        if not examples:
            return []
        questions = [question for question, _ in examples]
        documents = batching.encode_documents(
            self.encoder, [(example[0].paragraphs_with_headings, sort_for_reading(*example)) for example in examples]
        )
        question_ids = batching.encode_texts(self.encoder, [question.text for question in questions])
        ids = [document.tokens.ids for document in documents]
        pooled, intermediate, tokens = encode_pairs(self.encoder, question_ids, ids, self._project_tokens)

        # Each token's row, column and sentence id. Sentence ids start at 1 and span all rows; 0 means a title.
        lengths = np.array(list(map(len, ids)))
        sentence_counts = np.array([len(document.sentences) for document in documents])
        token_sentences = np.concatenate([document.token_sentences for document in documents])
        sentence_offsets = np.repeat(sentence_counts.cumsum() - sentence_counts, lengths)
        sentences = np.where(token_sentences < 0, 0, token_sentences + 1 + sentence_offsets)
        token_coordinates = np.stack(
            [np.repeat(np.arange(len(ids)), lengths), concatenate_ranges(0 * lengths, lengths), sentences]
        )
        rows, columns, sentence_ids = torch.as_tensor(token_coordinates, device=self.device)
        logits = tokens.new_full((len(ids), lengths.max(), 2), IMPOSSIBLE)
        priors = np.concatenate(
            [_compute_token_priors(*example, document) for example, document in zip(examples, documents, strict=True)]
        )
        logits[rows, columns] = tokens[:, :2] + torch.as_tensor(priors, device=self.device)[:, None]
        span_scores = compute_log_probabilities(logits, 1)
        type_priors = pooled.new_tensor([_compute_type_priors(*example) for example in examples])
        type_scores = compute_log_probabilities(self.kinds(torch.cat([pooled, intermediate], 1)) + type_priors)
        start_probabilities = (span_scores[rows, columns, :1] + type_scores[rows, :1]).detach().exp()
        sentence_features = np.concatenate(list(map(_compute_sentence_features, questions, documents, strict=True)))
        token_features = torch.cat([tokens[:, 2:], start_probabilities], 1)
        support = self._score_sentences(sentence_features, sentence_ids, token_features).cpu()
        no_answer_scores = (self.pointer(pooled).float() - logits.logsumexp(1)).sum(1).tolist()
        return [
            ReaderOutput(document, types, spans[:length, 0], spans[:length, 1], sentence_logits, no_answer)
            for document, length, types, spans, sentence_logits, no_answer in zip(
                documents,
                lengths,
                type_scores.cpu(),
                span_scores.cpu(),
                support.split(sentence_counts.tolist()),
                no_answer_scores,
                strict=True,
            )
        ]

    def _compute_reader_loss(self, output: ReaderOutput, gold: GoldLabels) -> torch.Tensor:
        first_tokens, last_tokens = output.document.find_token_spans(gold.spans)
        loss = -output.answer_types[1 + YES_NO.index(gold.yes_no) if gold.yes_no else 0]
        if len(first_tokens):
            loss = loss - (output.starts[first_tokens] + output.ends[last_tokens]).logsumexp(0) / 2
        if gold.sentences and len(output.support):
            targets = output.support.new_tensor([key in gold.sentences for key in output.document.sentences])
            loss = loss + 2 * functional.binary_cross_entropy_with_logits(output.support, targets)
        return loss

    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        """The reader trains on the gold chain, and the ranker on rows where retrieval found every gold paragraph."""
        questions = batching.decode_questions(rows)
        labels = batching.decode_labels(rows, questions)
        ranker_examples, reader_examples = {}, {}
        for row, (question, gold) in enumerate(zip(questions, labels, strict=True)):
            if not gold.paragraphs:
                continue
            is_complete = len(gold.all_paragraphs) == len(question.paragraphs)
            full_question = question if is_complete else Question(question.text, gold.all_paragraphs, question.links)
            reader_examples[row] = full_question, gold.paragraphs
            if max(gold.paragraphs) < len(question.paragraphs) and len(gold.paragraphs) <= self.settings.longest_chain:
                distractors = batching.sample_distractors(question, gold, self.settings.distractors)
                ranker_examples[row] = question, sorted(gold.paragraphs + distractors)
        losses = [0 * self.pointer.bias.sum().cpu()] * rows.num_rows
        for row, output in zip(reader_examples, self._read_chains(list(reader_examples.values())), strict=True):
            losses[row] = self._compute_reader_loss(output, labels[row])
        ranker_scores = self._rank_paragraphs(list(ranker_examples.values()))
        for (row, (_, paragraph_indices)), scores in zip(ranker_examples.items(), ranker_scores, strict=True):
            gold_chain = tuple(sorted(paragraph_indices.index(index) for index in labels[row].paragraphs))
            chains, chain_scores = scores.run_beam_search(self.settings.beam, self.settings.longest_chain, gold_chain)
            losses[row] = losses[row] - chain_scores.log_softmax(0)[chains.index(gold_chain)]
        return torch.stack(losses).to(self.device)

    def _select_candidates(self, question: Question) -> list[int]:
        """Preselect at most `most_paragraphs` paragraphs, because pair scoring is quadratic in their number."""
        if len(question.paragraphs) <= self.settings.most_paragraphs:
            return list(range(len(question.paragraphs)))
        scores = question.overlap.paragraph_scores
        scores[list(question.mentions)] += 1
        propagated_scores = scores.copy()
        sources, _, _, _, targets, _ = question.links[question.links[:, 0] != QUESTION].T
        np.maximum.at(propagated_scores, targets, 0.8 * scores[sources])
        return sorted(np.argsort(-propagated_scores, kind="stable")[: self.settings.most_paragraphs].tolist())

    def _decode_prediction(self, question: Question, output: ReaderOutput, chain_score: float) -> Prediction:
        document = output.document
        answer_type = 0 if output.answer_types[0].exp() > 0.5 else 1 + int(output.answer_types[1:].argmax())
        answer = YES_NO[answer_type - 1] if answer_type else ""
        score = chain_score + float(output.answer_types[answer_type])
        span = None
        if not answer_type and (document.token_sentences >= 0).any():
            token_sentences = torch.as_tensor(document.token_sentences)
            first, last, span_score = find_best_span(output.starts, output.ends, MAX_ANSWER_TOKENS, token_sentences)
            span = document.get_span(first, last)
            answer, score = batching.get_span_text(question.paragraphs, span), score + span_score
        return format_prediction(question, output, answer, span, math.exp(score))

    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        examples = {}
        for row, question in enumerate(batching.decode_questions(rows)):
            if question.paragraphs:
                examples[row] = question, self._select_candidates(question)
        best_chains, chain_scores = [], []
        for (question, paragraph_indices), scores in zip(
            examples.values(), self._rank_paragraphs(list(examples.values())), strict=True
        ):
            chains, values = scores.run_beam_search(self.settings.beam, self.settings.longest_chain)
            best_chains.append((question, [paragraph_indices[position] for position in chains[int(values.argmax())]]))
            chain_scores.append(float(values.log_softmax(0).max()))
        predictions = [SCORING.empty_prediction | {"explanation": "no paragraphs"}] * rows.num_rows
        for row, output, score in zip(examples, self._read_chains(best_chains), chain_scores, strict=True):
            predictions[row] = self._decode_prediction(examples[row][0], output, score)
        return predictions
