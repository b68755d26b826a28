"""The shipped weights, which `python -m pretraining.planner` makes. Matrices have 8 bits, with a scale for each row."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save

WEIGHTS_DIRECTORY = Path(__file__).with_name("shipped")
_SCALES = ":scales"
_MIN_QUANTIZED_SIZE = 30_000


def save_weights(weights: Mapping[str, torch.Tensor], directory: Path, credits: str) -> None:
    """Write the token vectors, which training leaves unchanged, and the other `weights` to two files in `directory`."""
    files: dict[str, dict[str, torch.Tensor]] = {"tokens": {}, "network": {}}
    for name, tensor in weights.items():
        tensor = tensor.detach().cpu().contiguous()
        tensors = files["tokens" if name.split(".")[-1] in ("vocabulary", "codes", "scales") else "network"]
        if tensor.is_floating_point() and tensor.dim() == 2 and tensor.numel() >= _MIN_QUANTIZED_SIZE:
            scales = tensors[name + _SCALES] = tensor.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            tensor = (tensor / scales).round().to(torch.int8)
        tensors[name] = tensor
    directory.mkdir(parents=True, exist_ok=True)
    for name, tensors in files.items():
        (directory / f"{name}.safetensors").write_bytes(save(tensors, {"credits": credits}))


def load_weights(directory: Path = WEIGHTS_DIRECTORY) -> dict[str, torch.Tensor]:
    tensors = load_file(directory / "tokens.safetensors") | load_file(directory / "network.safetensors")
    return {
        name: tensor * tensors[name + _SCALES] if name + _SCALES in tensors else tensor
        for name, tensor in tensors.items()
        if not name.endswith(_SCALES)
    }
