"""Base classes and helpers for custom models. Importing this module imports PyTorch."""

from trainers.encoders.base import TextModel, TextSettings
from trainers.kb.base import KbModel, KbSettings
from trainers.kb.batching import Graphs, answer_mask
from trainers.kb.words import question_words
from trainers.metrics.scoring import Prediction
from trainers.model import Model
from trainers.settings import Settings

__all__ = [
    "Graphs",
    "KbModel",
    "KbSettings",
    "Model",
    "Prediction",
    "Settings",
    "TextModel",
    "TextSettings",
    "answer_mask",
    "question_words",
]
