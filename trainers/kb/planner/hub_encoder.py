"""Adds the vectors of a larger hub model to those of the shipped text encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from trainers.encoders.encoder import Encoder, EncoderAssets
from trainers.kb.planner.linking import LinkedQuestion
from trainers.kb.planner.text_encoder import TEXT_WIDTH


class HubEncoder(torch.nn.Module):
    """A frozen encoder and a projection. The projection starts at zero, so training starts from the shipped model."""

    def __init__(self, assets: EncoderAssets) -> None:
        super().__init__()
        self.encoder = Encoder(assets, 0.0).requires_grad_(False)
        self.projection = torch.nn.Linear(self.encoder.width, TEXT_WIDTH, bias=False)
        torch.nn.init.zeros_(self.projection.weight)

    def forward(self, questions: Sequence[LinkedQuestion]) -> torch.Tensor:
        """Return a [B, T, TEXT_WIDTH] vector for each token of `questions`: that of the hub token at its offset."""
        encoder = self.encoder
        token_lists = [encoder.tokenize(question.text, encoder.longest_input - 4) for question in questions]
        ids = [np.concatenate([encoder.opening, tokens.ids, encoder.closing]) for tokens in token_lists]
        states = encoder(ids, [np.zeros(0, int)] * len(ids))[-1]
        rows = [
            vectors[len(encoder.opening) + tokens.find_tokens_at(question.token_spans[:, 0])]
            for vectors, tokens, question in zip(states, token_lists, questions, strict=True)
        ]
        return (
            self.projection(torch.nn.functional.layer_norm(pad_sequence(rows, batch_first=True), (encoder.width,))) / 8
        )
