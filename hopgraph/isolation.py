"""Runs a build or a Ray driver in a child process.

Both modify global state and start further processes. Isolation leaves the caller unchanged, and if any of these
processes is interrupted or killed, the others are terminated.
"""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from graphstore.errors import HopgraphError
from graphstore.registry import import_reference

_LOG_FILE, _OUTCOME_FILE = "log", "outcome"
_OUTCOME_BYTES = 1 << 16
_LOG_TAIL_LINES = 60


class ChildExitError(RuntimeError):
    """The process ended with neither a result nor an error. The message is the end of its log."""


def _kill_process_group(group_id: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal.SIGKILL)


def _kill_child(child: subprocess.Popen[bytes]) -> None:
    if child.stdin and not child.stdin.closed:
        _kill_process_group(child.pid)
        child.wait()
        with contextlib.suppress(BrokenPipeError):
            child.stdin.close()


def _read_outcome(scratch_directory: str, returncode: int) -> tuple[Exception | None, Any]:
    from graphstore.worker_errors import decode_error

    if (outcome := Path(scratch_directory, _OUTCOME_FILE).read_bytes())[0]:
        error, result = pickle.loads(outcome)
        return error and decode_error(error), result
    if returncode < 0:
        return HopgraphError(f"the work was killed by signal {-returncode}; run the same command again"), None
    return ChildExitError(
        "\n".join(Path(scratch_directory, _LOG_FILE).read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:])
    ), None


@contextlib.contextmanager
def start_child_process(*initializer: str, show_log: bool = False) -> Iterator[Callable[..., Any]]:
    """Start a child process, and yield a function that calls one `module:function` in it and relays the outcome.

    `initializer` is a `module:function` and its arguments, which the child calls while it waits. With `show_log`, the
    child's output goes to standard error.
    """
    with tempfile.TemporaryDirectory(prefix="hopgraph-", ignore_cleanup_errors=True) as scratch_directory:
        # Preallocated, so that the child can report a full disk.
        Path(scratch_directory, _OUTCOME_FILE).write_bytes(bytes(_OUTCOME_BYTES))
        with Path(scratch_directory, _LOG_FILE).open("wb") as log:
            # -P keeps the working directory, with any `pipelines` or `trainers` of the user's, off the path.
            command = [
                sys.executable,
                "-P",
                "-c",
                f"from {__name__} import serve; serve()",
                scratch_directory,
                *initializer,
            ]
            output = 2 if show_log else log
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )

        def call_function(function: str, *arguments: object) -> Any:
            assert child.stdin
            try:
                with contextlib.suppress(BrokenPipeError):
                    child.stdin.write(pickle.dumps((function, arguments)))
                    child.stdin.flush()
                child.wait()
            finally:
                _kill_child(child)
            error, result = _read_outcome(scratch_directory, child.returncode)
            if error:
                raise error
            return result

        try:
            yield call_function
        finally:
            _kill_child(child)


def run_isolated(function: str, *arguments: object, show_log: bool = False) -> Any:
    with start_child_process(show_log=show_log) as call_function:
        return call_function(function, *arguments)


def exit_child_process(error: Exception | None, result: object = None) -> NoReturn:
    """Report `error` or `result`, and exit with all descendants. Any thread of the child process may call it."""
    from graphstore.worker_errors import encode_error

    with _exit_lock:
        with Path(sys.argv[1], _OUTCOME_FILE).open("r+b") as outcome:
            outcome.write(pickle.dumps((error and encode_error(error), result)))
        _kill_descendants()
        os._exit(0)


_exit_lock = threading.Lock()


def _kill_descendants() -> None:
    import psutil

    # Some of Ray's processes leave the process group.
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _exit_with_parent() -> None:
    os.read(0, 1)  # Returns when the parent's end of the pipe closes, however the parent died.
    with _exit_lock:
        _kill_descendants()
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        _kill_process_group(os.getpid())


def serve() -> None:
    scratch_directory, *initializer = sys.argv[1:]
    tempfile.tempdir = scratch_directory  # The parent deletes it, even if this process is killed.
    try:
        if initializer:
            import_reference(initializer[0])(*initializer[1:])
        if not sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            _exit_with_parent()
        function, arguments = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        result = import_reference(function)(*arguments)
    except Exception as error:
        exit_child_process(error)
    exit_child_process(None, result)
