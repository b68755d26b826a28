"""The checkpoint format: a safetensors file whose metadata holds the `TrainingState` as JSON."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath, copy_permissions
from trainers.custom_models import resolve_model_class
from trainers.model import Model
from trainers.training.run import ASSETS, LogEntry, Run

_MODEL_PREFIX, _OPTIMIZER_PREFIX = "model/", "optimizer/"


@dataclass
class TrainingState:
    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    """The consumed fraction of the training budget."""
    best_score: float = -1.0
    log: list[LogEntry] = field(default_factory=list)
    loss_sum: float = 0.0
    """The sum of the losses of the steps since the last entry of `log`."""

    @property
    def mean_loss(self) -> float:
        return self.loss_sum / (self.step - (self.log[-1]["step"] if self.log else 0))


def _write_tensors(file: StoragePath, tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> None:
    """Write through a file path, because serializing to bytes makes two more copies of all tensors."""
    # safetensors rejects tensors that share memory.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with file.write_atomically() as path:
        Path(path).touch()
        permissions = os.stat(path)
        try:
            safetensors.torch.save_file(copies, path, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {file}: {error}") from None
        copy_permissions(permissions, path)  # safetensors creates its file with mode 0600.


def save_checkpoint(
    file: StoragePath, model: Model, state: TrainingState, optimizer: torch.optim.Optimizer | None = None
) -> None:
    """Atomically write the weights of `model`, `state` and, if given, the moments of `optimizer` to `file`."""
    tensors = {_MODEL_PREFIX + name: tensor for name, tensor in model.state_dict().items()}
    for parameter_index, moments in (optimizer.state_dict()["state"] if optimizer else {}).items():
        tensors |= {f"{_OPTIMIZER_PREFIX}{parameter_index}/{name}": tensor for name, tensor in moments.items()}
    _write_tensors(file, tensors, {"state": json.dumps(dataclasses.asdict(state))})


def read_state(file: StoragePath) -> TrainingState:
    # safetensors reads metadata only from local paths. The header is an 8-byte length followed by JSON.
    with file.open() as stream:
        header_length = min(int.from_bytes(stream.read(8), "little"), stream.size())
        try:
            return TrainingState(**json.loads(json.loads(stream.read(header_length))["__metadata__"]["state"]))
        except ValueError, KeyError, TypeError:
            raise InputError(f"{file} is damaged: its metadata has no training state") from None


def restore_checkpoint(
    file: StoragePath, model: Model, optimizer: torch.optim.Optimizer | None = None
) -> TrainingState:
    """Load `file` into `model` and, if given, `optimizer`. Return the saved training state."""
    data = file.read_bytes()
    try:
        tensors = safetensors.torch.load(data)
        weight_names = (name for name in tensors if name.startswith(_MODEL_PREFIX))
        model.load_state_dict({name.removeprefix(_MODEL_PREFIX): tensors[name] for name in weight_names})
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise InputError(f"{file} is damaged: {' '.join(str(error).split())[:200]}") from None
    if optimizer:
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for path, tensor in tensors.items():
            if path.startswith(_OPTIMIZER_PREFIX):
                _, parameter_index, name = path.split("/")
                moments.setdefault(int(parameter_index), {})[name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return read_state(file)


def create_blank_model(run: Run) -> Model:
    """Instantiate the model of `run` without restoring a checkpoint."""
    model_class = resolve_model_class(run.description["task"], run.description["model"], run)
    (run.root / ASSETS).require_file()
    return model_class(model_class.settings_class.create(run.description["settings"]), (run.root / ASSETS).read_json())
