"""Intercepts the convolutions of `torch.nn.functional`, and runs them on faltung."""

from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from . import _eager
from ._convolution import convolution
from ._plan import Options
from ._state import is_unobserved, needs_own_operators

_PLAIN = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED = (*_PLAIN[:5], "output_padding", "groups", "dilation")
_SIGNATURES: dict[Callable[..., Any], tuple[int, tuple[str, ...]]] = {
    F.conv1d: (1, _PLAIN),
    F.conv2d: (2, _PLAIN),
    F.conv3d: (3, _PLAIN),
    F.conv_transpose1d: (1, _TRANSPOSED),
    F.conv_transpose2d: (2, _TRANSPOSED),
    F.conv_transpose3d: (3, _TRANSPOSED),
}


class accelerated(TorchFunctionMode, ContextDecorator):
    """A `with` block, or a decorator, in which this thread's CPU convolutions run on faltung.

    Their gradients do so too, wherever `backward` is called.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _SIGNATURES and not needs_own_operators():
            rank, names = _SIGNATURES[func]
            result = _convolve(rank, "output_padding" in names, **dict(zip(names, args)), **kwargs)
            if result is not None:
                return result
        return func(*args, **kwargs)


def _is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and tensor.dtype == dtype
    )


def _per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    return values * rank if len(values) == 1 else values


def _convolve(
    rank: int,
    transposed: bool,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Any:
    """The result, or `None` for a call that PyTorch should run or refuse."""
    tensors = [input, weight] if bias is None else [input, weight, bias]
    if not any(
        all(_is_plain(t, dtype) for t in tensors) for dtype in (torch.float32, torch.float64)
    ):
        return None
    stride, dilation, extra = (
        _per_axis(value, rank) for value in (stride, dilation, output_padding)
    )
    if weight.ndim != rank + 2 or input.ndim not in (rank + 1, rank + 2) or len(dilation) != rank:
        return None
    is_batched = input.ndim == rank + 2
    input = input if is_batched else input.unsqueeze(0)
    if isinstance(padding, str):
        if padding != "valid" and (padding != "same" or stride != (1,) * rank):
            return None
        totals = [
            step * (taps - 1) * (padding == "same")
            for step, taps in zip(dilation, weight.shape[2:])
        ]
        if any(total % 2 for total in totals):
            input = F.pad(input, [n for total in reversed(totals) for n in (0, total % 2)])
        padding = [total // 2 for total in totals]
    padding = _per_axis(padding, rank)
    if any(len(values) != rank for values in (stride, padding, extra)):
        return None
    options = Options(stride, padding, dilation, transposed, extra, groups)
    result = _eager.convolution(input, weight, bias, options) if is_unobserved() else None
    if result is None:
        result = convolution(input, weight, bias, *options)
    return result if is_batched else result.squeeze(0)
