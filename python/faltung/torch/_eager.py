"""The quick way to run a convolution, for when nothing needs to see it as an operator."""

from typing import Any

import torch
from torch import Tensor

from ._kernel import compute, faltung_convolve
from ._plan import Options, Plan, plan
from ._state import has_memory

_MAX_PLANS = 4096
_PLANS: dict[Any, Plan | None] = {}
# `Function.apply` first prepares each argument for `torch.func`, under which this never runs.
_record = super(torch.autograd.Function, faltung_convolve).apply


def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, options: Any) -> Any:
    """What `torch.convolution` gives for a tuple of `Options`, or `None` for unusual tensors."""
    if not (has_memory(input) and has_memory(weight) and (bias is None or has_memory(bias))):
        return None
    dtype = input.dtype
    if weight.dtype is not dtype or dtype not in (torch.float32, torch.float64):
        return None
    of_bias = None if bias is None else (bias.shape, bias.dtype)
    key = input.shape, input.stride(), weight.shape, weight.stride(), dtype, of_bias, options
    try:
        own = _PLANS[key]
    except KeyError:
        if len(_PLANS) >= _MAX_PLANS:
            _PLANS.clear()
        own = _PLANS[key] = plan(input, weight, bias, Options(*options))
    if own is None:
        return torch.convolution(input, weight, bias, *options)
    is_tracked = torch.is_grad_enabled() and (
        weight.requires_grad or input.requires_grad or (bias is not None and bias.requires_grad)
    )
    run: Any = _record if is_tracked else compute
    return run(input, weight, bias, *own, *options[:3], options[5])
