"""Requests nodes from a cluster's autoscaler, and waits for them."""

import contextlib
import json
import time
from collections.abc import Iterator

from graphstore.errors import HopgraphError
from trainers.ray.placement import Resources, compute_capacity, resolve_gpus_per_worker
from trainers.training.request import Compute

SCHEDULING_TIMEOUT_MINUTES = 10
"""How long a job waits for free or new nodes. Ray's default is no timeout."""
_POLL_INTERVAL_SECONDS = 1.0
_HEAD_RESOURCE = "node:__internal_head__"

type Bundles = list[dict[str, float]]


def list_node_resources() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _has_autoscaler() -> bool:
    """Return whether `ray up` or KubeRay manages the cluster. Ray publishes neither its node types nor its limits."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2():
        return True
    # Version 1 also monitors manually started clusters, in which the type of each node is `node_` and its id.
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report", {})
    return any(not node_type.startswith("node_") for node_type in report.get("active_nodes", ()))


def plan_demand(compute: Compute, nodes: list[Resources], has_cuda: bool, has_autoscaler: bool) -> Bundles:
    """Return the resource bundles to request and wait for, or none if the job should be placed on `nodes` now.

    A cluster without an autoscaler is waited for only while it can hold no worker at all.
    """
    gpus, worker_count = resolve_gpus_per_worker(compute, nodes, has_cuda), compute.workers or 1
    bundles = [{"CPU": 1.0, **({"GPU": gpus} if gpus else {})}] * worker_count
    if (capacity := sum(compute_capacity(node, 1, gpus) for node in nodes)) < worker_count:
        return bundles if has_autoscaler or not capacity else []
    if has_autoscaler and len(nodes) == 1 and worker_count > 1 and compute.gpus_per_worker is None and not gpus:
        # Only a worker node shows whether the cluster has GPUs. The first bundle keeps the others off the head.
        return [{"CPU": nodes[0]["CPU"], _HEAD_RESOURCE: 0.001}, *bundles]
    return []


@contextlib.contextmanager
def _request_bundles(bundles: Bundles) -> Iterator[None]:
    """Unlike `request_resources`, a placement group ends with this process and replaces no other job's request."""
    import ray

    group = ray.util.placement_group(bundles)
    try:
        yield
    finally:
        ray.util.remove_placement_group(group)


def wait_for_nodes(compute: Compute, has_cuda: bool) -> list[Resources]:
    """Return the resources of each node, once the connected cluster has the nodes that `compute` needs.

    `has_cuda` is whether torch can use a GPU in this process.
    """
    deadline, has_autoscaler = time.monotonic() + 60 * SCHEDULING_TIMEOUT_MINUTES, _has_autoscaler()
    nodes = list_node_resources()
    while bundles := plan_demand(compute, nodes, has_cuda, has_autoscaler):
        with _request_bundles(bundles):
            while plan_demand(compute, nodes := list_node_resources(), has_cuda, has_autoscaler) == bundles:
                if time.monotonic() > deadline:
                    raise _create_timeout_error(compute, nodes, bundles)
                time.sleep(_POLL_INTERVAL_SECONDS)
    return nodes


def _create_timeout_error(compute: Compute, nodes: list[Resources], bundles: Bundles) -> HopgraphError:
    cpu_count, gpu_count = (int(sum(node.get(resource, 0) for node in nodes)) for resource in ("CPU", "GPU"))
    remedy = "pass --gpus-per-worker 0 to use the head's CPUs" if _HEAD_RESOURCE in bundles[0] else "lower --workers"
    return HopgraphError(
        f"Ray did not add the nodes for --workers {compute.workers or 1} within {SCHEDULING_TIMEOUT_MINUTES} minutes, "
        f"and has {cpu_count} CPUs and {gpu_count} GPUs; check `ray status`, or {remedy}"
    )
