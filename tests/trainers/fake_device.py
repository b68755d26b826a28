"""A fake second device: wrapped CPU tensors that, like CUDA tensors, cannot mix with CPU tensors or convert to numpy.

Importing this module modifies torch for the whole process. As a script, it runs each model's forward pass on both
devices.
"""

import contextlib
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.inference.evaluation import load_model
from trainers.registry import MODELS
from trainers.training.run import Run

_setup_privateuseone_for_python_backend()
DEVICE, ATEN = torch.device("privateuseone", 0), torch.ops.aten
INDEXING_OPERATIONS = (ATEN.index, ATEN.index_put, ATEN.index_put_, ATEN._index_put_impl_)
FUSED_FUNCTIONS = (torch.lstm, torch.nn.functional.scaled_dot_product_attention)


class FakeTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        strides = inner.stride() if inner.layout == torch.strided else None
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, strides, dtype=inner.dtype, device=DEVICE)
        wrapper.inner = inner
        return wrapper

    def tolist(self):
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return dispatch(operation, arguments, keywords or {})


def reject_cpu_tensors(operation, values):
    if any(type(value) is not FakeTensor and torch.is_tensor(value) and value.dim() for value in tree_leaves(values)):
        raise RuntimeError(f"tensors on two devices in {operation}")


def dispatch(operation, arguments, keywords):
    is_on_fake_device = any(isinstance(value, FakeTensor) for value in tree_leaves((arguments, keywords)))
    if is_on_fake_device and operation is not ATEN.copy_.default:
        # Indices may be on the CPU.
        reject_cpu_tensors(
            operation, arguments[::2] if operation.overloadpacket in INDEXING_OPERATIONS else (arguments, keywords)
        )
    if keywords.get("device"):
        is_on_fake_device, keywords = keywords["device"].type == DEVICE.type, keywords | {"device": torch.device("cpu")}
    inner, inner_keywords = tree_map_only(FakeTensor, lambda tensor: tensor.inner, (arguments, keywords))
    result = operation(*inner, **inner_keywords)
    if operation.overloadpacket.__name__.endswith("_") and operation._schema.is_mutable:
        return arguments[0]
    return tree_map_only(torch.Tensor, FakeTensor, result) if is_on_fake_device else result


class FakeDispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return dispatch(operation, arguments, keywords or {})


class FakeFunctionMode(torch.overrides.TorchFunctionMode):
    """Handles functions that bypass the dispatcher or need a device-specific kernel."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function in (torch.as_tensor, torch.tensor) and keywords.get("device"):
            return function(*arguments, **keywords | {"device": None}).to(keywords["device"])
        if function is torch.Tensor.new_tensor:
            return torch.tensor(arguments[1], dtype=keywords.get("dtype", arguments[0].dtype)).to(arguments[0].device)
        if function is torch.Tensor.__getitem__:
            arguments = tree_map_only(np.ndarray, torch.as_tensor, arguments)
        if function in FUSED_FUNCTIONS:
            reject_cpu_tensors(function, (arguments, keywords))
            arguments, keywords = tree_map_only(torch.Tensor, torch.Tensor.cpu, (arguments, keywords))
            return tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), function(*arguments, **keywords))
        return function(*arguments, **keywords)


@contextlib.contextmanager
def use_fake_device(model):
    with (
        FakeDispatchMode(),
        FakeFunctionMode(),
        mock.patch("torch.autocast", lambda *_, **__: contextlib.nullcontext()),
    ):
        for module in model.modules():
            for name, weight in module.named_parameters(recurse=False):
                setattr(module, name, torch.nn.Parameter(FakeTensor(weight.data), weight.requires_grad))
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, FakeTensor(buffer))
        yield


def compute_outputs(model, dataset):
    rows = next(SplitReader.open(dataset, "train").read_batches(8))
    torch.manual_seed(0)
    loss = model.train().loss(rows).sum()
    with torch.no_grad():
        predictions = model.eval().predict(rows.drop_columns(dataset.format.label_columns), explain=True)
    return [loss.item(), *(prediction["score"] for prediction in predictions)]


if __name__ == "__main__":
    results = {}
    for task, name in [(task, name) for task, names in MODELS.items() for name in names if name != "planner"]:
        dataset = Dataset(Path(sys.argv[1], task))
        model = load_model(Run(Path(sys.argv[1], name)), dataset)
        results[name] = [compute_outputs(model, dataset)]
        with use_fake_device(model):
            results[name].append(compute_outputs(model, dataset))
            try:
                next(model.parameters()).flatten()[:2] + torch.ones(2)
                sys.exit("the fake device mixes with the CPU")
            except RuntimeError:
                pass
    print(json.dumps(results))
