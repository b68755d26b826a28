"""Connects to a Ray cluster, and checks that its nodes can run a job."""

import contextlib
import importlib.metadata
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping

from graphstore.errors import HopgraphError, InputError
from graphstore.io.storage import StoragePath
from trainers.ray.autoscaling import wait_for_nodes
from trainers.ray.local import start_local_ray
from trainers.ray.placement import Placement, Resources, compute_capacity
from trainers.training.request import Compute

_CONNECT_TIMEOUT_SECONDS = 10


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _require_listener(address: str) -> None:
    """Fail if nothing listens at `address`. `ray.init` would retry for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise HopgraphError(f"no Ray cluster answers at {address}: {error}") from None


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    if address != "auto":
        _require_listener(address)
    import ray

    try:
        # Ray puts the working directory on its workers' path, where a user's own `trainers` would shadow ours.
        with tempfile.TemporaryDirectory(prefix="hopgraph-") as empty_directory, contextlib.chdir(empty_directory):
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise HopgraphError(f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from None
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise HopgraphError(
            f"cannot join the Ray cluster at {address} ({summarize_error(error.__cause__ or error)}); "
            "this command must run on one of its nodes, with the same versions of Ray and Python"
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def summarize_error(error: BaseException) -> str:
    """Return the first line of `error`, truncated to 200 characters."""
    return (str(error).strip() or repr(error)).splitlines()[0][:200]


@contextlib.contextmanager
def open_cluster(
    compute: Compute, gpu_count: int
) -> Iterator[tuple[list[Resources], contextlib.AbstractContextManager[None]]]:
    """Yield the resources of each node that `compute` selects, and a context manager inside which Ray is running.

    A local Ray, with `gpu_count` GPUs, starts only in that context, so a job can be validated before the slow startup.
    """
    with (
        _connect_to_cluster(compute.ray_address)
        if compute.ray_address and not is_connected()
        else contextlib.nullcontext()
    ):
        if is_connected():
            yield wait_for_nodes(compute, has_cuda=gpu_count > 0), contextlib.nullcontext()
        else:
            cpu_count = max(
                (os.process_cpu_count() or 1), compute.workers or int(gpu_count / (compute.gpus_per_worker or 1))
            )
            yield [{"CPU": cpu_count, "GPU": gpu_count}], start_local_ray(cpu_count)


def _diagnose_node(version: str, probe_files: Mapping[StoragePath, tuple[str, str]]) -> str | None:
    """Describe why this node cannot run the job, if so. `probe_files` maps a directory to a file name and SHA-256."""
    if (node_version := importlib.metadata.version("hopgraph")) != version:
        return f"has hopgraph {node_version}, and this command {version}; install the same on every node"
    for directory, (name, sha256) in probe_files.items():
        remedy = "put it on s3://, gs:// or a disk that every node mounts at that path"
        remedy = remedy if directory.is_local else "give every node the credentials"
        try:
            if not ((directory / name).is_file() and (directory / name).compute_sha256() == sha256):
                return f"does not see {directory}; {remedy}"
        except (OSError, HopgraphError) as error:
            return f"cannot read {directory} ({summarize_error(error)}); {remedy}"
    return None


def check_nodes(placement: Placement, files: Mapping[StoragePath, str]) -> None:
    """Check each node that fits `placement` for this version of hopgraph, and for `files` (directory to file name)."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    driver_node_id = ray.get_runtime_context().get_node_id()
    remote_nodes = [
        node
        for node in ray.nodes()
        if node["Alive"]
        and node["NodeID"] != driver_node_id
        and compute_capacity(node["Resources"], 1, placement.gpus_per_worker)
    ]
    if not remote_nodes:
        return
    probe_files = {directory: (name, (directory / name).compute_sha256()) for directory, name in files.items()}
    task, version = ray.remote(num_cpus=0, max_retries=0)(_diagnose_node), importlib.metadata.version("hopgraph")
    references = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(
            version, probe_files
        )
        for node in remote_nodes
    ]
    for node, reference in zip(remote_nodes, references, strict=True):
        try:
            diagnosis = ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            diagnosis = f"cannot run hopgraph ({str(error).strip().splitlines()[-1]}); install it on every node"
        except ray.exceptions.RayError:  # The node has died, so no worker is scheduled on it.
            continue
        if diagnosis:
            raise InputError(f"Ray's node {node['NodeManagerAddress']} {diagnosis}")
