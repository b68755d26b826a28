"""Instrumentation of the unmodified training loop and encoders."""

import collections
import contextlib
import re
import signal
import time
from collections.abc import Iterator
from types import FrameType
from unittest import mock

import pyarrow as pa
import torch
from torch.utils.module_tracker import ModuleTracker

import hopgraph
from benchmarks.speed.case import Measurement, measure_seconds
from trainers.encoders.encoder import Encoder
from trainers.model import Model
from trainers.training import loop

_SAMPLE_SECONDS = 0.001
_BATCHING_CODE = re.compile(
    r"/trainers/.*/(batching|words|hints|overlap|relation_nodes)\.py:|/trainers/encoders/encoder\.py:tokenize$"
)
"""Matches the code that converts rows to arrays, as `file:function`."""


class EncoderCalls:
    """Records the input shapes of the layers of a model's encoders, outside the backward pass."""

    def __init__(self, model: Model) -> None:
        self.model, self.is_recording, self.tracker = model, False, ModuleTracker()
        self.calls: list[tuple[torch.nn.Module, torch.Size]] = []
        for encoder in (part for part in model.modules() if isinstance(part, Encoder)):
            for layer in encoder.network.encoder.layer:
                layer.register_forward_pre_hook(self._record_call)

    def _record_call(self, layer: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        if self.is_recording and not self.tracker.is_bw:
            self.calls.append((layer, arguments[0].shape))

    @contextlib.contextmanager
    def record_calls(self) -> Iterator[None]:
        self.is_recording = True
        yield
        self.is_recording = False

    def replay_call(self, call: tuple[torch.nn.Module, torch.Size]) -> None:
        layer, shape = call
        with self.model.limit_threads(), torch.set_grad_enabled(self.model.training):
            with self.model.autocast():
                output = layer(torch.ones(shape, requires_grad=self.model.training))
            if self.model.training:
                output.sum().backward()


class StackSampler:
    """Measures the time that the main thread spends on batching, by sampling its stack every millisecond."""

    def __init__(self) -> None:
        self.seconds, self._last_sample_time = 0.0, 0.0
        self._is_batching_by_code: dict[object, bool] = {}

    def _take_sample(self, _: int, frame: FrameType | None) -> None:
        # A signal waits for compiled code to return, so each sample covers the time since the previous one.
        elapsed_seconds, self._last_sample_time = time.perf_counter() - self._last_sample_time, time.perf_counter()
        while frame:
            code, frame = frame.f_code, frame.f_back
            if code not in self._is_batching_by_code:
                self._is_batching_by_code[code] = bool(_BATCHING_CODE.search(f"{code.co_filename}:{code.co_name}"))
            if self._is_batching_by_code[code]:
                self.seconds += elapsed_seconds
                return

    @contextlib.contextmanager
    def sample_stacks(self) -> Iterator[None]:
        signal.signal(signal.SIGALRM, self._take_sample)
        self._last_sample_time = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


class InstrumentedTrainer(loop.Trainer):
    """`wait_seconds` is the time for which the loop has been blocked on its next batch."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.wait_seconds, self.step_seconds, self.steps = 0.0, 0.0, 0
        self.sampler, self.encoders = StackSampler(), EncoderCalls(self.model)
        self.last_rows: collections.deque[pa.RecordBatch] = collections.deque(maxlen=3)

    def iterate_batches(self) -> Iterator[pa.RecordBatch | None]:
        batches = super().iterate_batches()
        while True:
            start_time, rows = time.perf_counter(), next(batches)
            self.wait_seconds += time.perf_counter() - start_time
            yield rows

    def train_step(self, rows: pa.RecordBatch | None) -> loop.Clock:
        step, result = super().train_step, []
        with self.sampler.sample_stacks(), self.encoders.record_calls():
            self.step_seconds += measure_seconds(lambda: result.append(step(rows)))
        self.steps += 1
        self.last_rows.append(rows)
        return result[0]

    def get_measurement(self) -> Measurement:
        total = self.wait_seconds + self.step_seconds
        return Measurement(
            total / self.steps, {"waiting": self.wait_seconds / total, "batching": self.sampler.seconds / total}
        )


def run_instrumented_training(dataset: object, **keywords: object) -> InstrumentedTrainer:
    trainers: list[InstrumentedTrainer] = []
    with mock.patch.object(
        loop, "Trainer", lambda *arguments: trainers.append(InstrumentedTrainer(*arguments)) or trainers[0]
    ):
        hopgraph.train(dataset, no_ray=True, progress=False, **keywords)
    return trainers[0]
