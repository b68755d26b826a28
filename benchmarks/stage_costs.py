"""The CPU time and the written bytes of each stage of a build, which runs on one worker in this process."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import psutil

import hopgraph
from benchmarks.common import print_table
from graphstore.registry import import_reference
from hopgraph.api import build
from pipelines.beam import transforms
from pipelines.build import job

_apply_function = transforms._apply_function


@dataclass
class StageCost:
    call_count: int = 0
    cpu_seconds: float = 0
    written_bytes: int = 0


_COSTS: dict[str, StageCost] = defaultdict(StageCost)


@contextlib.contextmanager
def _measure_stage(name: str) -> Iterator[None]:
    process, cost = psutil.Process(), _COSTS[name]
    start_time, start_bytes = time.process_time(), process.io_counters().write_chars
    yield
    cost.call_count += 1
    cost.cpu_seconds += time.process_time() - start_time
    cost.written_bytes += process.io_counters().write_chars - start_bytes


def _apply_measured_function(element: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    with _measure_stage(getattr(function, "__qualname__", str(function)).strip("_")):
        return _apply_function(element, function, *arguments)


def _call_in_process(function: str, *arguments: object) -> object:
    return import_reference(function)(*arguments)


def print_stage_costs(task: str, **keywords: object) -> None:
    """Run `hopgraph.build(task, **keywords)`, and print the costs. A stage with one call runs on one worker."""
    _COSTS.clear()
    start_time = time.process_time()
    with (
        mock.patch.object(build, "start_child_process", return_value=contextlib.nullcontext(_call_in_process)),
        mock.patch.object(transforms, "_apply_function", _apply_measured_function),
        mock.patch.object(job, "plan_job", _measure_stage("plan_job (launcher)")(job.plan_job)),
    ):
        hopgraph.build(task, workers=1, progress=False, **keywords)
    total_seconds = time.process_time() - start_time
    rows = [
        [name, cost.call_count, f"{cost.cpu_seconds:.1f} s", f"{cost.written_bytes / 1e6:,.0f} MB"]
        for name, cost in _COSTS.items()
    ]
    print_table(["stage", "calls", "CPU time", "written"], rows)
    serial_seconds = sum(cost.cpu_seconds for cost in _COSTS.values() if cost.call_count == 1)
    other_seconds = total_seconds - sum(cost.cpu_seconds for cost in _COSTS.values())
    print(
        f"\nOf {total_seconds:.1f} s, {serial_seconds / total_seconds:.1%} is in stages with one call, "
        f"and {other_seconds / total_seconds:.1%} is outside the stages, in Beam and the launcher."
    )
