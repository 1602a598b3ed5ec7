"""The operator `faltung::convolve`, which is each of the three passes of a convolution."""

import ctypes
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C import _from_dlpack, _to_dlpack

from .. import _native, direct_conv
from ._state import has_memory, is_unobserved

# The two operands of each pass, by the name of its result. The gradient of an operand is computed
# by the pass of that operand's name, with the upstream gradient in the place of the result.
_OPERANDS = {
    "output": ("input", "weight"),
    "input": ("output", "weight"),
    "weight": ("input", "output"),
}

library = torch.library.Library("faltung", "DEF")  # type: ignore[no-untyped-call]
library.define(  # type: ignore[no-untyped-call]
    "convolve(Tensor a, Tensor b, Tensor? bias, str result, SymInt[] size, bool channels_last,"
    " int[] stride, int[] padding, int[] dilation, int groups) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
convolve = torch.ops.faltung.convolve.default


def compute(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    result: str,
    size: Sequence[int],
    channels_last: bool,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    capsules = _to_dlpack(a), _to_dlpack(b), None if bias is None else _to_dlpack(bias)
    wanted, options = (result, size, channels_last), (stride, padding, dilation, groups)
    return _from_dlpack(_native._convolve(capsules, wanted, options, torch.get_num_threads()))


def _describe(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    result: str,
    size: list[int],
    channels_last: bool,
    *_: Any,
) -> Tensor:
    order = [0, *range(2, len(size)), 1] if channels_last else list(range(len(size)))
    return torch.empty_permuted(size, order, dtype=a.dtype, device=a.device)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    a, b, _, ctx.result, _, ctx.channels_last, *ctx.options = inputs
    ctx.is_direct = _native._is_direct_conv()
    ctx.save_for_backward(a, b)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    names = _OPERANDS[ctx.result]
    known = {**dict(zip(names, ctx.saved_tensors)), ctx.result: grad}
    # Only the operator can be traced, batched or differentiated again.
    is_plain = not torch.is_grad_enabled() and is_unobserved() and has_memory(grad)
    run = compute if is_plain else convolve

    def gradient(name: str) -> Any:
        a, b = (known[operand] for operand in _OPERANDS[name])
        with direct_conv() if ctx.is_direct else nullcontext():
            return run(a, b, None, name, known[name].shape, ctx.channels_last, *ctx.options)

    grads = [
        gradient(name) if needed else None for name, needed in zip(names, ctx.needs_input_grad)
    ]
    of_bias = grad.sum([0, *range(2, grad.ndim)]) if ctx.needs_input_grad[2] else None
    return *grads, of_bias, *[None] * 7


class faltung_convolve(torch.autograd.Function):
    """The operator without the cost of PyTorch's dispatcher."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save(ctx, inputs, None)
        return compute(*inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _differentiate(ctx, grads[0])


def _share_threads() -> None:
    """Borrows PyTorch's threads, which it offers from version 2.10 on."""
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        path = Path(torch.__file__).parent / "lib" / name
        if path.exists() and (
            function := getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None)
        ):
            _native._use_torch_threads(ctypes.cast(function, ctypes.c_void_p).value or 0)


library.impl("convolve", compute, "CPU")  # type: ignore[no-untyped-call]
torch.library.register_fake(convolve, _describe, lib=library)
torch.library.register_autograd(convolve, _differentiate, setup_context=_save, lib=library)
_share_threads()
