"""The Muon optimizer (Jordan and others, 2024) in float32. PyTorch's uses bfloat16, which is slow on most CPUs."""

from collections import defaultdict
from collections.abc import Iterable

import torch

_MOMENTUM, _ITERATION_COUNT, _COEFFICIENTS = 0.95, 5, (3.4445, -4.775, 2.0315)


def _orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    if matrices.shape[-2] > matrices.shape[-1]:
        return _orthogonalize(matrices.mT).mT
    first, second, third = _COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    for _ in range(_ITERATION_COUNT):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=second, alpha=third), matrices, beta=first
        )
    return matrices


class Muon:
    """Updates are scaled like AdamW's, so that both take the same learning rate."""

    def __init__(self, matrices: Iterable[torch.nn.Parameter], weight_decay: float) -> None:
        self.groups, self.weight_decay = defaultdict(list), weight_decay
        for matrix in matrices:
            self.groups[matrix.shape].append(matrix)
        self.momenta = {shape: torch.zeros_like(torch.stack(group)) for shape, group in self.groups.items()}

    @torch.no_grad()
    def update_weights(self, learning_rate: float) -> None:
        for shape, group in self.groups.items():
            gradients = torch.stack([matrix.grad for matrix in group])
            momenta = self.momenta[shape].lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalize(gradients.lerp(momenta, _MOMENTUM))
            torch._foreach_mul_(group, 1 - learning_rate * self.weight_decay)
            torch._foreach_add_(group, updates.unbind(), alpha=-0.2 * learning_rate * max(shape) ** 0.5)
