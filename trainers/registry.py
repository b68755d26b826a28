"""The registry of trainable tasks. Entries are `module:attribute` references, so listing them imports no torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from graphstore.errors import InputError, get_registry_entry
from graphstore.registry import import_reference

if TYPE_CHECKING:
    from graphstore.format.dataset import Dataset
    from trainers.metrics.scoring import Scoring
    from trainers.model import Model


class TaskEntry(NamedTuple):
    scoring: str
    pyg_converter: str
    models: Mapping[str, str]
    """By model name. The first is the task's default."""
    untrained_model: str = ""
    """The model that works without training, if any."""
    untrained_class: str = ""
    """The class that replaces that model's own without training, if any."""
    default_model_selector: str = ""
    """A function that returns the model that suits a data set better than the first, or None."""


TASKS = {
    "kb": TaskEntry(
        scoring="trainers.metrics.kb:SCORING",
        pyg_converter="trainers.views.graphs:convert_kb_row",
        models={
            "walker": "trainers.kb.walker.model:Walker",
            "rdas": "trainers.kb.rdas.model:Rdas",
            "planner": "trainers.kb.planner.model:Planner",
        },
        untrained_model="planner",
        default_model_selector="trainers.kb.defaults:select_default_model",
    ),
    "numeric": TaskEntry(
        scoring="trainers.metrics.numeric:SCORING",
        pyg_converter="trainers.views.graphs:convert_numeric_row",
        models={"qdgat": "trainers.numeric.qdgat.model:Qdgat"},
    ),
    "multihop": TaskEntry(
        scoring="trainers.metrics.multihop:SCORING",
        pyg_converter="trainers.views.graphs:convert_multihop_row",
        models={"chain": "trainers.multihop.chain.model:Chain", "cogqa": "trainers.multihop.cogqa.model:CogQA"},
        untrained_model="chain",
        untrained_class="trainers.multihop.chain.untrained:UntrainedChain",
    ),
}
MODELS = {task: entry.models for task, entry in TASKS.items()}


def get_task_entry(task: str) -> TaskEntry:
    return get_registry_entry("task", task, TASKS)


def get_scoring(task: str) -> Scoring:
    return import_reference(get_task_entry(task).scoring)


def get_default_model(task: str, dataset: Dataset | None = None) -> str:
    """Return the name of the model that `train` uses for `dataset`, or for most data sets of `task`."""
    entry = get_task_entry(task)
    selector = entry.default_model_selector
    return (dataset and selector and import_reference(selector)(dataset)) or next(iter(entry.models))


def get_untrained_model_class(task: str) -> type[Model]:
    """Import and return the model of `task` that answers without a run."""
    entry = get_task_entry(task)
    return import_reference(entry.untrained_class or entry.models[entry.untrained_model])


def is_custom_model(name: str) -> bool:
    """Whether `name` refers to a user-defined model, as `package.module:Class`."""
    return ":" in name


def get_model_class(task: str, name: str) -> type[Model]:
    """Import and return the built-in model `name` of `task`."""
    models = get_task_entry(task).models
    if name not in models:
        raise InputError(
            f"model {name!r} does not suit a {task} data set; choose from {', '.join(models)}, "
            "or name your own as package.module:Class"
        )
    return import_reference(models[name])
