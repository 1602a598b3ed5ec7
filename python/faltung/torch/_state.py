"""What PyTorch is doing around a call, and so what faltung may do in it."""

import torch
from torch import Tensor

# TorchScript is deprecated, so `torch.jit.is_tracing` may be missing. `bool()` then gives False.
_is_tracing = getattr(getattr(torch, "jit", None), "is_tracing", bool)


def needs_own_operators() -> bool:
    """Whether autocast, export, tracing, functorch or forward AD needs PyTorch's own operators."""
    return bool(
        torch.is_autocast_enabled("cpu")
        or _is_exporting()
        or _is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _is_exporting() -> bool:
    # In PyTorch 2.10, `is_exporting()` is always true under `torch.compile`, but the private flag
    # behind it is correct. In the versions that lack the flag, the function is correct.
    flag = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else bool(flag)


def is_unobserved() -> bool:
    """Whether no compiler, dispatch mode or profiler needs to see each operator."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.profiler._is_profiler_enabled
    )


def has_memory(tensor: Tensor) -> bool:
    """Whether it is a dense CPU tensor of no subclass, whose elements can be read where they lie."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg() or tensor._is_zerotensor())
        and torch._C._has_storage(tensor)
    )
