"""Lets Dynamo trace batch norm with `momentum=None`, which keeps a cumulative average.

PyTorch's layer turns its count of batches into a Python float. Dynamo cannot trace that, and then
compiles none of the model. So Dynamo is given an equivalent `forward` that keeps the count a tensor.
Code that is not compiled still runs PyTorch's own.
"""

import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

_ORIGINALS: dict[str, Callable[..., Any]] = {}


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def cumulative_batch_norm(
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    count: Tensor,
    eps: float,
) -> Tensor:
    """Batch norm in training, with a momentum of `1 / count`."""
    own = torch.zeros_like(mean), torch.zeros_like(variance)
    output = F.batch_norm(input, *own, weight, bias, True, 1.0, eps)
    for running, of_batch in zip((mean, variance), own):
        # As in PyTorch's kernel, the update does not count as a change of a saved tensor.
        running.data.add_((of_batch - running) / count)
    return output


def _is_cumulative(layer: Any) -> bool:
    if layer.momentum is not None or not (layer.training and layer.track_running_stats):
        return False
    buffers = layer.running_mean, layer.running_var, layer.num_batches_tracked
    return all(buffer is not None for buffer in buffers)


def _normalise(layer: Any, input: Tensor) -> Any:
    layer._check_input_dim(input)
    layer.num_batches_tracked.add_(1)
    tensors = layer.running_mean, layer.running_var, layer.weight, layer.bias
    return cumulative_batch_norm(input, *tensors, layer.num_batches_tracked, layer.eps)


# These must not be closures: Dynamo would look for their cells on the functions they replace.
def _in_pytorch(self: Any, input: Tensor) -> Any:
    return _normalise(self, input) if _is_cumulative(self) else _ORIGINALS["torch"](self, input)


def _in_timm(self: Any, x: Tensor) -> Any:
    """timm's layer has a copy of PyTorch's code, and then a dropout and an activation."""
    if _is_cumulative(self):
        return self.act(self.drop(_normalise(self, x)))
    return _ORIGINALS["timm"](self, x)


def _replace(library: str, original: Any, replacement: Callable[..., Any]) -> None:
    # The replacement calls a copy, since Dynamo would replace a call of the original again.
    if original.__closure__ is None and original.__defaults__ is None:
        _ORIGINALS[library] = types.FunctionType(original.__code__, original.__globals__)
        original._torchdynamo_inline = replacement


def make_traceable() -> None:
    _replace("torch", _BatchNorm.forward, _in_pytorch)
    if timm := sys.modules.get("timm.layers.norm_act"):
        _replace("timm", timm.BatchNormAct2d.forward, _in_timm)
