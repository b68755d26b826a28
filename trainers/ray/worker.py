"""The setup and the error handling that training workers and prediction workers share."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator

import ray

from graphstore.errors import InputError
from graphstore.machine import limit_openmp_spin_count
from graphstore.worker_errors import encode_error
from trainers.custom_models import ModelCode
from trainers.ray.local import restore_home_directory
from trainers.ray.placement import Placement


@contextlib.contextmanager
def set_up_worker(placement: Placement, model_codes: Iterable[ModelCode | None]) -> Iterator[str]:
    """Import the custom models in `model_codes`, apply `placement`, and yield the name of the worker's device.

    An error in the body is raised as a `WorkerError`, unless the failure of another process caused it.
    """
    restore_home_directory()
    limit_openmp_spin_count()
    import torch  # It reads the OpenMP settings on import.

    from trainers.training.distributed import is_communication_error

    try:
        with tempfile.TemporaryDirectory(prefix="hopgraph-") as code_directory:
            for model_code in filter(None, model_codes):
                model_code.install(code_directory)
            torch.set_num_threads(placement.thread_count)
            yield select_gpu() if placement.gpus_per_worker else "cpu"
    except Exception as error:
        if is_communication_error(error) or isinstance(error, ray.exceptions.RayError):
            raise
        raise encode_error(error) from None


def select_gpu() -> str:
    """Make the GPU that Ray assigned to this worker the current device, and return its name."""
    import torch

    if not torch.cuda.is_available():
        raise InputError(
            f"PyTorch cannot use the GPU of Ray's node {ray.util.get_node_ip_address()}; "
            "install a CUDA build there, or pass --gpus-per-worker 0"
        )
    # Ray Train also makes the GPUs of the node's other workers visible, for NCCL.
    device_index = os.environ["CUDA_VISIBLE_DEVICES"].split(",").index(str(ray.get_gpu_ids()[0]))
    torch.cuda.set_device(device_index)
    return f"cuda:{device_index}"
