"""Bag-of-words features of a question.

An encoder gives "longest" and "shortest", or "first" and "last", nearly the same vector. Weights on the token ids
separate them after a few examples.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from trainers.encoders.encoder import Encoder
from trainers.numeric.batching import PassageGroup, pad_arrays

_VOCABULARY_SIZE = 400
_WORD_SCALE, _VECTOR_SCALE = 20.0, 0.25
"""Adam's step size is similar for all weights, so a few active words need a larger scale than a dense vector."""


class CommonWords(nn.Module):
    ids: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("ids", torch.full((_VOCABULARY_SIZE,), -2))

    def fit_vocabulary(self, questions: Iterable[str], encoder: Encoder) -> None:
        """Keep the token ids of `encoder` that occur in the most `questions`."""
        counts = np.zeros(encoder.tokenizer.get_vocab_size(), int)
        for question in questions:
            counts[encoder.tokenize(question).ids] += 1
        frequent_ids = np.argsort(-counts, kind="stable")[:_VOCABULARY_SIZE]
        self.ids[: len(frequent_ids)] = torch.as_tensor(frequent_ids)

    def forward(self, group: PassageGroup) -> torch.Tensor:
        """Return the one-hot encoding [questions, question tokens, vocabulary] of the questions of `group`."""
        return torch.as_tensor(pad_arrays(group.question_ids, -1), device=self.ids.device)[..., None] == self.ids


class BagOfWordsClassifier(nn.Module):
    """A zero-initialized linear classifier over a question's common words and a dense vector."""

    def __init__(self, width: int, output_width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(_VOCABULARY_SIZE + width, output_width))

    def forward(self, words: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
        """Map one-hot `words` [..., tokens, vocabulary] and `vector` [..., width] to logits [..., output_width]."""
        return (torch.cat([_WORD_SCALE * words.any(-2), _VECTOR_SCALE * vector], -1) @ self.weights).float()
