"""Classifies the form of a question, for models that only follow relations from its topics."""

import enum
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file
from torch import nn

from trainers.inference.kb.question_forms import SLOTS
from trainers.kb.planner.tokens import Lexicon, unpack_vectors
from trainers.kb.planner.weights import WEIGHTS_DIRECTORY
from trainers.kb.words import MAX_QUESTION_WORDS, pad_sequences

WEIGHTS_FILE = Path(__file__).with_name("weights") / "router.safetensors"
"""`python -m pretraining.router` makes it."""
_WORD = re.compile(rf"[{SLOTS[0]}-{SLOTS[-1]}]|[^\W_]+")
_INPUT_WIDTH, _HIDDEN_WIDTH = 32, 64


class QuestionForm(enum.IntEnum):
    PATH = 0
    """It asks for the entities that relations reach from its topics."""
    COUNT = 1
    """It asks how many: for the number of those entities, or for a stored number."""
    YES_NO = 2
    """It asks whether relations join its topics."""
    OTHER = 3
    """It negates, compares, ranks, aggregates or groups, or it has no topic."""


class Router(nn.Module):
    """Two convolutions over the static token vectors of `planner`, with a mask token for each topic."""

    def __init__(self) -> None:
        super().__init__()
        arrays = {
            name.split(".")[-1]: item for name, item in load_arrays(WEIGHTS_DIRECTORY / "tokens.safetensors").items()
        }
        self._lexicon, self._codes, self._scales = Lexicon(**arrays), arrays["codes"], arrays["scales"]
        self.projection = nn.Linear(2 * self._codes.shape[1], _INPUT_WIDTH)
        self.layers = nn.ModuleList(nn.Linear(3 * width, _HIDDEN_WIDTH) for width in (_INPUT_WIDTH, _HIDDEN_WIDTH))
        self.output = nn.Linear(_HIDDEN_WIDTH, len(QuestionForm))

    def tokenize(self, text: str) -> list[int]:
        """Return the token ids of `text`, which has a slot for each topic. Punctuation is dropped."""
        lexicon, token_ids = self._lexicon, [self._lexicon.start_id]
        for word in _WORD.findall(text)[:MAX_QUESTION_WORDS]:
            token_ids += lexicon.tokenize_name(word) if word.isalnum() else [lexicon.mask_id]
        return [*token_ids, lexicon.end_id]

    def forward(self, token_lists: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the logits of `token_lists`, with shape [len(token_lists), len(QuestionForm)]."""
        token_ids = pad_sequences(token_lists)
        distinct, indices = np.unique(token_ids, return_inverse=True)
        vectors = torch.from_numpy(unpack_vectors(self._codes[distinct], self._scales[distinct]))
        vectors = self.projection(nn.functional.layer_norm(vectors, vectors.shape[1:]))
        states, mask = nn.functional.embedding(torch.from_numpy(indices), vectors), torch.from_numpy(token_ids > 0)
        for layer in self.layers:
            padded = nn.functional.pad(states * mask[..., None], (0, 0, 1, 1))
            states = layer(torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], -1)).relu()
        return self.output(nn.functional.dropout((states * mask[..., None]).amax(1), 0.1, self.training))

    def classify_questions(self, texts: Sequence[str]) -> list[QuestionForm]:
        with torch.no_grad():
            return list(map(QuestionForm, self(list(map(self.tokenize, texts))).argmax(1).tolist()))


@functools.cache
def load_router() -> Router:
    with torch.random.fork_rng([]):
        router = Router()
    router.load_state_dict(load_file(WEIGHTS_FILE))
    return router.eval()
