"""Chooses the number of workers of a job, and the resources of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphstore.errors import InputError
from trainers.training.request import Compute

MAX_THREADS_PER_WORKER = 8
"""A worker's batches are too small to use more threads."""

type Resources = Mapping[str, float]


@dataclass(frozen=True)
class Placement:
    worker_count: int
    thread_count: int
    """Per worker."""
    gpus_per_worker: float


def compute_capacity(node: Resources, thread_count: int, gpus_per_worker: float) -> int:
    """Return how many workers fit on `node`. Ray never splits a fractional GPU request across two GPUs."""
    cpu_capacity = int(node.get("CPU", 0)) // thread_count
    return min(cpu_capacity, int(node.get("GPU", 0)) * int(1 / gpus_per_worker)) if gpus_per_worker else cpu_capacity


def resolve_gpus_per_worker(compute: Compute, nodes: Sequence[Resources], has_cuda: bool) -> float:
    """Return `compute.gpus_per_worker`, by default 1 if `nodes` have a usable GPU and otherwise 0."""
    if compute.gpus_per_worker is not None:
        return compute.gpus_per_worker
    # Ray also counts GPUs that a CPU build of torch cannot use. A head node may lack the GPUs of the other nodes.
    return float(any(node.get("GPU") for node in nodes) and (has_cuda or len(nodes) > 1))


def plan_placement(
    compute: Compute, nodes: Sequence[Resources], has_cuda: bool, workers_per_node: int = 1
) -> Placement:
    """Resolve the unset fields of `compute` for `nodes`. `has_cuda` is whether torch can use a GPU in this process.

    The default is one worker per GPU or, without GPUs, `workers_per_node` workers that divide each node's CPUs.
    """
    gpus = resolve_gpus_per_worker(compute, nodes, has_cuda)
    capacities = [compute_capacity(node, 1, gpus) for node in nodes]
    default_count = sum(capacity if gpus else min(capacity, workers_per_node) for capacity in capacities)
    worker_count = compute.workers or default_count or 1
    if worker_count > sum(capacities):
        cpu_count, gpu_count = (int(sum(node.get(resource, 0) for node in nodes)) for resource in ("CPU", "GPU"))
        available = f"{gpu_count} GPUs and {cpu_count} CPUs" if gpus else f"{cpu_count} CPUs"
        raise InputError(f"--workers {worker_count} is more than Ray's {available} can hold")
    thread_count = max(
        count
        for count in range(1, MAX_THREADS_PER_WORKER + 1)
        if sum(compute_capacity(node, count, gpus) for node in nodes) >= worker_count
    )
    return Placement(worker_count, thread_count, gpus)
