"""Encodes a question and a schema together, with relation-aware attention (Wang and others, RAT-SQL, ACL 2020)."""

from typing import NamedTuple

import torch
from torch import nn

from trainers.kb.planner.batching import QuestionBatch
from trainers.kb.planner.catalog import ITEM_KINDS
from trainers.kb.planner.grammar import ITEM_ROLES, KEYWORDS
from trainers.kb.planner.linking import LITERAL_KINDS
from trainers.kb.planner.text_encoder import TEXT_WIDTH

WIDTH, HEAD_COUNT, MASKED = 96, 4, -1e4
_LAYER_COUNT, _GRADE_COUNT, _SHAPE_BITS = 3, 5, 4
_MATCH_WIDTH = 3 * _GRADE_COUNT
_TOKEN_FEATURE_WIDTH = _MATCH_WIDTH + _SHAPE_BITS
_RELATION_WIDTH = 2 * _MATCH_WIDTH + 10


class Encoding(NamedTuple):
    """`B` questions of `T` tokens, with `A` actions."""

    nodes: torch.Tensor
    """[B, T + N, WIDTH]: the tokens, and then the items."""
    node_mask: torch.Tensor
    actions: torch.Tensor
    """[B, A, WIDTH]"""
    alignments: torch.Tensor
    """[B, A, T]: how well each action accounts for each token, from 0 to 1."""


def create_feedforward(input_width: int, hidden_width: int, output_width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_width, hidden_width), nn.GELU(), nn.Linear(hidden_width, output_width))


def gather_rows(table: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Return `table[b, indices[b, ...]]` for each `b`."""
    flat_indices = indices.flatten(1)[..., None].expand(-1, -1, table.shape[-1])
    return table.gather(1, flat_indices).view(*indices.shape, -1)


def _expand_matches(batch: QuestionBatch) -> torch.Tensor:
    """Return the [B, T, N, _MATCH_WIDTH] flags of whether each match reaches each grade."""
    return (batch.matches[..., None] > torch.arange(_GRADE_COUNT, device=batch.matches.device)).flatten(3)


def _describe_tokens(batch: QuestionBatch) -> torch.Tensor:
    """Return the [B, T, _TOKEN_FEATURE_WIDTH] shapes and best matches of the tokens."""
    shapes = batch.token_shapes[..., None] >> torch.arange(_SHAPE_BITS, device=batch.matches.device) & 1
    return torch.cat([_expand_matches(batch).any(2), shapes], -1).float()


def _create_relations(batch: QuestionBatch, matches: torch.Tensor) -> torch.Tensor:
    """Return the [B, T + N, T + N, _RELATION_WIDTH] flags of the relations between each two nodes."""
    size, token_count, item_count = matches.shape[:3]
    node_count = token_count + item_count
    relations = matches.new_zeros(size, node_count, node_count, _RELATION_WIDTH)
    relations[:, :token_count, token_count:, :_MATCH_WIDTH] = matches
    relations[:, token_count:, :token_count, _MATCH_WIDTH:-10] = matches.transpose(1, 2)
    positions = torch.arange(node_count, device=matches.device)
    offsets = positions[:token_count, None] - positions[:token_count]
    relations[:, :token_count, :token_count, -10:-6] = torch.stack([offsets == step for step in (-2, -1, 1, 2)], -1)
    names, owners, targets = (batch.items[..., column, None] for column in (1, 4, 5))
    is_owner, is_target = owners == positions[:item_count], targets == positions[:item_count]
    flags = [is_owner, is_owner.mT, is_target, is_target.mT, owners == owners.mT, names == names.mT]
    relations[:, token_count:, token_count:, -6:] = torch.stack(flags, -1)
    return relations


class _RelationLayer(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.inputs, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.relation_vectors = nn.Parameter(torch.randn(2, _RELATION_WIDTH, WIDTH // HEAD_COUNT) / 2)
        self.relation_biases = nn.Parameter(torch.randn(HEAD_COUNT, _RELATION_WIDTH))
        self.feedforward, self.dropout = create_feedforward(WIDTH, 2 * WIDTH, WIDTH), nn.Dropout(dropout)

    def forward(self, nodes: torch.Tensor, relations: torch.Tensor, node_mask: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.inputs(self.norms[0](nodes)).unflatten(-1, (3, HEAD_COUNT, -1)).unbind(2)
        queries = queries / queries.shape[-1] ** 0.5
        scores = torch.einsum("bihd,bjhd->bihj", queries, keys)
        scores = scores + (queries @ self.relation_vectors[0].T + self.relation_biases) @ relations.mT
        weights = (scores + MASKED * ~node_mask[:, None, None]).softmax(-1)
        messages = torch.einsum("bihj,bjhd->bihd", weights, values) + weights @ relations @ self.relation_vectors[1]
        nodes = nodes + self.dropout(self.output(messages.flatten(2)))
        return nodes + self.dropout(self.feedforward(self.norms[1](nodes)))


class GraphEncoder(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.token_input = nn.Linear(TEXT_WIDTH + _TOKEN_FEATURE_WIDTH, WIDTH)
        self.name_input, self.value_input = nn.Linear(TEXT_WIDTH, WIDTH), nn.Linear(TEXT_WIDTH, WIDTH)
        self.item_input = nn.Linear(2 * WIDTH + _MATCH_WIDTH + len(ITEM_KINDS) + 8, WIDTH)
        self.layers = nn.ModuleList(_RelationLayer(dropout) for _ in range(_LAYER_COUNT))
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(dropout)
        self.keywords = nn.Parameter(torch.randn(len(KEYWORDS), WIDTH) / 2)
        self.literal_kinds = nn.Parameter(torch.randn(len(LITERAL_KINDS), WIDTH) / 2)
        self.item_roles = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.literal_output = create_feedforward(WIDTH, WIDTH, WIDTH)
        self.alignment_query = nn.Linear(WIDTH, WIDTH)
        self.match_weights = nn.Parameter(torch.full((_MATCH_WIDTH, len(ITEM_ROLES)), 0.5))

    def forward(
        self, batch: QuestionBatch, tokens: torch.Tensor, names: torch.Tensor, values: torch.Tensor
    ) -> Encoding:
        """`tokens`, `names` and `values` are the text vectors of the batch's tokens, names and literals."""
        is_item, name_rows, kinds, roles, owners, targets = batch.items.unbind(-1)
        matches, token_count = _expand_matches(batch), tokens.shape[1]
        tokens = self.token_input(torch.cat([tokens, _describe_tokens(batch)], -1))
        names = nn.functional.embedding(name_rows, self.name_input(names))
        flags = [matches.any(1), nn.functional.one_hot(kinds, len(ITEM_KINDS)), nn.functional.one_hot(roles, 8)]
        items = names + self.item_input(
            torch.cat([gather_rows(names, owners), gather_rows(names, targets), *flags], -1)
        )
        nodes, node_mask = (
            self.dropout(torch.cat([tokens, items], 1).float()),
            torch.cat([batch.token_ids, is_item], 1) > 0,
        )
        matches = matches.to(tokens.dtype)
        relations = _create_relations(batch, matches)
        for layer in self.layers:
            nodes = layer(nodes, relations, node_mask)
        nodes = self.norm(nodes)
        tokens, items = nodes[:, :token_count], nodes[:, token_count:]

        destinations = [gather_rows(self.item_roles[2](items), ends) for ends in (targets, owners)]
        steps = [self.item_roles[index](items) + destination for index, destination in enumerate(destinations)]
        positions = torch.arange(token_count, device=nodes.device)
        spans = ((batch.literals[..., :1] <= positions) & (positions < batch.literals[..., 1:2])).float()
        literals = spans @ tokens / spans.sum(-1, keepdim=True).clamp(min=1) + self.value_input(values)
        literals = (
            literals + nn.functional.one_hot(batch.literals[..., 2], len(LITERAL_KINDS)).float() @ self.literal_kinds
        )
        keywords = self.keywords.expand(len(nodes), -1, -1)
        actions = torch.cat(
            [keywords, torch.stack([items, *steps], 2).flatten(1, 2), literals + self.literal_output(literals)], 1
        )

        priors = [
            spans.new_zeros(len(nodes), len(KEYWORDS), token_count),
            (matches @ self.match_weights).flatten(2).mT,
            8 * spans - 2,
        ]
        alignments = (
            (actions @ self.alignment_query(tokens).mT / WIDTH**0.5 + torch.cat(priors, 1) - 3).float().sigmoid()
        )
        return Encoding(nodes, node_mask, actions, alignments)
