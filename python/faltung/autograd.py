"""Gradients."""

from collections.abc import Iterable
from typing import Literal, overload

from . import _native
from ._function import Function
from ._missing import missing
from ._modes import enable_grad
from ._native import Tensor

__all__ = ["Function", "Variable", "backward", "grad"]

_Tensors = Tensor | Iterable[Tensor]
_Upstream = Tensor | Iterable[Tensor | None] | None


@overload
def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Upstream = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: Literal[True] = True,
    *,
    allow_unused: Literal[False] = False,
) -> tuple[Tensor, ...]: ...
@overload
def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Upstream = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: Literal[True] = True,
    *,
    allow_unused: bool,
) -> tuple[Tensor | None, ...]: ...
def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Upstream = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: Literal[True] = True,
    *,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients of `outputs` with respect to `inputs`.

    `grad_outputs` gives each output's own gradient, which only a single number can do without.
    """
    outputs, inputs = _as_list(outputs), _as_list(inputs)
    retain = create_graph if retain_graph is None else retain_graph
    grads = _native._grad(outputs, inputs, _upstream(outputs, grad_outputs), retain, create_graph)
    for index, gradient in enumerate(grads):
        if gradient is None and not allow_unused:
            raise ValueError(f"grad: no output was computed from input {index}; see allow_unused")
    return tuple(grads)


def backward(
    tensors: _Tensors,
    grad_tensors: _Upstream = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """`Tensor.backward` for several outputs at once."""
    outputs = _as_list(tensors)
    gradients = _upstream(outputs, grad_tensors) or _upstream(outputs, [None] * len(outputs))
    for output, gradient in zip(outputs, gradients):
        if output.shape != gradient.shape:
            raise ValueError(
                f"backward: an output is {output.shape}, but its gradient {gradient.shape}"
            )
    with enable_grad():
        total = _native.stack([(y * own).sum() for y, own in zip(outputs, gradients)]).sum()
    total.backward(None, retain_graph, create_graph)


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """The same memory as a new leaf, as old PyTorch code asks for it."""
    return data.detach().requires_grad_(requires_grad)


__getattr__ = missing(".autograd")


def _as_list(tensors: _Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _upstream(outputs: list[Tensor], given: _Upstream) -> list[Tensor]:
    if given is None:
        return []
    gradients = [given] if isinstance(given, Tensor) else list(given)
    if len(gradients) != len(outputs):
        raise ValueError(f"there are {len(outputs)} outputs, but {len(gradients)} gradients")
    return [
        _native.ones([1] * output.ndim, dtype=output.dtype) if gradient is None else gradient
        for output, gradient in zip(outputs, gradients)
    ]
