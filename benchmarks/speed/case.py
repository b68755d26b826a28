"""The definition of a benchmark row."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

MIN_PEER_RATIO = 2
"""The target speedup over the fastest peer."""


@dataclass(frozen=True)
class Measurement:
    """The result of work that times itself. Such work is run only once."""

    seconds: float
    fractions: Mapping[str, float] = field(default_factory=dict)


Work = Callable[[], object]


@dataclass(frozen=True)
class Baseline:
    """A `peer` does the same job, and a `floor` a part. If it takes half our time, the bottleneck is `bounds`."""

    name: str
    work: Work
    kind: Literal["peer", "floor"] = "floor"
    bounds: str | None = None


@dataclass(frozen=True)
class Trial:
    """One input, ready to be timed."""

    python: Work | None = None
    command: Sequence[object] = ()
    standard_input: str = ""
    exit_status: int = 0
    baselines: Sequence[Baseline] = ()
    before: Work = lambda: None
    """Runs, untimed, before each call and each command."""


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[int], Trial]
    """Creates the trial for a size, in the row's process."""
    sizes: tuple[int, ...]
    unit: str
    quick: Literal["all", "python", "no"] = "all"
    """The measurements that `--quick` runs, on the first size."""
    max_seconds: float | None = None
    min_ratio: float = MIN_PEER_RATIO
    max_fractions: Mapping[str, float] = field(default_factory=dict)
    has_command: bool = True
    """False where another row already times this command's start-up."""
    bound_by: str | None = None
    judged_by: Literal["python", "command"] = "python"


def measure_seconds(work: Work) -> float:
    start_time = time.perf_counter()
    work()
    return time.perf_counter() - start_time


def extrapolate_time[Item](work: Callable[[Item], object], items: Sequence[Item], max_seconds: float = 1.5) -> Work:
    """For a slow peer: run `work` on random `items` for `max_seconds`, and extrapolate the time to all of them."""

    def measure_sample() -> Measurement:
        order = random.Random(0).sample(range(len(items)), len(items))
        work(items[0])
        start_time, completed_count = time.perf_counter(), 0
        while completed_count < len(items) and time.perf_counter() - start_time < max_seconds:
            work(items[order[completed_count]])
            completed_count += 1
        return Measurement((time.perf_counter() - start_time) * len(items) / completed_count)

    return measure_sample
