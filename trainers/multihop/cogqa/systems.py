"""CogQA's System 1, which extracts spans, and its System 2, which reasons over the graph."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from graphstore.format.multihop import Link, Span
from trainers.encoders.layers import IMPOSSIBLE, compute_log_probabilities
from trainers.multihop.batching import Document
from trainers.multihop.cogqa.graph import CognitiveGraph

_NEGATIVE_WEIGHT = 0.1
_SELF_WEIGHT = 2.0


class SpanLogProbabilities(NamedTuple):
    """Start and end log-probabilities [1 + tokens] of hop spans or answer spans in one paragraph.

    Index 0 is the negative threshold. The tensors are on the CPU, so that decoding needs no device synchronization.
    """

    document: Document
    starts: torch.Tensor
    ends: torch.Tensor

    @classmethod
    def from_logits(cls, document: Document, logits: torch.Tensor) -> tuple[SpanLogProbabilities, SpanLogProbabilities]:
        """Split the `logits` [1 + tokens, 4] of `document` into the hop and the answer distribution."""
        in_title = torch.as_tensor(np.append(False, document.token_sentences < 0))
        columns = compute_log_probabilities(logits.masked_fill(in_title[:, None], IMPOSSIBLE), 0).unbind(1)
        return cls(document, *columns[:2]), cls(document, *columns[2:])

    def compute_loss(self, spans: Sequence[Span | Link]) -> torch.Tensor:
        """Return the negative log-likelihood of the gold `spans`, or of the threshold if the document has none."""
        first_tokens, last_tokens = self.document.find_token_spans(spans)
        if not len(first_tokens):
            return -_NEGATIVE_WEIGHT * self.starts[0] / 2
        return -(self.starts[first_tokens + 1] + self.ends[last_tokens + 1]).sum() / 2

    def get_margin(self, span: Span) -> float:
        """Return the margin of the start of `span` over the threshold."""
        starts = self.starts.detach().numpy()
        return float(max(starts[self.document.find_token_spans([span])[0] + 1] - starts[0], default=0.0))

    def decode_spans(
        self, max_count: int, max_length: int, excluded: Collection[tuple[int, int]] = ()
    ) -> list[tuple[Span, float]]:
        """Return the spans of the `max_count` most probable starts, each with its margin over the threshold.

        A span has at most `max_length` tokens in one sentence, whose (paragraph, sentence) pair is not in `excluded`.
        """
        token_sentences = self.document.token_sentences
        starts = self.starts.detach().numpy()
        ends = self.ends.detach().numpy()
        is_allowed = np.array([*(sentence not in excluded for sentence in self.document.sentences), False])
        allowed, results = np.flatnonzero(is_allowed[token_sentences]), []
        for first in allowed[np.argsort(-starts[1:][allowed], kind="stable")[:max_count]].tolist():
            token_count = np.count_nonzero(token_sentences[first : first + max_length] == token_sentences[first])
            last = first + int(ends[1:][first : first + token_count].argmax())
            results.append((self.document.get_span(first, last), float(starts[first + 1] - starts[0])))
        return results


class Reasoner(nn.Module):
    """A graph network that, in each of `steps`, takes a weighted mean over a node and its predecessors."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.messages, self.keep = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)

    def forward(self, vectors: torch.Tensor, graphs: Sequence[CognitiveGraph]) -> torch.Tensor:
        """Update `vectors` [nodes, width], the concatenated nodes of `graphs`, and return the same shape."""
        edges, node_offset = [], 0
        for graph in graphs:
            for target, node in enumerate(graph.nodes, node_offset):
                edges += [
                    (node_offset + source, target) for source in dict.fromkeys(source for source, _ in node.clues)
                ]
            node_offset += len(graph.nodes)
        edge_index = np.array(edges, int).reshape(-1, 2).T
        sources, targets = torch.as_tensor(edge_index.copy(), device=vectors.device)
        degrees = vectors.new_tensor(_SELF_WEIGHT + np.bincount(edge_index[1], minlength=len(vectors)))[:, None]
        for _ in range(self.steps):
            messages = functional.gelu(self.messages(vectors)).float()
            incoming = (_SELF_WEIGHT * messages).index_add(0, targets, messages[sources]) / degrees
            vectors = functional.gelu(self.keep(vectors) + incoming)
        return vectors
