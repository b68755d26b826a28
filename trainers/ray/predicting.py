"""Batch prediction in Ray tasks. The tasks are independent, so Ray retries a lost one by itself."""

from typing import TYPE_CHECKING

import ray

from graphstore.errors import HopgraphError
from graphstore.format.manifest import MANIFEST
from graphstore.io.output_directory import OWNER
from graphstore.worker_errors import decode_error
from trainers.ray.autoscaling import SCHEDULING_TIMEOUT_MINUTES, list_node_resources
from trainers.ray.cluster import check_nodes, summarize_error
from trainers.ray.placement import Placement, compute_capacity
from trainers.ray.worker import set_up_worker
from trainers.training.run import DESCRIPTION

if TYPE_CHECKING:
    from trainers.inference.predictions import PredictionPlan

_MAX_RETRIES = 3


# Ray evaluates the annotations of a remote function, so the name that is imported for type checking is quoted.
def _predict_shards(plan: "PredictionPlan", placement: Placement) -> list[str]:  # noqa: UP037
    with set_up_worker(placement, [plan.code]) as device:
        import torch

        from trainers.inference.shards import write_shards

        return write_shards(plan, torch.device(device))


def predict_on_ray(plan: PredictionPlan, placement: Placement) -> list[str]:
    """Divide the shards of `plan` among the workers of `placement`, and return the model's warnings on the data set."""
    check_nodes(placement, {plan.dataset: MANIFEST, plan.run: DESCRIPTION, plan.lease.root: OWNER})
    worker_count, thread_count, gpus = placement.worker_count, placement.thread_count, placement.gpus_per_worker
    # max_calls=1 ends the process after its task, which releases the model and the GPU.
    task = ray.remote(num_cpus=thread_count, num_gpus=gpus, max_retries=_MAX_RETRIES, max_calls=1)(_predict_shards)
    pending = [task.remote(plan.select_rank(rank, worker_count), placement) for rank in range(worker_count)]
    warnings: list[str] = []
    try:
        while pending:
            finished, pending = ray.wait(pending, timeout=60 * SCHEDULING_TIMEOUT_MINUTES)
            if finished:
                warnings = ray.get(finished[0])  # Every worker returns the same list.
            elif not any(compute_capacity(node, thread_count, gpus) for node in list_node_resources()):
                raise HopgraphError("no node that is left can hold a worker; run the same command again to resume")
    except ray.exceptions.RayError as error:
        failure = HopgraphError(f"a worker failed ({summarize_error(error)}); run the same command again to resume")
        raise decode_error(error) or failure from None
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)
    return warnings
