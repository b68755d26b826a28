"""Question-directed attention over the graph of numbers and entities."""

import torch
from torch import nn
from torch.nn import functional

from graphstore.format.numeric import NO_EDGE
from trainers.numeric.batching import NO_NODE


class DirectedAttention(nn.Module):
    """QDGAT's graph attention, with `steps` iterations. If `directed`, the question gates queries, keys and values."""

    def __init__(self, width: int, relation_count: int, steps: int, directed: bool, dropout: float) -> None:
        super().__init__()
        self.steps, self.directed = steps, directed
        if directed:
            self.question = nn.Linear(width, width)
            self.step_questions = nn.ModuleList(nn.Linear(width, width) for _ in range(steps))
            self.factors = nn.Linear(width, 3 * width)
            nn.init.ones_(self.factors.bias)  # With gates near 0, their products would carry no signal at first.
        self.queries, self.keys, self.values = (nn.Linear(2 * width, width, bias=False) for _ in range(3))
        self.relations = nn.Parameter(torch.randn(2, relation_count, width) / width**0.5)
        self.update = nn.Linear(2 * width, width)
        with torch.no_grad():  # An identity map lets the messages of early steps reach the last step.
            nn.init.eye_(self.update.weight[:, :width])
        # A small initial gate keeps the untrained graph from dominating the encoder's output.
        self.gate = nn.Parameter(torch.full((width,), 0.1))
        self.dropout = nn.Dropout(dropout)

    def _compute_question_gates(self, question: torch.Tensor, step: int) -> tuple[torch.Tensor, ...]:
        if not self.directed:
            return (torch.ones_like(question)[:, None],) * 3
        return self.factors(self.step_questions[step](functional.elu(self.question(question))))[:, None].chunk(3, -1)

    def propagate(self, initial_nodes: torch.Tensor, question: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        """Update `initial_nodes` [questions, nodes, width], and return the same shape.

        `question` is [questions, width], and `relations` [questions, nodes, nodes] holds edge types or `NO_EDGE`.
        """
        is_edge, edge_types, nodes = relations != NO_EDGE, relations.clamp(min=0).long(), initial_nodes
        has_neighbours = is_edge.any(-1, keepdim=True)
        current_weight, initial_weight = self.values.weight.chunk(2, 1)
        initial_values = functional.linear(initial_nodes, initial_weight)
        for step in range(self.steps):
            query_gates, key_gates, value_gates = self._compute_question_gates(question, step)
            nodes = self.dropout(nodes)
            inputs = torch.cat([nodes, initial_nodes], -1)
            # A score is a sum of one term per endpoint. a . (Wz * m) = z . W'(a * m) is cheaper: relations are few.
            query_scores = inputs @ ((self.relations[0] * query_gates) @ self.queries.weight).mT
            key_scores = ((self.relations[1] * key_gates) @ self.keys.weight) @ inputs.mT
            scores = functional.leaky_relu(query_scores.gather(2, edge_types) + key_scores.gather(1, edge_types), 0.2)
            attention = scores.masked_fill(~is_edge, -1e9).softmax(-1) * has_neighbours
            messages = attention @ ((functional.linear(nodes, current_weight) + initial_values) * value_gates)
            nodes = self.update(torch.cat([nodes, messages], -1))
        return nodes

    def forward(
        self, tokens: torch.Tensor, question: torch.Tensor, token_nodes: torch.Tensor, relations: torch.Tensor
    ) -> torch.Tensor:
        """Return `tokens` [questions, tokens, width] plus the final state of each token's node.

        `token_nodes` [questions, tokens] holds node indices or `NO_NODE`. See `propagate` for the other shapes.
        """
        question_count, node_count = relations.shape[:2]
        rows, token_indices = (token_nodes != NO_NODE).nonzero(as_tuple=True)
        nodes = rows * node_count + token_nodes[rows, token_indices]
        token_indices = rows * tokens.shape[1] + token_indices
        flat_tokens = tokens.flatten(0, 1)
        sums = flat_tokens.new_zeros(question_count * node_count, tokens.shape[2])
        sums = sums.index_add(0, nodes, flat_tokens.index_select(0, token_indices))
        means = sums / nodes.bincount(minlength=question_count * node_count).clamp(min=1)[:, None]
        initial_nodes = means.view(question_count, node_count, tokens.shape[2])
        final_nodes = self.gate * self.propagate(initial_nodes, question, relations).flatten(0, 1)
        updates = final_nodes.index_select(0, nodes).to(tokens.dtype)
        return flat_tokens.index_add(0, token_indices, updates).view_as(tokens)
