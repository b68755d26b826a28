"""Base class of the text models: encoder settings, weight initialization and learning rates."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Self

import pyarrow as pa
import torch
from pydantic import Field

from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.encoders.encoder import SCRATCH, Encoder, EncoderAssets, load_initial_encoder
from trainers.model import Model, ParameterGroup
from trainers.settings import Settings

_MIN_WIDTH_FOR_BF16 = 256
_MIN_WIDTH_FOR_THREADS = 128
_LOW_FAN_IN_RATE_FACTOR = 4

type TextAssets = Mapping[str, EncoderAssets]
"""By encoder name."""


class TextSettings(Settings):
    encoder: str = Field(description="a hub model, a local directory or scratch")
    dropout: float = Field(0.0, ge=0, lt=1, description="dropout rate of the encoder and the heads")
    tune_embeddings: bool = Field(False, description="train a pretrained encoder's word embeddings too")
    encoder_learning_rate: float = Field(0.0, ge=0, description="0 derives it from the encoder's width")
    encoder_weight_decay: float = Field(0.01, ge=0, description="AdamW weight decay of the encoder")
    epsilon: float = Field(1e-8, gt=0, description="AdamW's epsilon")

    warmup: float = Field(0.06, ge=0, lt=1)
    evaluations: int = Field(5, ge=1)


class TextModel(Model):
    """A model with Hugging Face encoders. Each name in `ENCODERS` is both a setting and a submodule attribute."""

    ENCODERS: tuple[str, ...] = ("encoder",)
    LOW_FAN_IN_PREFIXES: tuple[str, ...] = ()
    """Parameter name prefixes of layers with few inputs, which are stable at a higher learning rate."""
    settings: TextSettings
    encoder: Encoder

    def __init__(self, settings: TextSettings, assets: TextAssets) -> None:
        super().__init__(settings, assets)
        for name in self.ENCODERS:
            encoder = Encoder(assets[name], settings.dropout)
            tunes_embeddings = settings.tune_embeddings or self._is_from_scratch(name)
            encoder.network.get_input_embeddings().requires_grad_(tunes_embeddings)
            setattr(self, name, encoder)

    def _is_from_scratch(self, name: str) -> bool:
        return getattr(self.settings, name) == SCRATCH

    @staticmethod
    @abstractmethod
    def texts(rows: pa.RecordBatch) -> Iterator[str]:
        """Yield the texts of `rows` on which the tokenizer of a `scratch` encoder is trained."""

    def get_pretrained_heads(self, name: str) -> list[list[torch.nn.Linear]]:
        """Return the layer sequences to initialize from the pretrained head of encoder `name`, if the shapes match."""
        return []

    @classmethod
    def create(cls, settings: Settings, dataset: Dataset, train: SplitReader) -> Self:
        assert isinstance(settings, TextSettings), "settings_class must derive from TextSettings"
        initial_encoders = {
            name: load_initial_encoder(
                getattr(settings, name), (text for rows in train.read_row_groups() for text in cls.texts(rows))
            )
            for name in cls.ENCODERS
        }
        model = cls(settings, {name: initial.assets for name, initial in initial_encoders.items()})
        for name, initial in initial_encoders.items():
            getattr(model, name).load_initial_weights(initial.weights)
            for layers in model.get_pretrained_heads(name):
                if [layer.weight.shape for layer in layers] == [layer.weight.shape for layer in initial.head]:
                    for layer_to_load, pretrained_layer in zip(layers, initial.head, strict=True):
                        layer_to_load.load_state_dict(pretrained_layer.state_dict())
        return model

    @property
    def max_thread_count(self) -> int | None:
        """One thread for a narrow encoder, whose operations are so short that thread synchronization dominates."""
        return 1 if self.encoder.width < _MIN_WIDTH_FOR_THREADS else None

    @property
    def prefers_cpu_bf16(self) -> bool:
        return self.encoder.width >= _MIN_WIDTH_FOR_BF16

    def parameter_groups(self) -> list[ParameterGroup]:
        settings = self.settings
        heads = {
            name: weight for name, weight in self.named_parameters() if name.partition(".")[0] not in self.ENCODERS
        }
        low_fan_in = [heads.pop(name) for name in list(heads) if name.startswith(self.LOW_FAN_IN_PREFIXES)]
        groups: list[ParameterGroup] = [
            {"params": weights, "lr": factor * settings.learning_rate, "weight_decay": settings.weight_decay}
            for weights, factor in ((list(heads.values()), 1), (low_fan_in, _LOW_FAN_IN_RATE_FACTOR))
            if weights
        ]
        for name in self.ENCODERS:
            encoder = getattr(self, name)
            default_rate = settings.learning_rate if self._is_from_scratch(name) else encoder.suggest_learning_rate()
            rate, decay = settings.encoder_learning_rate or default_rate, settings.encoder_weight_decay
            groups.append({"params": list(encoder.parameters()), "lr": rate, "weight_decay": decay})
        return [group | {"eps": settings.epsilon} for group in groups]
