"""Resolves the arguments of `ask` to a model, build options, and the data set with the KB or corpus."""

import functools
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import MANIFEST, RECIPE
from graphstore.io.storage import StoragePath
from graphstore.paths import PathLike
from hopgraph.dataset_differences import list_dataset_differences
from pipelines.options import TaskOptions
from trainers.registry import get_task_entry, get_untrained_model_class
from trainers.training.run import DESCRIPTION, Run

if TYPE_CHECKING:
    from trainers.model import Model

log = logging.getLogger("hopgraph")


def is_dataset(path: PathLike | StoragePath) -> bool:
    return any((StoragePath.from_path(path) / name).is_file() for name in (MANIFEST, RECIPE))


class ModelSource:
    """The run or data set at `path`. `dataset` overrides a run's data set; `settings` apply without a run."""

    def __init__(self, path: PathLike, dataset: PathLike | None, settings: Mapping[str, object]) -> None:
        root, self.settings = StoragePath.from_path(path), settings
        has_run = not is_dataset(root)
        if has_run and (root.is_file() or root.is_directory()) and not (root / DESCRIPTION).is_file():
            raise InputError(
                f"{root} is not a run or a data set; to ask documents, first: hopgraph build multihop --corpus ..."
            )
        self.run = Run(root) if has_run else None
        if self.run and settings:
            raise InputError("--set is for asking a data set with no run; a run keeps the settings it was trained with")
        if not self.run and dataset is not None:
            raise InputError(f"{root} is a data set; --dataset goes with a run")
        self._explicit_dataset = None if self.run and dataset is None else Dataset(root if dataset is None else dataset)

        self.task: str = self.run.description["task"] if self.run else self.dataset.task
        self.model_name = self.run.description["model"] if self.run else get_task_entry(self.task).untrained_model
        if self.run:
            self.run.check_ready(self._explicit_dataset)
        if self.run and self._explicit_dataset:
            for warning in list_dataset_differences(self.run.description["dataset"], self.dataset, "train"):
                log.warning(warning)

    def require_model(self) -> None:
        """Raise `InputError` for a data set whose task has no model that works without training."""
        if not self.model_name:
            raise InputError(
                f"{self.dataset.root} is a {self.task} data set, which needs a trained model: "
                "run hopgraph train DATASET --out RUN, and name RUN instead"
            )

    def load_options[OptionsT: TaskOptions](self, options_class: type[OptionsT]) -> OptionsT:
        """Return the options that the data set was built with."""
        manifest = self.run.description["dataset"] if self.run and not self._explicit_dataset else self.dataset.manifest
        return options_class.create({}, manifest["options"]).pin_models(manifest)

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Opened lazily, so that questions with a context do not need it."""
        if self._explicit_dataset:
            return self._explicit_dataset
        assert self.run, "either a run or a data set was given"
        try:
            return self.run.open_training_dataset()
        except InputError as error:
            raise InputError(str(error).replace("a DATASET after the run", "one with --dataset")) from None

    def load_model(self) -> Model:
        """Return the model, not yet bound to a data set."""
        from trainers.inference.evaluation import restore_best_model
        from trainers.model import create_untrained_model

        if self.run:
            return restore_best_model(self.run)
        return create_untrained_model(get_untrained_model_class(self.task), self.settings, self.dataset)
