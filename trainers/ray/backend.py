"""Ray Train's torch backend, preceded by the network settings that `TorchConfig` has no option for."""

import os
import uuid
from dataclasses import dataclass
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from graphstore.errors import InputError
from graphstore.worker_errors import encode_error
from trainers.ray.worker import select_gpu


@dataclass
class NodeAddressTorchConfig(TorchConfig):
    """Binds Gloo to the address of the Ray node. If that is a loopback address, torch opens no other port."""

    timeout_s: int = 30 * 60
    """Of each collective operation. The other ranks wait in one while rank 0 uploads a checkpoint."""
    rendezvous_directory: str = ""
    """A private directory on the driver's machine."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NodeAddressBackend


class _NodeAddressBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: NodeAddressTorchConfig) -> None:
        if backend_config.backend == "nccl":
            worker_group.execute(_check_gpu)
        worker_group.execute(_configure_network, f"file://{backend_config.rendezvous_directory}/{uuid.uuid4().hex}")
        super().on_start(worker_group, backend_config)


def _check_gpu() -> None:
    """Without CUDA, `init_process_group` would fail with a message that names no flag."""
    try:
        select_gpu()
    except InputError as error:
        raise encode_error(error) from None


def _configure_network(rendezvous_uri: str) -> None:
    node_address = ray.util.get_node_ip_address()
    # By default Gloo binds to the address of the host name, which many systems map to loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == node_address for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if node_address in ("127.0.0.1", "::1"):
        # Both init methods of TorchConfig start a TCPStore, which listens on every interface and queries DNS.
        init_process_group = dist.init_process_group
        dist.init_process_group = lambda init_method, **options: init_process_group(
            init_method=rendezvous_uri, **options
        )
