"""The network of `planner`: the encoders, a decoder that scores each choice, and a verifier of whole programs."""

from typing import NamedTuple

import torch
from torch import nn

from trainers.kb.planner.batching import QuestionBatch, TraceBatch
from trainers.kb.planner.grammar import CHOICE_KINDS, FEATURE_COUNT, KEYWORD_ACTIONS
from trainers.kb.planner.graph_encoder import (
    HEAD_COUNT,
    MASKED,
    WIDTH,
    Encoding,
    GraphEncoder,
    create_feedforward,
    gather_rows,
)
from trainers.kb.planner.text_encoder import TextEncoder

EVIDENCE_COUNT = 4


class DecoderState(NamedTuple):
    """The state of `P` partial programs for each of `B` questions."""

    hidden: torch.Tensor
    """[2, B * P, WIDTH]"""
    coverage: torch.Tensor
    """[B, P, T]: the best alignment of each token with an action so far."""


class StepScores(NamedTuple):
    """The output for `S` steps. An option's logit is the sum of those of its action and its feature."""

    action_logits: torch.Tensor
    feature_logits: torch.Tensor
    outputs: torch.Tensor
    """[B, P, S, WIDTH]"""
    state: DecoderState


class TraceScores(NamedTuple):
    log_probabilities: torch.Tensor
    """[B, P]"""
    verdicts: torch.Tensor
    """[B, P] logits that each program is right."""
    token_vetoes: torch.Tensor
    """[B, P, T] logits that each program ignores each token."""


class _Attention(nn.Module):
    """A residual block of multi-head attention, whose keys and values are computed once for all steps."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.query, self.memory, self.output = (nn.Linear(WIDTH, width) for width in (WIDTH, 2 * WIDTH, WIDTH))
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(dropout)

    def forward(self, states: torch.Tensor, memory: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """`states` is [B, ..., WIDTH], `memory` is `self.memory` of [B, M, WIDTH] vectors, and `mask` is [B, M]."""
        queries = self.query(states).view(len(states), -1, HEAD_COUNT, WIDTH // HEAD_COUNT).transpose(1, 2)
        keys, values = memory.unflatten(-1, (2, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        weights = (queries @ keys.mT / keys.shape[-1] ** 0.5).masked_fill(~mask[:, None, None], MASKED).softmax(-1)
        return self.norm(states + self.dropout(self.output((weights @ values).transpose(1, 2).reshape(states.shape))))


def _average_tokens(vectors: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
    mask = token_ids[..., None] > 0
    return (vectors * mask).sum(-2) / mask.sum(-2).clamp(min=1)


class PlannerNetwork(nn.Module):
    calibration: torch.Tensor
    """The weights and the bias of the logistic model that turns a program's evidence into its score."""

    def __init__(self, dropout: float = 0.1) -> None:
        super().__init__()
        self.text_encoder, self.graph_encoder = TextEncoder(), GraphEncoder(dropout)
        self.kinds, self.step_input = nn.Embedding(len(CHOICE_KINDS), WIDTH), nn.Linear(3 * WIDTH, WIDTH)
        self.importance = nn.Linear(WIDTH, 1)
        self.recurrences = nn.ModuleList(nn.GRU(WIDTH, WIDTH, batch_first=True) for _ in range(2))
        self.attentions = nn.ModuleList(_Attention(dropout) for _ in range(2))
        self.feedforward = create_feedforward(WIDTH, 2 * WIDTH, WIDTH)
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(dropout)
        self.heads = nn.Linear(WIDTH, 2 * WIDTH + FEATURE_COUNT + 2)
        self.verifier_steps = create_feedforward(2 * WIDTH, WIDTH, WIDTH + 1)
        self.verifier_attention = _Attention(dropout)
        self.verifier_tokens = create_feedforward(WIDTH + 1, WIDTH, 1)
        self.register_buffer("calibration", torch.zeros(EVIDENCE_COUNT + 1))

    def encode_names(self, token_ids: torch.Tensor) -> torch.Tensor:
        return _average_tokens(self.text_encoder(token_ids), token_ids)

    def encode(self, batch: QuestionBatch, tokens: torch.Tensor, names: torch.Tensor) -> Encoding:
        """`tokens` and `names` come from `text_encoder` and `encode_names`, and may be cached."""
        value_ids = batch.literals[..., 3:]
        return self.graph_encoder(
            batch, tokens, names, 8 * _average_tokens(self.text_encoder.embed_tokens(value_ids), value_ids)
        )

    def prepare_memories(self, encoding: Encoding) -> list[torch.Tensor]:
        return [attention.memory(encoding.nodes) for attention in self.attentions]  # type: ignore[operator]

    def score_steps(
        self, encoding: Encoding, memories: list[torch.Tensor], inputs: torch.Tensor, state: DecoderState | None = None
    ) -> StepScores:
        """Continue from `state` with the [B, P, S, 3] `inputs`: each step's kind and focus, and the previous action."""
        kinds, focuses, previous = inputs.unbind(-1)
        token_count, shape = encoding.alignments.shape[-1], kinds.shape
        tokens, token_mask = encoding.nodes[:, :token_count], encoding.node_mask[:, None, :token_count]
        coverage = (gather_rows(encoding.alignments, previous) * (previous > 0)[..., None]).cummax(2).values
        coverage = coverage if state is None else coverage.maximum(state.coverage[:, :, None])
        remainder = (self.importance(tokens).mT.sigmoid() * token_mask * (1 - coverage.flatten(1, 2))) @ tokens / 4
        step_vectors = [
            gather_rows(encoding.actions, previous),
            gather_rows(encoding.actions, focuses),
            remainder.view(*shape, -1),
        ]
        states = self.dropout(self.step_input(torch.cat(step_vectors, -1)) + self.kinds(kinds))
        hidden = []
        for index, (recurrence, attention) in enumerate(zip(self.recurrences, self.attentions, strict=True)):
            with torch.autocast(states.device.type, enabled=False):
                outputs, last = recurrence(states.flatten(0, 1).float(), state and state.hidden[index : index + 1])
            states = attention(states + self.dropout(outputs.view_as(states)), memories[index], encoding.node_mask)
            hidden.append(last)
        states = self.norm(states + self.dropout(self.feedforward(states)))
        queries, token_queries, feature_logits, gates = self.heads(states.flatten(1, 2)).split(
            [WIDTH, WIDTH, FEATURE_COUNT, 2], -1
        )
        token_logits = token_queries @ tokens.mT / WIDTH**0.5 + gates[..., :1] * coverage.flatten(1, 2)
        support = token_logits.masked_fill(~token_mask, MASKED).softmax(-1) @ encoding.alignments.mT
        logits = (
            queries @ encoding.actions.mT / WIDTH**0.5 + 2 * gates[..., 1:].sigmoid() * (support.float() + 1e-4).log()
        )
        next_state = DecoderState(torch.cat(hidden), coverage[:, :, -1])
        return StepScores(logits.view(*shape, -1), feature_logits.float().reshape(*shape, -1), states, next_state)

    def verify_programs(
        self, encoding: Encoding, outputs: torch.Tensor, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the verdicts and token vetoes of the [B, P, S] `actions`, given the decoder's `outputs`.

        Each token and each step can veto a program, so one that ignores a word of the question is rejected.
        """
        token_count, is_step = encoding.alignments.shape[-1], actions > 0
        steps, step_vetoes = self.verifier_steps(
            torch.cat([outputs, gather_rows(encoding.actions, actions)], -1)
        ).split(WIDTH, -1)
        tokens = encoding.nodes[:, None, :token_count].expand(-1, actions.shape[1], -1, -1)
        memory = self.verifier_attention.memory(steps.flatten(0, 1))
        tokens = self.verifier_attention(tokens.flatten(0, 1), memory, is_step.flatten(0, 1)).view_as(tokens)
        coverage = (gather_rows(encoding.alignments, actions) * is_step[..., None]).amax(2)
        token_vetoes = self.verifier_tokens(torch.cat([tokens, 4 * coverage[..., None]], -1))
        vetoes = torch.cat([step_vetoes, token_vetoes], 2)[..., 0].float()
        mask = torch.cat([is_step, encoding.node_mask[:, None, :token_count].expand_as(coverage)], 2)
        vetoes = vetoes.masked_fill(~mask, MASKED) - 4
        return -vetoes.logsumexp(-1), vetoes[..., -token_count:]

    def score_traces(self, encoding: Encoding, traces: TraceBatch, smoothing: float = 0.0) -> TraceScores:
        """Score `traces`, with label `smoothing` of their log probabilities."""
        actions = traces.steps[..., 2]
        inputs = torch.cat([traces.steps[..., :2], nn.functional.pad(actions, (1, -1))[..., None]], -1)
        scores = self.score_steps(encoding, self.prepare_memories(encoding), inputs)
        *step, action, feature = traces.options.unbind(1)
        option_logits = scores.action_logits[*step, action] + scores.feature_logits[*step, feature]
        logits = torch.full_like(scores.action_logits, MASKED).index_put((*step, action), option_logits)
        log_probabilities, is_option = logits.log_softmax(-1), logits > MASKED
        chosen = log_probabilities.gather(-1, actions[..., None])[..., 0]
        if smoothing:
            chosen = chosen.lerp((log_probabilities * is_option).sum(-1) / is_option.sum(-1).clamp(min=1), smoothing)
        return TraceScores((chosen * (actions > 0)).sum(-1), *self.verify_programs(encoding, scores.outputs, actions))

    def compute_loss(self, encoding: Encoding, traces: TraceBatch, smoothing: float = 0.0) -> torch.Tensor:
        """Return the negative log of each question's summed probability of right traces, plus the verifier's loss."""
        log_probabilities, verdicts, _ = self.score_traces(encoding, traces, smoothing)
        log_probabilities = log_probabilities.masked_fill(traces.labels != 1, MASKED)
        is_program = traces.steps[:, :, 0, 2] != KEYWORD_ACTIONS["abstain"]
        weights = torch.where(traces.labels == 1, log_probabilities.detach().softmax(-1), -traces.labels) * is_program
        return (weights * nn.functional.softplus(-traces.labels * verdicts)).sum(-1) - log_probabilities.logsumexp(-1)
