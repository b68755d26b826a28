"""The arguments of `train` and `predict`, validated as far as possible without importing torch."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from graphstore.errors import InputError, validate_integer
from graphstore.io.storage import StoragePath

CHECKPOINT_MINUTES = 5.0


@dataclass(frozen=True)
class Compute:
    """The requested compute resources. A field that is None is resolved from the available nodes."""

    workers: int | None = None
    gpus_per_worker: float | None = None
    ray_address: str | None = None
    no_ray: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None:
            validate_integer("--workers", self.workers, 1)
        if self.gpus_per_worker is not None and not (self.gpus_per_worker == 0 or 0.01 <= self.gpus_per_worker <= 1):
            raise InputError(
                f"--gpus-per-worker must be 0, or from 0.01 to 1, not {self.gpus_per_worker}; "
                "for more GPUs, raise --workers"
            )
        for name, is_set in (("--workers", self.workers not in (None, 1)), ("--ray-address", self.ray_address)):
            if self.no_ray and is_set:
                raise InputError(f"--no-ray works in this one process; drop it, or drop {name}")
        # Ray Train does not work through ray://, and `local` would start a Ray that other hosts can reach.
        if self.ray_address is not None and not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", self.ray_address):
            raise InputError(
                f"--ray-address takes auto or the head's HOST:PORT, not {self.ray_address!r}; "
                "from outside the cluster, send this command to it with `ray job submit`"
            )


@dataclass(frozen=True)
class TrainRequest:
    dataset: StoragePath
    out: StoragePath
    model: str | None = None
    model_folder: str | None = None
    """The directory from which a custom model is imported."""
    settings: Mapping[str, object] = field(default_factory=dict)
    encoder: str | None = None
    epochs: int | None = None
    max_minutes: float | None = None
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    seed: int = 0
    overwrite: bool = False
    started_at: float = field(default_factory=time.time)
    """The Unix time at which the command started."""

    def __post_init__(self) -> None:
        validate_integer("--seed", self.seed, 0)
        if self.epochs is not None:
            validate_integer("--epochs", self.epochs, 1)
        for name, minutes in (("--max-minutes", self.max_minutes), ("--checkpoint-minutes", self.checkpoint_minutes)):
            if minutes is not None and not 0 < minutes < math.inf:
                raise InputError(f"{name} must be above 0, not {minutes}")
