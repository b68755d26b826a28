"""The registry of build tasks. Options are imported separately, so that `--help` imports no heavy library."""

from typing import TYPE_CHECKING

from graphstore.registry import resolve_entry
from pipelines.options import TaskOptions

if TYPE_CHECKING:
    from pipelines.task import BuildTask

TASKS = {"kb": "pipelines.kb", "numeric": "pipelines.numeric", "multihop": "pipelines.multihop"}


def get_options_class(task: str) -> type[TaskOptions]:
    """Return the options class of `task`. Raise `InputError` for an unknown task."""
    return resolve_entry("task", task, {name: f"{package}.options:Options" for name, package in TASKS.items()})


def get_build_task(task: str) -> BuildTask:
    """Return the `BuildTask` of `task`. Raise `InputError` for an unknown task."""
    return resolve_entry("task", task, {name: f"{package}.task:TASK" for name, package in TASKS.items()})
