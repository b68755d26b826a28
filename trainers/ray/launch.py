"""Runs the training loop with Ray Train's `TorchTrainer`, on the cluster that this process is connected to."""

import contextlib
import dataclasses
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from graphstore.errors import HopgraphError
from graphstore.format.manifest import MANIFEST
from graphstore.io.output_directory import OWNER, WORK_DIRECTORY
from graphstore.machine import limit_openmp_spin_count
from graphstore.worker_errors import WorkerError, decode_error, encode_error
from trainers.ray.autoscaling import SCHEDULING_TIMEOUT_MINUTES
from trainers.ray.backend import NodeAddressTorchConfig
from trainers.ray.cluster import check_nodes, summarize_error
from trainers.ray.placement import Placement
from trainers.ray.worker import set_up_worker
from trainers.training.distributed import DistributedContext
from trainers.training.loop import run_training_loop
from trainers.training.prepare import TrainingPlan

MAX_FAILURES_WITHOUT_CHECKPOINT = 4
_RESTART_COUNT_FILE = f"{WORK_DIRECTORY}/restart-count"
_CONTROLLER_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # `report` blocks until the controller has polled the previous one.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # With it, `after_exception` is called repeatedly for one failure.
}


class RetryLimits(ray.train.UserCallback):
    """Stops the retries that cannot succeed. Ray Train does not retry an exception that a callback raises.

    `FailureConfig` alone would retry a diverged run, and counts failures over the whole run.
    """

    def __init__(self) -> None:
        self.failure_count = 0

    def after_report(self, run_context: Any, metrics: Any, checkpoint: Any) -> None:
        self.failure_count = 0

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, WorkerError):
                raise error
        self.failure_count += 1
        if self.failure_count == MAX_FAILURES_WITHOUT_CHECKPOINT:
            message = (
                f"training workers were lost {self.failure_count} times with no checkpoint in between "
                f"({summarize_error(error)}); if memory ran out, lower batch_size with --set"
            )
            raise encode_error(HopgraphError(message))


def _record_attempt(plans: list[TrainingPlan]) -> list[TrainingPlan]:
    """Return `plans` with the restart count, which Ray Train does not expose, and the start time of this attempt."""
    count_file = plans[0].lease.file(_RESTART_COUNT_FILE)
    restart_count = count_file.read_json() + 1 if count_file.is_file() else 0
    count_file.write_json(restart_count)
    if not restart_count:
        return plans
    return [dataclasses.replace(plan, started_at=time.time(), restarts=restart_count) for plan in plans]


def _train_loop_per_worker(config: dict[str, Any]) -> None:
    plans = config["plans"]
    with set_up_worker(config["placement"], [plan.code for plan in plans]) as device:
        train_context = ray.train.get_context()
        context = DistributedContext(
            torch.device(device), train_context.get_world_rank(), train_context.get_world_size()
        )
        for plan in _record_attempt(plans) if context.is_main_process else plans:
            run_training_loop(plan, context, on_checkpoint=ray.train.report)


@contextlib.contextmanager
def _configure_driver() -> Iterator[None]:
    """Set the variables that `fit` forwards to its controller. On exit, unset them and undo `fit`'s SIGINT handler."""
    limit_openmp_spin_count()
    variables = {name: value for name, value in _CONTROLLER_ENVIRONMENT.items() if name not in os.environ}
    handler = signal.getsignal(signal.SIGINT)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _create_trainer(plans: list[TrainingPlan], placement: Placement, storage_directory: str) -> TorchTrainer:
    gpus = placement.gpus_per_worker
    return TorchTrainer(
        _train_loop_per_worker,
        train_loop_config={"plans": plans, "placement": placement},
        # NCCL rejects two ranks on one GPU.
        torch_config=NodeAddressTorchConfig("nccl" if gpus == 1 else "gloo", rendezvous_directory=storage_directory),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.worker_count,
            use_gpu=gpus > 0,
            resources_per_worker={"CPU": placement.thread_count, **({"GPU": gpus} if gpus else {})},
        ),
        run_config=ray.train.RunConfig(
            name="hopgraph",
            storage_path=storage_directory,  # For the controller only: rank 0 writes checkpoints to the run directory.
            failure_config=ray.train.FailureConfig(
                max_failures=-1,
                controller_failure_limit=SCHEDULING_TIMEOUT_MINUTES - 1,  # Each scheduling attempt lasts one minute.
            ),
            callbacks=[RetryLimits()],
            # Ray Train imports torch before it calls the training function.
            worker_runtime_env={"env_vars": {"GOMP_SPINCOUNT": os.environ["GOMP_SPINCOUNT"]}},
        ),
    )


def _describe_failure(cause: Exception, placement: Placement) -> HopgraphError:
    if isinstance(cause, WorkerGroupStartupTimeoutError):
        return HopgraphError(
            f"Ray has no free nodes for {placement.worker_count} workers, so a node is lost or busy; "
            "check `ray status`, and run the same command again to resume"
        )
    return HopgraphError(
        f"Ray could not run the workers ({summarize_error(cause)}); run the same command again to resume"
    )


def train_on_ray(plans: list[TrainingPlan], placement: Placement) -> None:
    """Train `plans` in order on one worker group of the size in `placement`. Ray Train restarts it after a failure."""
    check_nodes(placement, {plan.dataset: MANIFEST for plan in plans} | {plan.out: OWNER for plan in plans})
    try:
        with tempfile.TemporaryDirectory(prefix="hopgraph-") as storage_directory, _configure_driver():
            _create_trainer(plans, placement, storage_directory).fit()
    except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
        raise decode_error(error) or _describe_failure(getattr(error, "controller_failure", error), placement) from None
