"""Tensors that a module registers when they are assigned to it."""

from typing import Any

from .. import _native
from .._native import Tensor


class Parameter(Tensor):
    """A leaf in the memory of `data`, which a module lists among its `parameters()`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> "Parameter":
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Parameter: it takes a tensor, but got a {type(data).__name__}")
        parameter = super().__new__(cls, _native.empty(0) if data is None else data)
        parameter.requires_grad = requires_grad
        return parameter

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.detach(), self.requires_grad), vars(self) or None

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
