"""Beam's FnApiRunner with local worker processes, and the safety patches that it needs.

The patches apply to the whole process, so this module is used only in the child process of one build.
"""

import os
import shlex
import sys
import threading
from collections.abc import Callable

import apache_beam as beam
import grpc._server

from graphstore.errors import HopgraphError

_WORKER_EXIT_MESSAGE = "Worker subprocess exited with return code "


def bind_grpc_servers_to_loopback() -> None:
    """The runner's unauthenticated servers listen on `[::]:0`, which is hard-coded."""
    add_port = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda self, address: add_port(self, address.replace("[::]", "localhost"))


def _detect_dead_workers(on_worker_death: Callable[[HopgraphError], None]) -> None:
    """Beam raises in a thread when a worker process dies, and its main thread then waits indefinitely."""
    default_hook = threading.excepthook

    def handle_exception(arguments: threading.ExceptHookArgs) -> None:
        if (message := str(arguments.exc_value)).startswith(_WORKER_EXIT_MESSAGE):
            on_worker_death(
                HopgraphError(
                    f"a worker died (exit code {message.removeprefix(_WORKER_EXIT_MESSAGE)}), perhaps for lack of "
                    "memory; run the same command again to resume from the finished shards"
                )
            )
        default_hook(arguments)

    threading.excepthook = handle_exception


def configure_local_runner(worker_count: int, on_worker_death: Callable[[HopgraphError], None]) -> list[str]:
    """Apply the patches, and return the Beam options for `worker_count` workers. A single one runs in this process.

    `on_worker_death` is called from a background thread, and must end the process.
    """
    if worker_count == 1:
        return ["--runner=FnApiRunner", "--direct_running_mode=in_memory"]
    bind_grpc_servers_to_loopback()
    _detect_dead_workers(on_worker_death)
    # Each distinct resource hint is an environment, for which the runner would start `worker_count` more processes.
    beam.PTransform.get_resource_hints = lambda transform: {}
    # Beam starts workers with `python -m`, which would import a user's `pipelines` from the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"
    sys.executable = shlex.quote(sys.executable)  # Beam passes it to a shell without quotes.
    return ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", f"--direct_num_workers={worker_count}"]
