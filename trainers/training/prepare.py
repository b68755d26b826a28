"""Launcher-side setup of a run: validation, the run description, and the checkpoint of step 0."""

import math
import os
from dataclasses import dataclass

import torch

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.io.lease import DirectoryLease
from graphstore.io.output_directory import CHECKSUMS_KEY
from graphstore.io.overwrite import OverwritePolicy
from graphstore.io.storage import StoragePath
from trainers.custom_models import ModelCode, import_custom_model, resolve_model_class
from trainers.registry import get_default_model
from trainers.training import checkpoint
from trainers.training.request import TrainRequest
from trainers.training.run import (
    ASSETS,
    BEST,
    FORMAT_VERSION,
    LAST,
    METRICS,
    RunDescription,
    get_relative_path,
    get_run_directory,
    read_description,
)
from trainers.training.validation_split import has_dev, select_train_and_dev

_MIN_EPOCHS, _MAX_EPOCHS = 3, 100


@dataclass(frozen=True)
class TrainingPlan:
    """The arguments that are sent to each training worker."""

    lease: DirectoryLease
    dataset: StoragePath
    train: SplitReader
    dev: SplitReader
    started_at: float
    checkpoint_seconds: float
    code: ModelCode | None = None
    restarts: int = 0
    """The number of restarts after a worker failure."""

    @property
    def out(self) -> StoragePath:
        return self.lease.root


def count_steps_per_epoch(row_count: int, worker_count: int, batch_size: int) -> int:
    return math.ceil(math.ceil(row_count / worker_count) / batch_size)


def _list_differences(previous: RunDescription, requested: RunDescription) -> list[str]:
    """Return the names of the options that prevent resuming the run `previous` as the run `requested`."""
    changed_keys = [
        key
        for key in ("model", "seed", "epochs", "max_minutes", "workers", "settings")
        if previous.get(key) != requested.get(key)
    ]
    has_same_data = previous.get("dataset", {}).get("fingerprint") == requested["dataset"]["fingerprint"]
    return [key.replace("_", "-") for key in changed_keys] + ([] if has_same_data else ["data"])


def _has_progress(root: StoragePath) -> bool:
    return (root / BEST).is_file() or ((root / LAST).is_file() and checkpoint.read_state(root / LAST).step > 0)


def find_resumable_run(request: TrainRequest) -> RunDescription | None:
    """Return the description of the run in `request.out`, or None if it has no progress or is to be overwritten."""
    previous = read_description(request.out)
    return previous if previous and not request.overwrite and _has_progress(request.out) else None


def _check_replaced_files(request: TrainRequest, dataset: Dataset) -> None:
    directory = get_run_directory(request.out)
    if directory.read_marker() and not directory.has_checksums():
        # Checksums are optional in format 1, where the description alone identifies the run's files.
        directory.record_checksums(
            {path: (request.out / path).compute_sha256() for path in directory.list_format_paths()}
        )
    # The encoder or the word vectors may be a local file, given by --encoder or as a setting.
    candidate_paths = [
        value for value in (request.encoder, *request.settings.values()) if isinstance(value, str | os.PathLike)
    ]
    inputs = [*dataset.list_files(), *(StoragePath.from_path(path) for path in candidate_paths if os.path.isfile(path))]
    directory.check_replaceable((ASSETS, BEST, LAST, METRICS), OverwritePolicy(request.overwrite, inputs))


def prepare_run(request: TrainRequest, lease: DirectoryLease, worker_count: int) -> TrainingPlan:
    """Initialize the run of `request` in the directory of `lease`, or validate that it can be resumed there."""
    dataset = Dataset(request.dataset)
    model_name = request.model or get_default_model(dataset.task, dataset)
    import_custom_model(model_name, request.model_folder)
    model_class = resolve_model_class(dataset.task, model_name)
    encoder_setting = {model_class.settings_class.ENCODER_SETTING: request.encoder} if request.encoder else {}
    settings = model_class.settings_class.create({**encoder_setting, **request.settings})
    train, dev = select_train_and_dev(dataset, settings.dev_rows, request.seed)
    epochs_for_steps = round(settings.steps / count_steps_per_epoch(len(train), worker_count, settings.batch_size))
    description: RunDescription = {
        "format_version": FORMAT_VERSION,
        "task": dataset.task,
        "model": model_name,
        "settings": settings.model_dump(),
        "seed": request.seed,
        "epochs": request.epochs or min(max(epochs_for_steps, _MIN_EPOCHS), _MAX_EPOCHS),
        "max_minutes": request.max_minutes,
        "workers": worker_count,
        "dev_from": "dev" if has_dev(dataset) else "train",
        "dataset": {
            "location": str(dataset.root),
            "relative_location": get_relative_path(dataset.root, request.out),
            "fingerprint": dataset.manifest["fingerprint"],
            "options": dataset.manifest["options"],
            "inputs": dataset.manifest["inputs"],
            "versions": dataset.manifest["versions"],
        },
    }
    if request.model_folder:
        description["model_folder"] = request.model_folder
        description["relative_model_folder"] = get_relative_path(
            StoragePath.from_path(request.model_folder), request.out
        )
    if previous := find_resumable_run(request):
        # Settings that were added after the run started have their default values.
        previous["settings"] = model_class.settings_class.model_construct().model_dump() | previous.get("settings", {})
        if differences := _list_differences(previous, description):
            raise InputError(
                f"{request.out} holds a run that differs in {', '.join(differences)}; "
                "change --out, or pass --overwrite to replace it"
            )
        if not (request.out / LAST).is_file():
            raise InputError(f"{request.out} holds a run with no {LAST} to resume; pass --overwrite to replace it")
        if checkpoint.read_state(request.out / LAST).progress < 1:
            _check_replaced_files(request, dataset)
    else:
        _check_replaced_files(request, dataset)
        torch.manual_seed(request.seed)
        model = model_class.create(settings, dataset, train)
        lease.file(LAST).delete()  # This prevents resuming from the files of a previous run.
        get_run_directory(request.out).start({**description, CHECKSUMS_KEY: {}}, completion_file=BEST)
        lease.file(ASSETS).write_json(model.assets)
        checkpoint.save_checkpoint(lease.file(LAST), model, checkpoint.TrainingState())
    return TrainingPlan(lease, dataset.root, train, dev, request.started_at, 60 * request.checkpoint_minutes)
