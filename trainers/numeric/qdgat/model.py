"""QDGAT: an encoder, question-directed attention over numbers and entities, and five answer heads."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import nn
from torch.nn import functional

from graphstore.format.dataset import Dataset
from graphstore.format.numeric import CONSTANTS, COUNTS, OPERAND_KINDS, RELATIONS
from graphstore.format.reader import SplitReader
from trainers.encoders.base import TextAssets, TextModel
from trainers.encoders.layers import IMPOSSIBLE, compute_log_probabilities, create_feed_forward, recompute_activations
from trainers.metrics.numeric import normalize_answer
from trainers.metrics.scoring import Prediction
from trainers.numeric.batching import MAX_GROUP_TOKENS, PassageGroup, group_by_passage
from trainers.numeric.qdgat import hints
from trainers.numeric.qdgat.arithmetic import ARITHMETIC_SCORERS, ArithmeticHead
from trainers.numeric.qdgat.common_words import CommonWords
from trainers.numeric.qdgat.comparison import Comparison
from trainers.numeric.qdgat.encoding import count_shared_layers, encode_group
from trainers.numeric.qdgat.graph import DirectedAttention
from trainers.numeric.qdgat.heads import AnswerCandidate, CountHead, EncoderOutput, bias_towards_first_class
from trainers.numeric.qdgat.recurrent import Recurrent
from trainers.numeric.qdgat.selection import Selection
from trainers.numeric.qdgat.settings import QdgatSettings
from trainers.numeric.qdgat.spans import MultiSpanHead, Pointer, SpanHead, SpanShapes
from trainers.settings import Settings

ANSWER_TYPES = ("passage_span", "question_span", "multi_span", "count", "arithmetic")
_MAX_CANDIDATES = 20
_MAX_VOCABULARY_QUESTIONS = 100_000
Head = SpanHead | MultiSpanHead | CountHead | ArithmeticHead


def _pool_tokens(tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Pool `tokens` [questions, tokens, width] with the softmax of `logits` [questions, tokens]."""
    return (logits.softmax(1)[:, None].to(tokens.dtype) @ tokens)[:, 0]


class Qdgat(TextModel):
    """Encodes each question with its passage, and marginalizes over the derivations of the answer.

    M = encoder(question, passage) + token features      [questions, tokens, width]
    U = LayerNorm(M + graph attention(M, question))      then a residual LSTM over the passage
    p(answer) = sum over types and derivations of p(type | U) p(derivation | type, U)
    """

    settings: QdgatSettings
    settings_class = QdgatSettings
    batch_group_column = "passage"
    LOW_FAN_IN_PREFIXES = ("hints.", "recurrent.lstm.", "comparison.prior")

    def __init__(self, settings: QdgatSettings, assets: TextAssets) -> None:
        super().__init__(settings, assets)
        self.shared_layers = count_shared_layers(self.encoder, settings.joint_layers)
        width, dropout = self.encoder.width, settings.dropout
        if settings.hints:
            # Index 0 is added to the encoder's output, and index 1 after the shared layers.
            self.hints = nn.ModuleList(
                nn.Linear(hints.WIDTH, width, bias=False) for _ in range(1 + bool(self.shared_layers))
            )
        self.of_tokens, self.of_question = nn.Linear(width, width), nn.Linear(width, width)
        nn.init.eye_(self.of_tokens.weight)
        if settings.graph:
            relation_count = len(RELATIONS) if settings.types else 1
            self.graph = DirectedAttention(
                width, relation_count, settings.graph_steps, settings.question_direction, settings.graph_dropout
            )
        self.norm = nn.LayerNorm(width)
        if settings.recurrent_width:
            self.recurrent = Recurrent(width, settings.recurrent_width, hints.WIDTH * settings.hints)
        self.pooling = nn.Linear(width, 3, bias=False)
        self.constants = nn.Parameter(torch.randn(len(CONSTANTS), width))
        self.operand_kinds = nn.Parameter(torch.zeros(len(OPERAND_KINDS), width))
        self.kinds = create_feed_forward(3 * width, width, len(ANSWER_TYPES), dropout)
        self.common_words = CommonWords()
        self.pointer = Pointer(width)
        self.shapes = SpanShapes(width) if settings.span_shapes else None
        if settings.selection:
            self.selection = Selection(width)
        if settings.comparison:
            self.comparison = Comparison(width)
        self.tagger = create_feed_forward(width, width, 3, dropout)
        bias_towards_first_class(self.tagger)
        self.counter = create_feed_forward(3 * width, width, COUNTS, dropout)
        self.arithmetic = ARITHMETIC_SCORERS[settings.arithmetic](width, dropout)

    @classmethod
    def create(cls, settings: Settings, dataset: Dataset, train: SplitReader) -> Self:
        model = super().create(settings, dataset, train)
        questions = (text for rows in train.read_row_groups(["question"]) for text in rows["question"].to_pylist())
        model.common_words.fit_vocabulary(itertools.islice(questions, _MAX_VOCABULARY_QUESTIONS), model.encoder)
        return model

    @staticmethod
    def texts(rows: pa.RecordBatch) -> Iterator[str]:
        return (text for column in ("question", "passage") for text in rows[column].unique().to_pylist())

    def _encode(self, group: PassageGroup, passage_features: hints.PassageFeatures | None) -> EncoderOutput:
        def to_tensor(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array, device=self.device)

        passage_start, question_mask = group.passage_start, to_tensor(group.question_mask)
        features = to_tensor(hints.compute_token_features(group, passage_features)) if self.settings.hints else None
        shared_features = self.hints[1](features) if features is not None and self.shared_layers else None
        hidden_states = encode_group(self.encoder, group, self.shared_layers, shared_features)
        question_sums = (hidden_states[:, :passage_start] * question_mask[..., None]).sum(1)
        question = self.of_question(question_sums / question_mask.sum(1)[:, None])
        tokens = self.of_tokens(hidden_states)
        if features is not None:
            tokens = tokens + self.hints[0](features)
        if self.settings.graph:
            tokens = self.graph(tokens, question, *map(to_tensor, group.build_graph(self.settings.types)))
        question_tokens, passage = self.norm(tokens).split([passage_start, group.length - passage_start], 1)
        logits = self.pooling(question_tokens).float().masked_fill(~question_mask[..., None], IMPOSSIBLE)
        pooled = _pool_tokens(question_tokens, logits[..., 0])
        span_query = _pool_tokens(question_tokens, logits[..., 1])
        if self.settings.recurrent_width:
            passage = self.recurrent(passage, pooled, None if features is None else features[:, passage_start:])

        summary = torch.cat([_pool_tokens(passage, self.pooling(passage)[..., 2].float()), pooled, question], -1)
        operand_tokens = to_tensor(group.passage.tokens.find_tokens_at(group.operands.starts))
        numbers = passage.index_select(1, operand_tokens) + self.operand_kinds[to_tensor(group.operands.kinds)]
        operands = torch.cat([self.constants.expand(group.size, -1, -1), numbers], 1)
        common_words, selection_logits = self.common_words(group), None
        if self.settings.selection and passage_features and len(passage_features.node_words):
            selection_logits = self.selection(group, passage, common_words, summary, passage_features)
        tokens = torch.cat([question_tokens, passage], 1)
        return EncoderOutput(group, tokens, span_query, common_words, summary, operands, selection_logits)

    def compute_heads(self, group: PassageGroup) -> tuple[torch.Tensor, list[Head]]:
        """Return the log-probabilities [questions, answer types] for `group`, and the head of each answer type."""
        settings = self.settings
        needs_features = settings.hints or settings.comparison or settings.selection
        has_words = len(group.passage.word_starts) > 0
        passage_features = hints.PassageFeatures(group.passage) if needs_features and has_words else None
        encoded = self._encode(group, passage_features)
        logits = self.pointer(encoded)
        if encoded.selection_logits:
            logits = logits + functional.pad(encoded.selection_logits.tokens, (group.passage_start, 0))[..., None] / 2
        if settings.comparison and passage_features:
            logits = logits + self.comparison(encoded, passage_features)[..., None]
        return compute_log_probabilities(self.kinds(encoded.summary)), [
            SpanHead(encoded, logits, "passage_span", self.shapes),
            SpanHead(encoded, logits, "question_span", self.shapes),
            MultiSpanHead(encoded, self.tagger),
            CountHead(encoded, self.counter),
            ArithmeticHead(encoded, self.arithmetic),
        ]

    def _compute_group_loss(self, group: PassageGroup) -> torch.Tensor:
        """Return the negative marginal log-likelihood [questions], which is 0 for a question with no derivation."""
        type_scores, heads = self.compute_heads(group)
        derivations = [head.score_derivations() for head in heads]
        scores = torch.cat(
            [type_scores[rows, type_index] + values for type_index, (rows, values) in enumerate(derivations)]
        )
        rows = torch.as_tensor(np.concatenate([rows for rows, _ in derivations]), device=self.device)
        max_scores = scores.new_zeros(group.size).scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
        underivable = (rows.bincount(minlength=group.size) == 0).float()
        return -max_scores - underivable.index_add(0, rows, (scores - max_scores[rows]).exp()).log()

    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        group_indices, losses, token_count = [], [], 0
        for row_indices, group in group_by_passage(rows, self.encoder):
            group_indices.append(row_indices)
            token_count += group.size * group.length
            # Use activation checkpointing once the batch exceeds the token count of an ordinary one.
            if token_count > max(MAX_GROUP_TOKENS, rows.num_rows * self.encoder.longest_input):
                losses.append(recompute_activations(self._compute_group_loss, group, self.device))
            else:
                losses.append(self._compute_group_loss(group))
        return torch.cat(losses)[np.argsort(np.concatenate(group_indices))]

    def _select_answer(self, type_scores: list[float], heads: list[Head], row: int) -> Prediction:
        """Select the answer with the highest probability summed over its derivations, as in training.

        Multi-span is decoded only if no likelier type has a candidate, because its probability is spread over too many
        taggings for the best one to compete.
        """
        max_count = _MAX_CANDIDATES if self.settings.add_derivations else 1
        by_answer: dict[tuple[str, ...], list[tuple[float, int, AnswerCandidate]]] = defaultdict(list)
        for type_index in sorted(range(len(ANSWER_TYPES)), key=lambda type_index: -type_scores[type_index]):
            is_tagging = ANSWER_TYPES[type_index] == "multi_span"
            if not (is_tagging and by_answer):
                for answer in heads[type_index].decode_answers(row, max_count):
                    probability = math.exp(type_scores[type_index] + answer.log_probability)
                    by_answer[tuple(map(normalize_answer, answer.spans))].append((probability, type_index, answer))
            # A head may return no candidate, as for an empty passage. The count head always returns one.
            if by_answer and (max_count == 1 or (is_tagging and len(by_answer) == 1)):
                break
        candidates = max(by_answer.values(), key=lambda candidates: sum(candidate[0] for candidate in candidates))
        _, type_index, answer = max(candidates)
        score = min(sum(candidate[0] for candidate in candidates), 1.0)
        return {
            "answers": answer.spans,
            "score": score,
            "kind": ANSWER_TYPES[type_index],
            "explanation": answer.explanation,
            "places": answer.offsets,
            "terms": answer.terms,
        }

    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        predictions: list[Prediction] = [{}] * rows.num_rows
        for row_indices, group in group_by_passage(rows, self.encoder):
            type_scores, heads = self.compute_heads(group)
            for row, (row_index, scores) in enumerate(zip(row_indices, type_scores.tolist(), strict=True)):
                predictions[row_index] = self._select_answer(scores, heads, row)
        return predictions
