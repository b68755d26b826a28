"""Mean aggregation over in-neighbours, with one sparse product in the forward and one in the backward pass."""

from typing import Any

import numpy as np
import torch

from trainers.kb.batching import renumber_values
from trainers.kb.sparse import compute_row_offsets, create_csr_tensor


def _coo_to_csr(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> torch.Tensor:
    order = np.argsort(rows * shape[1] + columns, kind="stable")
    offsets = compute_row_offsets(rows, shape[0]).astype(np.int32)
    return create_csr_tensor(offsets, columns[order].astype(np.int32), torch.from_numpy(values[order]), shape)


class _AddProduct(torch.autograd.Function):
    """A custom backward pass, because autograd's would transpose the matrix again in every layer."""

    @staticmethod
    def forward(ctx: Any, total: torch.Tensor, messages: torch.Tensor, mean: NeighbourMean) -> torch.Tensor:
        ctx.mean = mean
        ctx.mark_dirty(total)
        return total.addmm_(mean.matrix, messages)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        return gradient, ctx.mean.transposed @ gradient, None


class NeighbourMean:
    """The row-normalized adjacency matrix [node_count, senders] of the edges from `sources` to `targets`.

    Most nodes of an outward graph are leaves, so messages are computed only for senders: nodes with an out-edge.
    """

    def __init__(self, sources: np.ndarray, targets: np.ndarray, node_count: int, device: torch.device) -> None:
        senders, columns = renumber_values(sources, node_count)
        weights = 1 / np.bincount(targets, minlength=node_count)[targets].astype(np.float32)
        self._senders = None if len(senders) == node_count else torch.from_numpy(senders).to(device)
        self.matrix = _coo_to_csr(targets, columns, weights, (node_count, len(senders))).to(device)
        if torch.is_grad_enabled():
            self.transposed = _coo_to_csr(columns, targets, weights, (len(senders), node_count)).to(device)

    def select_senders(self, states: torch.Tensor) -> torch.Tensor:
        """Select the rows [senders, d] of `states` [node_count, d]."""
        return states if self._senders is None else states.index_select(0, self._senders)

    def add_to(self, total: torch.Tensor, messages: torch.Tensor) -> torch.Tensor:
        """Return `total` [node_count, d] plus each node's mean of `messages` [senders, d]. May overwrite `total`."""
        with torch.autocast(total.device.type, enabled=False):
            return _AddProduct.apply(total.float(), messages.float(), self)
