"""Lets Dynamo trace batch norm with `momentum=None`, which keeps a cumulative average.

PyTorch's layer turns its count of batches into a Python float. Dynamo cannot trace that, and then
compiles none of the model. So Dynamo is given an equivalent `forward` that keeps the count a tensor.
Code that is not compiled still runs PyTorch's own.
"""

import types
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

_own: Any = _BatchNorm.forward
# Dynamo would replace a call of the function itself once more.
_copy = types.FunctionType(_own.__code__, _own.__globals__)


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


def _forward(self: Any, input: Tensor) -> Any:
    if self.momentum is not None or not (self.training and self.track_running_stats):
        return _copy(self, input)
    mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
    if mean is None or variance is None or count is None:
        return _copy(self, input)
    self._check_input_dim(input)
    count.add_(1)
    return cumulative_batch_norm(input, mean, variance, self.weight, self.bias, count, self.eps)


def make_traceable() -> None:
    _own._torchdynamo_inline = _forward
