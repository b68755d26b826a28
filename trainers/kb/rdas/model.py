"""RDAS: Relation-updated Direction-guided Answer Selector (arXiv 2104.00218)."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.text.naming import split_name_words
from trainers.kb.base import KbAssets, KbModel, KbSettings
from trainers.kb.batching import Graphs, answer_mask, renumber_values
from trainers.kb.empty_graphs import skip_empty_in_loss, skip_empty_in_predict
from trainers.kb.rdas.neighbour_mean import NeighbourMean
from trainers.kb.rdas.relation_nodes import build_message_graph
from trainers.kb.words import PAD, question_words
from trainers.metrics.scoring import Prediction
from trainers.model import ModelTables

_CPU_INFERENCE_BATCH_NODES = 4096
"""Larger batches are no faster, and a batch of large graphs would need gigabytes of memory."""


class RdasSettings(KbSettings):
    width: int = Field(32, ge=2, le=4096, description="n: size of word vectors and of the question; states have 2n")
    batch_size: int = Field(16, ge=1, description="questions per step and worker")
    learning_rate: float = Field(5e-3, gt=0, description="peak learning rate of AdamW")
    steps: int = Field(15_000, ge=1, description="without --epochs, train for about this many steps (3 to 100 epochs)")
    layers: int = Field(0, ge=0, le=64, description="0 is twice the hops, or the hops without relation nodes")
    relation_nodes: bool = Field(True, description="false is the No RN ablation")
    direction: bool = Field(True, description="false is the No Direction ablation")
    distance_embedding: bool = Field(True, description="false is the No DE ablation")
    mark_backward: bool = Field(True, description="add a learned vector to a relation that is traversed backward")
    positive_weight: float = Field(1.0, gt=0, description="weight of answers in the loss")
    sampled_leaves: int = Field(32, ge=0, description="sample size of answer and of other leaves; 0 keeps all")
    min_entity_word_count: int = Field(5, ge=1, description="minimum frequency of a vocabulary word in entity names")


def _compute_tanh(values: torch.Tensor) -> torch.Tensor:
    """Compute tanh with a sigmoid, which on a CPU can be ten times faster in PyTorch."""
    return torch.add(values.new_tensor(-1), (2 * values).sigmoid_(), alpha=2)


class Rdas(KbModel):
    """A gated graph network whose messages propagate outward from the topics, through one node per triple.

        h_v = [[w_v; d_v] W; q]                          name, distance and question: [nodes, 2n]
        u_v = sigmoid(W_0 h_v + mean over j -> v of W_1 h_j)
        a_v = sigmoid(W_a [u_v; h_v])
        h_v = a_v * tanh(u_v) + (1 - a_v) * h_v          once for each layer
        p_v = softmax(W_out h_v + b)                     for entities: [N, 2]

    n is `settings.width`. The submodule `own` holds each layer's W_0, and `neighbour` its W_1.
    """

    settings: RdasSettings
    settings_class = RdasSettings

    def __init__(self, settings: RdasSettings, assets: KbAssets) -> None:
        super().__init__(settings, assets)
        width, word_width, state_width = settings.width, assets["word_width"], 2 * settings.width
        self.edges_per_hop = 2 if settings.relation_nodes else 1
        layer_count = settings.layers or self.edges_per_hop * assets["hops"]
        self.question = nn.LSTM(word_width, width, batch_first=True)
        self.name = nn.Linear(word_width, width, bias=False)
        # d_v W is a learned table, so d_v and its half of W are stored as their product.
        self.distance = nn.Embedding(self.edges_per_hop * assets["hops"] + 2, width)
        self.backward_mark = nn.Parameter(torch.randn(word_width))
        self.own = nn.ModuleList(nn.Linear(state_width, state_width) for _ in range(layer_count))
        self.neighbour = nn.ModuleList(nn.Linear(state_width, state_width, bias=False) for _ in range(layer_count))
        self.gate_update = nn.Linear(state_width, state_width, bias=False)
        self.gate_state = nn.Linear(state_width, state_width)
        self.output = nn.Linear(state_width, 2)
        for linear in (*self.own, *self.neighbour):
            # The sigmoid, tanh and gate each attenuate a message; with gain 1 it vanishes within six layers.
            nn.init.xavier_uniform_(linear.weight, gain=4 if linear in self.neighbour else 1)

    @classmethod
    def list_entity_words(cls, settings: KbSettings, dataset: Dataset) -> Iterable[str]:
        assert isinstance(settings, RdasSettings)
        labels = dataset.side_table(kb.ENTITIES)["label"].to_pylist()
        counts = Counter(word for label in labels for word in split_name_words(label))
        return [word for word, count in counts.most_common() if count >= settings.min_entity_word_count]

    def bind(self, dataset: ModelTables) -> list[str]:
        notes = super().bind(dataset)
        entity_labels = self.entities["label"].to_pylist()
        self.entity_names = self.vocabulary.encode(map(split_name_words, entity_labels)).astype(np.int32)
        self.relation_names = self.vocabulary.encode(map(split_name_words, self.relation_labels))
        return notes

    def _embed_names(self, word_ids: np.ndarray, indices: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the embeddings [distinct, word_width] of the rows `word_ids[indices]`, and the inverse index."""
        distinct, inverse = renumber_values(indices, len(word_ids))
        return self.average_word_vectors(self.tensor(word_ids[distinct])), self.tensor(inverse)

    def forward(self, graphs: Graphs) -> torch.Tensor:
        """Return the log-odds [N] that each entity of `graphs` is an answer."""
        settings, entity_count = self.settings, len(graphs.entities)
        message_graph = build_message_graph(graphs, settings.relation_nodes, settings.direction)

        words = self.tensor(self.vocabulary.encode(map(question_words, graphs.questions, graphs.mentions, strict=True)))
        states = self.run_lstm(self.question, self.embed_question(words))
        question = states[torch.arange(len(graphs)), (words != PAD).sum(1) - 1]

        entity_vectors, entity_indices = self._embed_names(self.entity_names, graphs.entities)
        relation_vectors, relation_indices = self._embed_names(self.relation_names, message_graph.relations)
        backward_vectors = relation_vectors + self.backward_mark if settings.mark_backward else relation_vectors
        relation_indices += len(entity_vectors) + len(relation_vectors) * self.tensor(message_graph.backward)
        names = self.name(torch.cat([entity_vectors, relation_vectors, backward_vectors]))
        nodes = names.index_select(0, torch.cat([entity_indices, relation_indices]))
        if settings.distance_embedding:
            distances = self.edges_per_hop * graphs.distances.astype(np.int64)
            distances = np.concatenate([distances, distances[message_graph.anchors] + 1])
            nodes = nodes + self.distance.weight.index_select(
                0, self.tensor(distances).clamp(max=len(self.distance.weight) - 1)
            )
        graph_indices = self.tensor(np.concatenate([graphs.owners, graphs.owners[message_graph.anchors]]))
        state = torch.cat([nodes, question.index_select(0, graph_indices)], 1).float()

        mean = NeighbourMean(message_graph.sources, message_graph.targets, len(state), self.device)
        for self_linear, neighbour_linear in zip(self.own, self.neighbour, strict=True):
            update = mean.add_to(self_linear(state), neighbour_linear(mean.select_senders(state))).sigmoid_()
            if self_linear is self.own[-1]:  # The output layer reads only the entity nodes.
                state, update = state[:entity_count], update[:entity_count]
            gate = torch.addmm(self.gate_state(state), update, self.gate_update.weight.T).sigmoid_()
            state = torch.lerp(state, _compute_tanh(update), gate.float())
        logits = self.output(state).float()
        return logits[:, 1] - logits[:, 0]

    def _compute_sampling_probabilities(self, graphs: Graphs, is_answer: np.ndarray) -> np.ndarray:
        """Return the probability [N] that each entity is sampled for a training step.

        With outward edges only, an entity at the last hop affects no other. Sampling those leaves with inverse
        probability weights preserves the expected loss and gradient at a fraction of the cost.
        """
        if not (self.training and self.settings.direction and self.settings.sampled_leaves):
            return np.ones(len(is_answer))
        is_leaf, strata = graphs.distances >= self.assets["hops"], 2 * graphs.owners + is_answer
        stratum_sizes = np.bincount(strata[is_leaf], minlength=2 * len(graphs))[strata]
        sample_size = self.settings.sampled_leaves
        return np.where(is_leaf, sample_size / np.maximum(stratum_sizes, sample_size), 1)

    @skip_empty_in_loss
    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        full_graphs, is_answer = Graphs.of(rows), answer_mask(rows)
        probabilities = self._compute_sampling_probabilities(full_graphs, is_answer)
        is_sampled = torch.rand(len(probabilities)).numpy() < probabilities
        graphs = full_graphs.filter_by_mask(is_sampled)
        weight = torch.tensor(self.settings.positive_weight, device=self.device)
        targets = self.tensor(is_answer[is_sampled], torch.float32)
        losses = functional.binary_cross_entropy_with_logits(self(graphs), targets, reduction="none", pos_weight=weight)
        weighted = losses / self.tensor(probabilities[is_sampled], torch.float32)
        return self.sum_by_graph(graphs, weighted) / self.tensor(np.diff(full_graphs.node_offsets))

    @skip_empty_in_predict
    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        graphs = Graphs.of(rows)
        chunk_indices = graphs.node_offsets[:-1] // _CPU_INFERENCE_BATCH_NODES * (self.device.type == "cpu")
        _, start_indices, sizes = np.unique(chunk_indices, return_index=True, return_counts=True)
        chunks = (rows.slice(start, size) for start, size in zip(start_indices, sizes, strict=True))
        log_odds = torch.cat([self(Graphs.of(chunk)) for chunk in chunks]).cpu()
        return self.predictions(graphs, log_odds.numpy(), log_odds.sigmoid().numpy(), log_odds.numpy() > 0, explain)[0]
