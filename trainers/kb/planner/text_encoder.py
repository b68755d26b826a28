"""The shipped text encoder: the first layers of MiniLM, frozen, with token vectors of 4 bits."""

import torch
from torch import nn

from trainers.kb.planner.linking import MAX_QUESTION_TOKENS
from trainers.kb.planner.tokens import Lexicon

TEXT_WIDTH, LAYER_COUNT, VOCABULARY_SIZE, VOCABULARY_BYTES = 384, 3, 30_522, 231_507


class TextEncoder(nn.Module):
    vocabulary: torch.Tensor
    codes: torch.Tensor
    scales: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("vocabulary", torch.zeros(VOCABULARY_BYTES, dtype=torch.uint8))
        self.register_buffer("codes", torch.zeros(VOCABULARY_SIZE, TEXT_WIDTH // 2, dtype=torch.uint8))
        self.register_buffer("scales", torch.zeros(VOCABULARY_SIZE))
        self.positions = nn.Parameter(torch.zeros(MAX_QUESTION_TOKENS + 2, TEXT_WIDTH))
        self.norm = nn.LayerNorm(TEXT_WIDTH, 1e-12)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(TEXT_WIDTH, 12, 4 * TEXT_WIDTH, 0.0, "gelu", 1e-12, batch_first=True)
            for _ in range(LAYER_COUNT)
        )
        self.requires_grad_(False)

    def create_lexicon(self) -> Lexicon:
        return Lexicon(*(buffer.cpu().numpy() for buffer in (self.vocabulary, self.codes, self.scales)))

    def embed_tokens(self, token_ids: torch.Tensor) -> torch.Tensor:
        codes = self.codes[token_ids]
        return (torch.cat([codes & 15, codes >> 4], -1) - 7.5) * self.scales[token_ids][..., None]

    def forward(self, token_ids: torch.Tensor) -> torch.Tensor:
        """Return the [B, T, TEXT_WIDTH] vectors of the [B, T] `token_ids`."""
        states = self.norm(self.embed_tokens(token_ids) + self.positions[: token_ids.shape[1]])
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=token_ids == 0)
        return states
