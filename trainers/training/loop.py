"""The training loop. Every worker runs it, under Ray Train or in the calling process."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch

from graphstore.errors import HopgraphError
from graphstore.format.dataset import Dataset
from graphstore.io.filesystems import StoreError
from graphstore.io.storage import format_json
from trainers.inference.predictor import run_model
from trainers.metrics.scoring import get_metric
from trainers.registry import get_scoring
from trainers.training import checkpoint
from trainers.training.distributed import DistributedContext
from trainers.training.prepare import TrainingPlan, count_steps_per_epoch
from trainers.training.run import BEST, LAST, METRICS, STATUS, Run, StepMetrics

_LOCAL_STATUS_INTERVAL_SECONDS, _REMOTE_STATUS_INTERVAL_SECONDS = 1.5, 10
"""All ranks wait while rank 0 writes the status file."""
_PREFETCH_STEPS = 64
"""Reading of the next epoch starts this many steps before the current epoch ends."""
_MAX_EVALUATION_TIME_FRACTION = 0.05
"""With --max-minutes, evaluations are skipped to keep them near or below this fraction of the time."""

type CheckpointCallback = Callable[[StepMetrics], None]
"""Called on every rank after each checkpoint, with the training metrics."""


class Clock(NamedTuple):
    """The time-based decisions of a step. Rank 0 makes them for all ranks."""

    elapsed_fraction: float = 0.0
    can_evaluate: bool = False
    is_checkpoint_due: bool = False


def compute_learning_rate_factor(progress: float, warmup: float) -> float:
    """Linear warmup to 1 at `progress == warmup`, then linear decay to 0 at `progress == 1`."""
    return progress / warmup if progress < warmup else max(1 - progress, 0) / (1 - warmup)


def compute_standard_error(values: Sequence[float]) -> float:
    return float(np.std(values)) / math.sqrt(len(values)) if values else 0.0


class Trainer:
    """One rank's model, optimizer and data, restored from the last checkpoint of `plan`."""

    def __init__(self, plan: TrainingPlan, context: DistributedContext) -> None:
        self.plan, self.context = plan, context
        self.run = Run(plan.out)
        self.dataset = Dataset(plan.dataset)
        self.scoring = get_scoring(self.dataset.task)
        self.model = checkpoint.create_blank_model(self.run).to(context.device)
        self.model.bind(self.dataset)
        self.settings = self.model.settings
        groups = self.model.parameter_groups()
        for group in groups:
            group["params"] = [parameter for parameter in group["params"] if parameter.requires_grad]
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.optimizer = torch.optim.AdamW(map(dict, groups), fused=True)
        self.peak_learning_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.state = checkpoint.restore_checkpoint(plan.out / LAST, self.model, self.optimizer)
        self.batch_loss = context.wrap_model(self.model)
        self.dev_batches = list(
            plan.dev.select_rank(context.rank, context.world_size).read_batches(self.settings.batch_size)
        )
        self.epoch_steps = count_steps_per_epoch(len(plan.train), context.world_size, self.settings.batch_size)
        self.total_steps = self.epoch_steps * self.run.description["epochs"]

        self.start_time = time.monotonic() - self.state.seconds
        max_seconds = 60 * (self.run.description["max_minutes"] or math.inf)
        # Startup counts against --max-minutes, up to half of it. 2% is reserved for shutdown.
        self.budget_seconds = 0.98 * max_seconds - min(max(time.time() - plan.started_at, 0), max_seconds / 2)
        self.evaluation_seconds = 0.0
        self.next_evaluation_seconds = 0.0
        self.last_checkpoint_time = time.monotonic()

    def iterate_batches(self) -> Iterator[pa.RecordBatch | None]:
        """Yield this rank's batch for each remaining step, or None if its shard of an epoch ends one step early."""
        first_epoch, start_step = divmod(self.state.step, self.epoch_steps)
        epoch_batches = self.prefetch_epoch(first_epoch)
        for epoch in itertools.count(first_epoch):
            batches = itertools.islice(itertools.chain(epoch_batches, [None]), start_step, self.epoch_steps)
            yield from itertools.islice(batches, max(self.epoch_steps - start_step - _PREFETCH_STEPS, 1))
            epoch_batches, start_step = self.prefetch_epoch(epoch + 1), 0
            yield from batches

    def prefetch_epoch(self, epoch: int) -> Iterator[pa.RecordBatch]:
        seed, context = (self.run.description["seed"], epoch), self.context
        return self.plan.train.read_shuffled_batches(
            self.settings.batch_size, seed, context.rank, context.world_size, together=self.model.batch_group_column
        )

    def read_clock(self) -> Clock:
        """Return zeros on all ranks but 0, so that a sum over ranks broadcasts the clock of rank 0."""
        seconds = self.state.seconds = time.monotonic() - self.start_time
        if not self.context.is_main_process:
            return Clock()
        return Clock(
            elapsed_fraction=(seconds + self.evaluation_seconds) / self.budget_seconds,  # With the final evaluation.
            can_evaluate=self.budget_seconds == math.inf or seconds >= self.next_evaluation_seconds,
            is_checkpoint_due=time.monotonic() - self.last_checkpoint_time >= self.plan.checkpoint_seconds,
        )

    def train_step(self, rows: pa.RecordBatch | None) -> Clock:
        """Update the weights with the mean gradient over the rows of all ranks, and return the clock of rank 0."""
        state, context = self.state, self.context
        # With one seed per step, a resumed run draws the same dropout masks as an uninterrupted one.
        seed = np.random.SeedSequence([self.run.description["seed"], state.step, context.rank]).generate_state(1)
        torch.default_generator.manual_seed(int(seed[0]))
        if context.device.type == "cuda":
            torch.cuda.manual_seed(int(seed[0]))
        self.optimizer.zero_grad()
        self.model.progress = state.progress
        local_loss = self.batch_loss(rows)
        local_loss.backward()
        loss, row_count, elapsed_fraction, *flags = context.all_reduce_sum(
            [local_loss.item(), 0 if rows is None else rows.num_rows, *self.read_clock()]
        )
        if not math.isfinite(loss):
            raise HopgraphError(f"the loss became {loss} at step {state.step}; lower learning_rate with --set")
        for parameter in self.parameters:
            if parameter.grad is None:  # AdamW would skip its weight decay and its moments.
                parameter.grad = torch.zeros_like(parameter)
        gradients = [cast(torch.Tensor, parameter.grad) for parameter in self.parameters]
        # DDP has divided by world_size, but the ranks' batches may differ in size.
        torch._foreach_div_(gradients, row_count / context.world_size)
        torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=True)
        state.step += 1
        progress = min(max(state.step / self.total_steps, elapsed_fraction, state.progress), 1.0)
        factor = compute_learning_rate_factor((state.progress + progress) / 2, self.settings.warmup)
        for group, peak_learning_rate in zip(self.optimizer.param_groups, self.peak_learning_rates, strict=True):
            group["lr"] = peak_learning_rate * factor
        self.optimizer.step()
        state.progress = progress
        state.loss_sum += loss / row_count
        return Clock(elapsed_fraction, *map(bool, flags))

    def evaluate_dev(self) -> None:
        """Score the dev rows, append the result to the log, and save the weights if they are the best."""
        self.model.eval()
        local_scores = [
            row
            for rows in self.dev_batches
            for row in self.scoring.score_rows(rows, run_model(self.model, self.dataset.task, rows))
            if row is not None
        ]
        self.model.train()
        scores = self.context.all_gather_items(local_scores)
        dev = self.scoring.average_scores(scores)
        state, score = self.state, sum(value or 0.0 for value in dev.values())
        totals = [sum(get_metric(row, name) for name in self.scoring.metrics) for row in scores]
        # Within one standard error, the later checkpoint is preferred.
        is_best = score >= state.best_score - compute_standard_error(totals)
        state.best_score = max(score, state.best_score)
        state.log.append(
            {**self.get_metrics(), "learning_rate": self.optimizer.param_groups[0]["lr"], "dev": dev, "best": is_best}
        )
        state.loss_sum = 0.0
        if self.context.is_main_process:
            if is_best:
                checkpoint.save_checkpoint(self.plan.lease.file(BEST), self.model, state)
            self.plan.lease.file(METRICS).write_bytes(
                "".join(format_json(entry) + "\n" for entry in state.log).encode()
            )

    def save_checkpoint(self) -> None:
        if self.context.is_main_process:
            checkpoint.save_checkpoint(self.plan.lease.file(LAST), self.model, self.state, self.optimizer)
        self.last_checkpoint_time = time.monotonic()

    def get_metrics(self) -> StepMetrics:
        return {
            "step": self.state.step,
            "epoch": round(self.state.step / self.epoch_steps, 3),
            "progress": self.state.progress,
            "seconds": round(self.state.seconds, 2),
            "loss": self.state.mean_loss,
        }

    def write_status(self) -> None:
        dev = self.state.log[-1]["dev"] if self.state.log else {}
        with contextlib.suppress(OSError, StoreError):  # The storage may recover before the next checkpoint.
            self.plan.lease.file(STATUS).write_json({**self.get_metrics(), "dev": dev, "restarts": self.plan.restarts})


def run_training_loop(
    plan: TrainingPlan, context: DistributedContext, on_checkpoint: CheckpointCallback = lambda metrics: None
) -> None:
    """Resume the run of `plan` as the rank in `context`, and train until its budget is exhausted."""
    trainer = Trainer(plan, context)
    state, evaluation_count, last_status_seconds = trainer.state, trainer.settings.evaluations, -math.inf
    status_interval = _LOCAL_STATUS_INTERVAL_SECONDS if plan.out.is_local else _REMOTE_STATUS_INTERVAL_SECONDS
    batches = trainer.iterate_batches()
    with trainer.model.limit_threads():
        while state.progress < 1:
            evaluation_index = int(state.progress * evaluation_count)
            clock = trainer.train_step(next(batches))
            metrics = trainer.get_metrics()
            if context.is_main_process and state.seconds - last_status_seconds > status_interval:
                trainer.write_status()
                last_status_seconds = state.seconds
            is_evaluation_due = int(state.progress * evaluation_count) > evaluation_index
            if is_evaluation_due and (clock.can_evaluate or state.progress == 1):
                trainer.evaluate_dev()
                trainer.save_checkpoint()
                seconds = trainer.evaluation_seconds = time.monotonic() - trainer.start_time - state.seconds
                trainer.next_evaluation_seconds = state.seconds + seconds / _MAX_EVALUATION_TIME_FRACTION
            elif clock.is_checkpoint_due:
                trainer.save_checkpoint()
            else:
                continue
            on_checkpoint(metrics)
