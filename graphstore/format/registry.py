"""The registry of task formats."""

from graphstore.errors import get_registry_entry
from graphstore.format import kb, multihop, numeric
from graphstore.format.schema import TaskFormat

FORMATS = {"kb": kb.FORMAT, "numeric": numeric.FORMAT, "multihop": multihop.FORMAT}


def get_task_format(task: str) -> TaskFormat:
    """Return the format of `task`. Raise `InputError` for an unknown task."""
    return get_registry_entry("task", task, FORMATS)
