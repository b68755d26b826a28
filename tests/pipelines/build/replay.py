"""Records the stage calls of a real build, and replays one as two copies that are paused and killed.

A file operation is an atomic rename or a deletion. Between two of them, a copy changes only its own temporary files.
A kill raises an exception, and the directory is then restored to its state at that moment, which undoes any clean-up.
"""

import concurrent.futures
import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from apache_beam.runners.worker import statesampler

import hopgraph
from graphstore.io.output_directory import HEARTBEAT, OWNER, WORK_DIRECTORY
from graphstore.io.storage import PARTIAL_PREFIX, StoragePath
from pipelines.beam import build, transforms

_STAGED_TABLE = re.compile(r"/[0-9a-f]{16}/(receipts/.*|[^/]*\.arrow)$")


@functools.lru_cache(4096)
def _read_version(path, *_version):
    return Path(path).read_bytes()


def read_state(root):
    """Return the content of each file below `root`, by absolute path."""
    state = {}
    for entry in os.scandir(root) if os.path.isdir(root) else ():
        if entry.is_dir():
            state |= read_state(entry.path)
        else:
            status = entry.stat()
            state[entry.path] = _read_version(entry.path, status.st_ino, status.st_mtime_ns, status.st_size)
    return state


def restore_state(root, state):
    """Give `root` the files of `state`. The work directory is moved aside and back, which is faster than deletion."""
    work_directory, saved_directory = f"{root}/{WORK_DIRECTORY}", f"{root}-saved"
    is_needed = any(path.startswith(work_directory) for path in state)
    if os.path.isdir(work_directory) and not is_needed and not os.path.isdir(saved_directory):
        os.rename(work_directory, saved_directory)
    elif is_needed and not os.path.isdir(work_directory) and os.path.isdir(saved_directory):
        os.makedirs(root, exist_ok=True)
        os.rename(saved_directory, work_directory)
    current = read_state(root)
    for path in current.keys() - state.keys():
        os.unlink(path)
    for directory, _, _ in os.walk(root, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    for path, content in state.items():
        if current.get(path) != content:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).unlink(missing_ok=True)  # It may be memory-mapped, or a hard link.
            Path(path).write_bytes(content)


def drop_temporary_files(state):
    return {path: content for path, content in state.items() if PARTIAL_PREFIX not in path}


@dataclass
class StageCall:
    label: str
    run: Callable
    result: object
    before: dict
    after: dict

    @property
    def change_count(self):
        return len(self.before.items() ^ self.after.items())


def record_build(task, out, **keywords):
    """Build a data set, and return for each stage the call that changed the most files. The commit is the last."""
    calls = {}

    def record_calls(function):
        def call_and_record(*arguments):
            label, before = statesampler.get_current_tracker().current_state().name.step_name, read_state(out)
            result = function(*arguments)
            call = StageCall(label, lambda: function(*arguments), result, before, read_state(out))
            calls[label] = max(calls.get(label, call), call, key=lambda call: call.change_count)
            return result

        return call_and_record

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transforms, "run_stage", record_calls(transforms.run_stage))
        patch.setattr(build, "commit_dataset", record_calls(build.commit_dataset))
        hopgraph.build(task, out=out, workers=1, progress=False, **keywords)
    for call in calls.values():  # Replay as a job that has outlived its command.
        call.before, call.after = (
            {path: content for path, content in state.items() if not path.endswith((OWNER, HEARTBEAT))}
            for state in map(drop_temporary_files, (call.before, call.after))
        )
    commit = calls["Commit"]  # It deletes the staged tables without reading them, and restoring them is slow.
    commit.before = {path: content for path, content in commit.before.items() if not _STAGED_TABLE.search(path)}
    return list(calls.values())


class KilledError(BaseException):
    pass


def _submit_synchronously(_executor, function, /, *arguments, **keywords):
    future = concurrent.futures.Future()
    try:
        future.set_result(function(*arguments, **keywords))
    except Exception as error:
        future.set_exception(error)
    return future


class Replayer:
    """Runs copies of a stage call in this thread. A copy is paused by running the other one inside its hook."""

    def __init__(self, root, patch):
        self.root, self._hooks = str(root), []
        patch.setattr(concurrent.futures.ThreadPoolExecutor, "submit", _submit_synchronously)
        patch.setattr(os, "replace", self._intercept(os.replace))
        for name in ("delete", "delete_directory", "delete_if_empty"):
            patch.setattr(StoragePath, name, self._intercept(getattr(StoragePath, name)))
        for module in [module for name, module in sys.modules.items() if name.startswith("pipelines.")]:
            for name in [name for name, value in vars(module).items() if isinstance(value, threading.Lock)]:
                patch.setattr(module, name, threading.RLock())  # The copies stand for separate processes.

    def _intercept(self, operation):
        def run_operation(*paths):
            if self._hooks and str(paths[-1]).startswith(self.root):
                self._hooks[-1]()
            return operation(*paths)

        return run_operation

    def run_copy(self, call, before_operation=lambda index: None):
        """Return the result of `call`, and its number of file operations."""
        operation_count = 0

        def run_hook():
            nonlocal operation_count
            operation_count += 1
            before_operation(operation_count - 1)

        self._hooks.append(run_hook)
        try:
            return call.run(), operation_count
        finally:
            self._hooks.pop()

    def run_killed_copy(self, call, kill_index):
        """Run `call`, and kill it before its file operation `kill_index`, if it has that many."""
        states = []

        def kill(index):
            if index >= kill_index:
                states.append(read_state(self.root))
                raise KilledError

        with contextlib.suppress(KilledError):
            self.run_copy(call, kill)
        if states:
            restore_state(self.root, states[0])
