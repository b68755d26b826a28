"""Runs training and prediction jobs, in this process or on Ray."""

import dataclasses
from collections.abc import Sequence

import torch

from graphstore.errors import InputError
from graphstore.io.lease import DirectoryLease
from trainers.custom_models import ModelCode
from trainers.inference import shards
from trainers.inference.predictions import PredictionPlan
from trainers.model import get_default_device
from trainers.ray.cluster import open_cluster
from trainers.ray.placement import MAX_THREADS_PER_WORKER, plan_placement
from trainers.training.checkpoint import read_state
from trainers.training.distributed import DistributedContext
from trainers.training.loop import run_training_loop
from trainers.training.prepare import find_resumable_run, prepare_run
from trainers.training.request import Compute, TrainRequest
from trainers.training.run import LAST, Run

type Jobs = Sequence[tuple[TrainRequest, DirectoryLease]]


def _select_device(compute: Compute) -> torch.device:
    """Return the device for --no-ray."""
    if compute.gpus_per_worker and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU here; drop --gpus-per-worker")
    return torch.device("cpu") if compute.gpus_per_worker == 0 else get_default_device()


def train_in_process(jobs: Jobs, compute: Compute) -> None:
    context = DistributedContext(_select_device(compute))
    with torch.random.fork_rng():  # Preserve the caller's random state.
        for request, lease in jobs:
            run_training_loop(prepare_run(request, lease, worker_count=1), context)


def train_under_ray(jobs: Jobs, compute: Compute) -> None:
    """Train `jobs` in order on one worker group, with the resources that `compute` requests."""
    if compute.workers is None and (previous_run := find_resumable_run(jobs[0][0])):
        # The default depends on the nodes, and those may have changed since the run was interrupted.
        compute = dataclasses.replace(compute, workers=previous_run.get("workers"))
    with open_cluster(compute, torch.cuda.device_count()) as (nodes, ray_session), torch.random.fork_rng():
        placement = plan_placement(compute, nodes, torch.cuda.is_available())
        plans = [prepare_run(request, lease, placement.worker_count) for request, lease in jobs]
        plans = [
            dataclasses.replace(plan, code=ModelCode.from_reference(Run(plan.out).description["model"]))
            for plan in plans
        ]
        if all(read_state(plan.out / LAST).progress == 1 for plan in plans):
            return
        with ray_session:
            from trainers.ray.launch import train_on_ray

            train_on_ray(plans, placement)


def predict_in_process(plan: PredictionPlan, compute: Compute) -> list[str]:
    return shards.write_shards(plan, _select_device(compute))


def predict_under_ray(plan: PredictionPlan, compute: Compute) -> list[str]:
    if compute.workers:  # An autoscaler must not add nodes for workers that would have no shard.
        compute = dataclasses.replace(compute, workers=min(compute.workers, len(plan.shards)))
    with open_cluster(compute, torch.cuda.device_count()) as (nodes, ray_session):
        # Independent workers scale better than threads, but each holds a copy of the model.
        worker_count = plan_placement(
            compute, nodes, torch.cuda.is_available(), workers_per_node=MAX_THREADS_PER_WORKER
        ).worker_count
        compute = dataclasses.replace(compute, workers=min(worker_count, len(plan.shards)))
        placement = plan_placement(compute, nodes, torch.cuda.is_available())
        with ray_session:
            from trainers.ray.predicting import predict_on_ray

            return predict_on_ray(plan, placement)
