"""Reference implementation of RDAS in PyG: one node per triple, and one message per edge."""

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from graphstore.text.naming import split_name_words
from trainers.kb.words import question_words


def build_reference_graph(row, entity_labels, relation_labels, model):
    """Convert `row`, a dictionary, to a PyG graph by the four steps of the paper."""
    settings = model.settings
    names = [entity_labels[entity] for entity in row["nodes"]]
    distances = [distance * (2 if settings.relation_nodes else 1) for distance in row["distances"]]
    backward, edges = [False] * len(names), set()
    for head, relation, tail in zip(row["heads"], row["relations"], row["tails"], strict=True):
        if settings.relation_nodes:
            edges |= {(head, len(names)), (len(names), tail)}
            names.append(relation_labels[relation])
            distances.append(min(distances[head], distances[tail]) + 1)
            backward.append(settings.direction and distances[tail] < distances[head])
        else:
            edges.add((head, tail))
    edges |= {(v, u) for u, v in edges}
    if settings.direction:
        edges = {(u, v) for u, v in edges if distances[v] >= distances[u]}
    words = torch.from_numpy(model.vocabulary.encode(map(split_name_words, names)))
    question = question_words(row["question"], list(zip(row["mention_starts"], row["mention_ends"], strict=True)))
    is_answer = torch.zeros(len(names))
    is_answer[[node for node in row["answer_nodes"] if node >= 0]] = 1
    return Data(
        words=words[words > 0],
        word_counts=(words > 0).sum(1),
        distance=torch.tensor(distances),
        backward=torch.tensor(backward),
        is_entity=torch.arange(len(names)) < len(row["nodes"]),
        edge_index=torch.tensor(sorted(edges), dtype=torch.int64).reshape(-1, 2).T,
        question=model.vocabulary.encode([question])[0].tolist(),
        y=is_answer,
        num_nodes=len(names),
    )


class MeanAggregation(MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean")

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)


class ReferenceRdas(nn.Module):
    """Uses the parameters of the model `weights`, and none of its code."""

    def __init__(self, weights):
        super().__init__()
        self.weights, self.mean = weights, MeanAggregation()

    def forward(self, batch):
        """Return the logits [entities, 2]."""
        model = self.weights
        questions = nn.utils.rnn.pad_sequence([torch.tensor(words) for words in batch.question], batch_first=True)
        states, _ = model.question(model.words(questions))
        q = states[torch.arange(len(states)), torch.tensor([len(words) - 1 for words in batch.question])]
        starts = batch.word_counts.cumsum(0) - batch.word_counts
        names = nn.functional.embedding_bag(batch.words, model.words.weight, starts, mode="mean")
        if model.settings.mark_backward:
            names = names + batch.backward[:, None] * model.backward_mark
        n = model.name(names) + (model.distance(batch.distance) if model.settings.distance_embedding else 0)
        h = torch.cat([n, q[batch.batch]], 1)
        gate_weight = torch.cat([model.gate_update.weight, model.gate_state.weight], 1)
        for self_linear, neighbour_linear in zip(model.own, model.neighbour, strict=True):
            u = torch.sigmoid(self_linear(h) + self.mean(neighbour_linear(h), batch.edge_index))
            a = torch.sigmoid(nn.functional.linear(torch.cat([u, h], 1), gate_weight, model.gate_state.bias))
            h = a * torch.tanh(u) + (1 - a) * h
        return model.output(h[batch.is_entity])

    def loss(self, batch):
        losses = nn.functional.cross_entropy(self(batch), batch.y[batch.is_entity].long(), reduction="none")
        return scatter(losses, batch.batch[batch.is_entity], reduce="mean")
