"""A narrow residual LSTM over the passage, which adds local context at a fraction of an encoder layer's cost."""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, width: int, hidden_width: int, feature_width: int) -> None:
        super().__init__()
        self.of_tokens, self.of_question = nn.Linear(width, hidden_width), nn.Linear(width, hidden_width // 2 + 1)
        self.lstm = nn.LSTM(
            hidden_width + hidden_width // 2 + 1 + feature_width, hidden_width, batch_first=True, bidirectional=True
        )
        self.output = nn.Linear(2 * hidden_width, width)

    def forward(self, tokens: torch.Tensor, question: torch.Tensor, features: torch.Tensor | None) -> torch.Tensor:
        """Update `tokens` [questions, tokens, width], and return the same shape.

        `question` is [questions, width], and `features` is [questions, tokens, feature_width].
        """
        question_inputs = self.of_question(question)[:, None].expand(-1, tokens.shape[1], -1)
        inputs = torch.cat([self.of_tokens(tokens), question_inputs, *([] if features is None else [2 * features])], -1)
        with torch.autocast(tokens.device.type, enabled=False):
            states, _ = self.lstm(inputs.float())
        return tokens + self.output(3 * states)  # Initial LSTM states are small relative to layer-normalized tokens.
