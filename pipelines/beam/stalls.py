"""Detects a remote job that has stopped making progress.

Beam's own job service waits indefinitely for the bundle of a lost worker, and the launcher waits indefinitely for a job
service that has become unreachable. Every step writes a completion marker, so a live job changes its staging directory.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable

from graphstore.background import run_in_background
from graphstore.errors import HopgraphError, InputError
from pipelines.build.job import Job

TIMEOUT_VARIABLE = "HOPGRAPH_STALL_MINUTES"
DEFAULT_TIMEOUT_MINUTES = 30
_POLLS_PER_TIMEOUT = 10


def read_timeout_minutes() -> float:
    """Return the stall timeout from the environment. Raise `InputError` unless it is a positive number."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_MINUTES)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"{TIMEOUT_VARIABLE} must be a number of minutes above 0, not {text!r}")


def detect_stall(job: Job, on_stall: Callable[[HopgraphError], None]) -> contextlib.AbstractContextManager[None]:
    """Return a context that calls `on_stall` from a thread if the staged files of `job` stop changing."""
    timeout_minutes = read_timeout_minutes()

    def poll_staging(stop: threading.Event) -> None:
        file_sizes, last_change_time = None, time.monotonic()
        while not stop.wait(min(60 * timeout_minutes / _POLLS_PER_TIMEOUT, threading.TIMEOUT_MAX)):
            with contextlib.suppress(OSError, HopgraphError):  # The storage may recover before the timeout.
                if (new_file_sizes := job.staging.root.list_file_sizes()) != file_sizes:
                    file_sizes, last_change_time = new_file_sizes, time.monotonic()
            if time.monotonic() - last_change_time > 60 * timeout_minutes:
                message = (
                    f"the Beam job has written nothing to {job.out} for {timeout_minutes:g} minutes, so a worker is "
                    "probably lost; cancel the job in its runner and run the same command again to resume, "
                    f"or raise {TIMEOUT_VARIABLE} if the job is only queued or slow"
                )
                return on_stall(HopgraphError(message))

    return run_in_background(poll_staging)
