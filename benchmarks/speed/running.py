"""Runs each row in a forked process, which inherits the imports and isolates crashes from the other rows."""

import contextlib
import gc
import multiprocessing
import os
import subprocess
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import psutil

from benchmarks.common import COMMAND, MissingResource, list_descendants, sum_resident_bytes
from benchmarks.speed.case import Case, Measurement, Trial, Work

TIMEOUT_SECONDS = 300
MAX_MEMORY_FRACTION = 0.5
"""The fraction of the machine's memory at which a row is stopped."""
_MAX_REPEATS, _REPEAT_SECONDS = 5, 0.6
_SAMPLE_INTERVAL_SECONDS, _SAMPLES_PER_LISTING = 0.02, 5


@dataclass
class Timing:
    kind: str
    """`python`, `command`, `peer` or `floor`."""
    name: str
    size: int
    seconds: float
    fractions: dict[str, float]
    bounds: str | None
    period: tuple[float, float]
    bytes_before: int
    peak_bytes: int | None = None


@dataclass
class Row:
    case: Case
    timings: list[Timing] = field(default_factory=list)
    skipped: str | None = None
    failed: str | None = None


def run_command(trial: Trial) -> None:
    arguments, keywords = [COMMAND, *map(str, trial.command)], {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    result = subprocess.run(arguments, input=trial.standard_input, text=True, **keywords)
    if result.returncode != trial.exit_status:
        raise RuntimeError(f"exit status {result.returncode}: {result.stderr.strip()}")


def _measure_minimum(work: Work, before: Work = lambda: None) -> Measurement:
    """Return the minimum time of `work`, which is repeated if it is short. `before` is not timed."""
    times: list[float] = []
    while len(times) < _MAX_REPEATS and sum(times) < _REPEAT_SECONDS:
        before()
        start_time = time.perf_counter()
        if isinstance(result := work(), Measurement):
            return result
        times.append(time.perf_counter() - start_time)
    return Measurement(min(times))


def _iterate_timings(case: Case, quick: bool) -> Iterator[Timing]:
    """Time the Python call on every size, and the command and the baselines on the last."""

    def measure(kind: str, name: str, *work: Work, bounds: str | None = None) -> Timing:
        bytes_before, start_time, measurement = (
            sum_resident_bytes([psutil.Process()]),
            time.monotonic(),
            _measure_minimum(*work),
        )
        return Timing(
            kind,
            name,
            size,
            measurement.seconds,
            dict(measurement.fractions),
            bounds,
            (start_time, time.monotonic()),
            bytes_before,
        )

    for size in case.sizes[: 1 if quick else None]:
        trial = case.prepare(size)
        if trial.python:
            yield measure("python", "Python", trial.python, trial.before)
    if trial.command and case.has_command and not (quick and case.quick == "python"):
        yield measure("command", "command", lambda: run_command(trial), trial.before)
    for baseline in trial.baselines:
        yield measure(baseline.kind, baseline.name, baseline.work, bounds=baseline.bounds)


def _run_in_child(case: Case, quick: bool, parent: Connection) -> None:
    os.dup2(2, 1)  # Standard output is for the tables.
    gc.freeze()  # Otherwise each collection would traverse the modules that other rows import.
    try:
        for timing in _iterate_timings(case, quick):
            parent.send(timing)
    except MissingResource as reason:
        parent.send(("skipped", str(reason)))
    except Exception as error:
        traceback.print_exc()
        parent.send(("failed", f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"))


def _find_peak_memory(timing: Timing, samples: list[tuple[float, int, int]]) -> int | None:
    """Return the peak memory of a command's processes, or the increase that a call and its children cause."""
    start_time, end_time = timing.period
    period_samples = [
        (process_bytes, child_bytes)
        for sample_time, process_bytes, child_bytes in samples
        if start_time <= sample_time <= end_time
    ]
    if timing.kind == "command":
        return max((child_bytes for _, child_bytes in period_samples), default=None)
    return max(
        (max(process_bytes - timing.bytes_before, 0) + child_bytes for process_bytes, child_bytes in period_samples),
        default=None,
    )


def run_case(case: Case, quick: bool) -> Row:
    row, context = Row(case), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run_in_child, args=(case, quick, sender))
    child.start()
    sender.close()
    process, children, samples = psutil.Process(child.pid), [], []
    deadline, max_bytes = time.monotonic() + TIMEOUT_SECONDS, MAX_MEMORY_FRACTION * psutil.virtual_memory().total
    try:
        while child.is_alive() or receiver.poll():
            children = children if len(samples) % _SAMPLES_PER_LISTING else list_descendants(process)
            samples.append((time.monotonic(), sum_resident_bytes([process]), sum_resident_bytes(children)))
            if sum(samples[-1][1:]) > max_bytes or samples[-1][0] > deadline:
                row.failed = f"stopped at {TIMEOUT_SECONDS} s or {max_bytes / 1e9:.0f} GB"
                break
            if receiver.poll(_SAMPLE_INTERVAL_SECONDS):
                if isinstance(message := receiver.recv(), Timing):
                    message.peak_bytes = _find_peak_memory(message, samples)
                    row.timings.append(message)
                else:
                    setattr(row, *message)
    except EOFError:
        child.join(5)
        if child.exitcode:
            row.failed = f"its process ended with status {child.exitcode}"
    finally:
        for member in [*list_descendants(process), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        child.join()
    return row
