"""Functions that run in the backward pass, and the handle that removes any hook."""

import weakref
from collections.abc import Callable
from typing import Any

from . import _native
from ._native import Tensor


class RemovableHandle:
    """Removes a hook: by `remove`, or at the end of a `with` block."""

    def __init__(self, hooks: list[Any], entry: Any) -> None:
        self._hooks, self._entry = hooks, entry

    def remove(self) -> None:
        self._hooks[:] = [entry for entry in self._hooks if entry is not self._entry]

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Calls `hook` with this tensor's gradient. What it returns, unless `None`, replaces that."""
    hooks = [hook]

    def run(grad: Tensor) -> Tensor:
        result = hooks[0](grad) if hooks else None
        if result is not None and (result.shape, result.dtype) != (grad.shape, grad.dtype):
            raise ValueError("a hook must keep the shape and the dtype of the gradient")
        return grad if result is None else result

    _native._add_hook(self, run)
    return RemovableHandle(hooks, hook)


def retain_grad(self: Tensor) -> None:
    """Has `backward` fill the `grad` of this tensor, though it is not a leaf."""
    if self.requires_grad and self.is_leaf:
        return
    reference = weakref.ref(self)

    def keep(grad: Tensor) -> None:
        if (own := reference()) is not None:
            own.grad = grad.clone() if own.grad is None else own.grad + grad

    register_hook(self, keep)
