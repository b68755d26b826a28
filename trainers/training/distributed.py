"""Data-parallel training on `torch.distributed`. A single worker needs no process group."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import torch
import torch.distributed as dist
from torch.autograd.graph import Node
from torch.nn.parallel import DistributedDataParallel

from trainers.model import Model


@dataclass(frozen=True)
class DistributedContext:
    """A worker's device and rank in the default process group."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def wrap_model(self, model: Model) -> torch.nn.Module:
        """Return a module that maps a batch to its summed loss, whose backward pass averages gradients over ranks."""
        module = _BatchLoss(model)
        if self.world_size == 1:
            return module
        # All ranks restore the same checkpoint, and a model may use different parameters for each batch.
        return DistributedDataParallel(module, init_sync=False, forward_sync_buffers=False, find_unused_parameters=True)

    def all_reduce_sum(self, values: Sequence[float]) -> list[float]:
        """Return the elementwise sum of `values` over all ranks."""
        if self.world_size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float32, device=self.device)
        dist.all_reduce(sums)
        return sums.tolist()

    def all_gather_items[Item](self, items: list[Item]) -> list[Item]:
        """Return the concatenation of every rank's `items`, in rank order."""
        if self.world_size == 1:
            return items
        items_by_rank: list[list[Item]] = [[] for _ in range(self.world_size)]
        dist.all_gather_object(items_by_rank, items)
        return [item for rank_items in items_by_rank for item in rank_items]


def is_communication_error(error: Exception) -> bool:
    """Whether `error` is a failed collective operation. Gloo raises a plain `RuntimeError` with its source path."""
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo/transport" in str(error))


class _BatchLoss(torch.nn.Module):
    """Exposes `Model.loss` as `forward`, the only method that `DistributedDataParallel` synchronizes."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        # A rank joins the all-reduce only if a parameter receives a gradient. This one always does, and stays 0.
        self.zero = torch.nn.Parameter(torch.zeros((), device=model.device))

    def forward(self, rows: pa.RecordBatch | None) -> torch.Tensor:
        """Return the scalar sum of the losses of `rows`, or 0 if this rank has no batch for the step."""
        if rows is None:
            return self.zero.clone()
        with self.model.autocast():
            loss = self.model.loss(rows).sum()
        if not dist.is_initialized():
            return loss
        if _has_reentrant_checkpoint(loss):
            # DDP cannot track such a graph. Accumulate its gradients now, and the caller's backward pass reduces them.
            loss.backward()
            loss = loss.detach()
        return loss + self.zero


def _has_reentrant_checkpoint(loss: torch.Tensor) -> bool:
    """Whether the autograd graph of `loss` contains a `checkpoint(..., use_reentrant=True)`."""
    visited: set[Node] = set()
    stack = [loss.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in visited:
            if node.name() == "CheckpointFunctionBackward":
                return True
            visited.add(node)
            stack.extend(successor for successor, _ in node.next_functions)
    return False
