"""What determines the output of a neural back end: its model's files, torch and the device. No model is loaded."""

import ctypes
import importlib.metadata
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from graphstore.io.storage import StoragePath, hash_json
from pipelines.annotation.ner import CONTENT_REVISION_PREFIX

if TYPE_CHECKING:
    from graphstore.io.hub import ResolvedModel


def compute_content_revision(files: Iterable[Path]) -> str:
    """Return the revision of a local model, which depends on the content of `files` and not on their paths."""
    return CONTENT_REVISION_PREFIX + hash_json(sorted(StoragePath.from_path(file).compute_sha256() for file in files))


def describe_origin(name: str, model: ResolvedModel) -> dict[str, str]:
    """Return the `model` and `revision` that identify `model`, the result of `resolve_model(name)`."""
    if model.commit:
        return {"model": name, "revision": model.commit}
    files = [file for file in model.directory.iterdir() if file.suffix in (".safetensors", ".json", ".txt", ".model")]
    files += model.directory.glob("1_Pooling/config.json")
    return {"model": model.directory.resolve().name, "revision": compute_content_revision(files)}


def get_torch_version() -> str:
    """Return torch's version without its build label, such as `+cpu`, which may differ between launcher and workers."""
    return importlib.metadata.version("torch").partition("+")[0]


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")  # ROCm, which torch also presents as `cuda`.
    return True


def select_device() -> str:
    """Return `cuda` or `cpu`. On a machine without a GPU driver, torch is not imported."""
    if not _has_gpu_driver():
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
