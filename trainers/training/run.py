"""The layout of a run directory. This module does not import torch."""

import json
import logging
import os
import posixpath
import re
from typing import NotRequired, TypedDict, cast

from graphstore.errors import HopgraphError, InputError, format_excerpt
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import MANIFEST, RECIPE, BuildProvenance, check_format_version
from graphstore.io.output_directory import WORK_DIRECTORY, OutputDirectory
from graphstore.io.storage import StoragePath
from graphstore.paths import PathLike

FORMAT_VERSION = 1
DESCRIPTION = "run.json"
ASSETS = "assets.json"
BEST = "best.safetensors"
LAST = "last.safetensors"
METRICS = "metrics.jsonl"
STATUS = f"{WORK_DIRECTORY}/status.json"
_ALLOWED_LOCATION = re.compile(r"/|(s3|gs|gcs)://")
"""Runs are untrusted, and pyarrow passes other schemes to fsspec or Hadoop, which could contact any host."""


class DatasetDescription(BuildProvenance):
    """The location of a run's data set, and keys of its manifest."""

    location: str
    relative_location: str | None
    fingerprint: str


class RunDescription(TypedDict):
    """The content of run.json."""

    format_version: int
    task: str
    model: str
    model_folder: NotRequired[str]
    relative_model_folder: NotRequired[str | None]
    settings: dict[str, object]
    seed: int
    epochs: int
    max_minutes: float | None
    workers: int
    dev_from: str
    dataset: DatasetDescription


class StepMetrics(TypedDict):
    step: int
    epoch: float
    progress: float
    seconds: float
    loss: float


class LogEntry(StepMetrics):
    """A line of metrics.jsonl."""

    learning_rate: float
    dev: dict[str, float | None]
    best: bool


class TrainingStatus(StepMetrics):
    dev: dict[str, float | None]
    restarts: int


def read_description(root: StoragePath) -> RunDescription | None:
    """Return the description of the run in `root`, or None if it has none."""
    return cast(RunDescription | None, get_run_directory(root).read_marker())


def get_run_directory(root: StoragePath) -> OutputDirectory:
    return OutputDirectory(root, "run", DESCRIPTION, "|".join(map(re.escape, (ASSETS, BEST, LAST, METRICS))))


def read_status(root: StoragePath) -> TrainingStatus | None:
    """Return the progress of the active `train` in `root`. It is a file, so that workers on any host can write it."""
    return (root / STATUS).read_json() if (root / STATUS).is_file() else None


def get_relative_path(target: StoragePath, run_root: StoragePath) -> str | None:
    """Return the path of `target` relative to `run_root`, or None if their file systems or buckets differ."""
    if _split_bucket(target)[0] != _split_bucket(run_root)[0]:
        return None
    return posixpath.relpath(_split_bucket(target)[1], _split_bucket(run_root)[1])


def _split_bucket(location: StoragePath) -> tuple[str, str]:
    """Return `(scheme and bucket, absolute path)`. The first is empty for a local path."""
    bucket = "" if location.is_local else "/".join(location.uri.split("/")[:3])
    return bucket, location.uri.removeprefix(bucket) or "/"


def _contains_dataset(root: StoragePath, task: str) -> bool:
    """Whether `root` holds a data set, finished or not, that is not known to be of another task than `task`."""
    try:
        markers = [root / name for name in (MANIFEST, RECIPE) if (root / name).is_file()]
    except HopgraphError, OSError:  # No permission to list `root`.
        return False
    try:
        return any(marker.read_json()["task"] == task for marker in markers)
    except InputError:  # Damaged JSON, which `Dataset` reports.
        return True
    except KeyError, TypeError:  # Another program's file of the same name.
        return False


class Run:
    """The run directory at `path`. `description` is the content of its run.json."""

    def __init__(self, path: PathLike | StoragePath) -> None:
        self.root = StoragePath.from_path(path)
        description = read_description(self.root)
        if description is None:
            cause = f"no readable {DESCRIPTION}" if self.root.is_directory() else "no such directory"
            cause = "it is a data set" if (self.root / MANIFEST).is_file() else cause
            raise InputError(f"{self.root} is not a run: {cause}")
        check_format_version(self.root / DESCRIPTION, description, FORMAT_VERSION)
        self.description = description

    def resolve_relative_path(self, relative_path: str | None) -> list[StoragePath]:
        """Resolve a recorded path against the run's current directory: as spelled, then with symlinks resolved."""
        if not relative_path:
            return []
        bucket, path = _split_bucket(self.root)
        bases = dict.fromkeys([path] if bucket else [path, os.path.realpath(path)])
        return [
            StoragePath.from_path(bucket + posixpath.normpath(posixpath.join(base, relative_path))) for base in bases
        ]

    def _locate_dataset(self) -> StoragePath:
        """Prefer a data set at the recorded relative path, which belongs to this copy of the project."""
        recorded = self.description["dataset"]
        for root in self.resolve_relative_path(recorded["relative_location"]):
            if _contains_dataset(root, self.description["task"]):
                return root
        if not _ALLOWED_LOCATION.match(recorded["location"]):
            raise InputError(f"hopgraph does not follow a run to {format_excerpt(recorded['location'])}")
        return StoragePath.from_path(recorded["location"])

    def open_training_dataset(self) -> Dataset:
        """Open the data set that the run was trained on. A modified copy raises, with no fallback to the original."""
        try:
            dataset = Dataset(self._locate_dataset())
            if dataset.fingerprint != self.description["dataset"]["fingerprint"]:
                raise InputError(f"{dataset.root} has been built again with other content")
        except InputError as error:
            raise InputError(
                f"the run's data set is missing or has changed ({error}); name a DATASET after the run"
            ) from None
        return dataset

    def list_files(self) -> list[StoragePath]:
        return [self.root / name for name in (DESCRIPTION, ASSETS, BEST, LAST, METRICS)]

    def check_ready(self, dataset: Dataset | None) -> None:
        """Raise if `dataset` has another task or the run has no best checkpoint. Warn if training is incomplete."""
        if dataset and dataset.task != (task := self.description["task"]):
            raise InputError(f"{self.root} is a {task} run, and {dataset.root} a {dataset.task} data set")
        if not (self.root / BEST).is_file():
            raise InputError(f"{self.root} has no {BEST} yet; run its train command again to finish it")
        if (self.root / METRICS).is_file() and (progress := self.read_metrics()[-1]["progress"]) < 1:
            logging.getLogger("hopgraph").warning(f"the run is only {progress:.0%} done; its train command resumes it")

    def read_metrics(self) -> list[LogEntry]:
        try:
            return [json.loads(line) for line in (self.root / METRICS).read_bytes().splitlines()]
        except ValueError as error:
            raise InputError(f"{self.root / METRICS} is damaged: {error}") from None

    def summarize_training(self) -> dict[str, object]:
        log = self.read_metrics()
        best_entry = next(entry for entry in reversed(log) if entry["best"])
        return {
            "run": str(self.root),
            "model": self.description["model"],
            **{key: log[-1][key] for key in ("step", "epoch", "seconds", "loss")},
            "best_step": best_entry["step"],
            "dev": best_entry["dev"],
            "dev_from": self.description["dev_from"],
        }
