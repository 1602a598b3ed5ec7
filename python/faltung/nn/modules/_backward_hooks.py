"""Calls a module's backward hooks, from an identity on each side of its `forward`."""

from collections.abc import Callable
from typing import Any

from ... import _native
from ..._function import Function
from ..._native import Tensor


class _Watched(Function):
    """The identity on some values, which shows their gradients to a callback."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[..., Any], *values: Any) -> tuple[Any, ...]:
        ctx.callback = callback
        ctx.mark_non_differentiable(*(own for own in values if not _is_tracked(own)))
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad[1:]
        return None, *ctx.callback(tuple(g if own else None for g, own in zip(grads, needed)))


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class BackwardWatch:
    """The backward hooks of one call."""

    def __init__(self, module: Any, hooks: list[Callable[..., Any]]) -> None:
        self.module, self.hooks = module, hooks if _native.is_grad_enabled() else []
        self.grad_output: tuple[Any, ...] = ()
        self.is_tracked: list[bool] = []

    def inputs(self, args: tuple[Any, ...]) -> Any:
        self.is_tracked = [*map(_is_tracked, args)]
        return (
            _Watched.apply(self._at_inputs, *args) if self.hooks and any(self.is_tracked) else args
        )

    def outputs(self, result: Any) -> Any:
        if not self.hooks:
            return result
        is_tuple = type(result) is tuple
        watched = _Watched.apply(self._at_outputs, *(result if is_tuple else [result]))
        return watched if is_tuple else watched[0]

    def _at_outputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        self.grad_output = grads
        if not any(self.is_tracked):
            self._at_inputs((None,) * len(self.is_tracked))
        return grads

    def _at_inputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self.grad_output = self.grad_output, ()
        for hook in self.hooks:
            changed = hook(self.module, grads, grad_output)
            grads = grads if changed is None else changed
        return grads
