"""The interface between a model and the training loop."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NotRequired, Self, TypedDict, cast

import pyarrow as pa
import torch

from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.format.side_tables import InMemoryTables
from graphstore.machine import cpu_has_bf16
from trainers.metrics.scoring import Prediction
from trainers.settings import Settings

type ModelTables = Dataset | InMemoryTables
"""What a model is bound to: a data set or, in the `kb` task, the tables of a question's inline triples."""


class ParameterGroup(TypedDict):
    params: list[torch.nn.Parameter]
    lr: float
    weight_decay: NotRequired[float]
    eps: NotRequired[float]


class Model(torch.nn.Module, ABC):
    """Base class of all models. A model is restored from its settings, its assets and its weights.

    Args:
        settings: An instance of `settings_class`.
        assets: JSON data that is saved with the run, such as a vocabulary.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    task: ClassVar[str | None] = None
    """The only task that the model supports, or None for any task."""
    needs_graph: ClassVar[bool] = True
    """If false, the model reads only the text of a question, so it also gets those that the build rejected."""
    batch_group_column: ClassVar[str | None] = None
    """A column name. Rows with equal values in it share computation, so they are batched together."""

    def __init__(self, settings: Settings, assets: Mapping[str, object]) -> None:
        super().__init__()
        self.settings = settings
        self.assets = assets
        self.progress = 1.0
        """The consumed fraction of the training budget, for models that train in stages."""

    @classmethod
    def create(cls, settings: Settings, dataset: Dataset, train: SplitReader) -> Self:
        """Create an untrained model for the `train` rows of `dataset`.

        This runs once, in the launcher, and may read the user's files and the model hub.
        """
        return cls(settings, {})

    def bind(self, dataset: ModelTables) -> list[str]:
        """Prepare for the rows of `dataset`, and return warnings on how it differs from the training data set."""
        return []

    @abstractmethod
    def loss(self, rows: pa.RecordBatch) -> torch.Tensor:
        """Return the loss of each of `rows`, with shape [row_count]."""

    @abstractmethod
    def predict(self, rows: pa.RecordBatch, explain: bool = False) -> list[Prediction]:
        """Return a prediction for each of `rows`, which has no label columns. `explain` adds explanations."""

    def parameter_groups(self) -> list[ParameterGroup]:
        """Return AdamW's parameter groups, each with its peak learning rate."""
        settings = self.settings
        return [
            {"params": list(self.parameters()), "lr": settings.learning_rate, "weight_decay": settings.weight_decay}
        ]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def max_thread_count(self) -> int | None:
        """Beyond this count, thread synchronization costs far more than the work on a loaded machine."""
        return None

    @property
    def prefers_cpu_bf16(self) -> bool:
        """Whether the matrix products are large enough to offset the cost of bf16 conversion on a CPU."""
        return False

    @contextlib.contextmanager
    def limit_threads(self) -> Iterator[None]:
        """Limit torch to `max_thread_count` threads within the context."""
        thread_count = torch.get_num_threads()
        torch.set_num_threads(min(thread_count, self.max_thread_count or thread_count))
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)

    def autocast(self) -> torch.autocast:
        precision, device_type = self.settings.precision, self.device.type
        if device_type == "cuda":
            prefers_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            prefers_bf16 = self.prefers_cpu_bf16 and cpu_has_bf16()
        return torch.autocast(
            device_type, torch.bfloat16, enabled=precision == "bf16" or (precision == "auto" and prefers_bf16)
        )


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def create_untrained_model(model_class: type[Model], settings: Mapping[str, object], dataset: Dataset | None) -> Model:
    """Return `model_class` with its pretrained weights, for inference. `dataset` is None if the class ignores it."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # The untrained layers are initialized near zero, and reproducibly.
        model = model_class.create(model_class.settings_class.create(settings), cast(Dataset, dataset), SplitReader([]))
    return model.to(get_default_device()).eval()
