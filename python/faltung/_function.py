"""Operations whose gradient the user gives."""

from collections.abc import Callable
from typing import Any, ClassVar

from . import _native
from ._modes import no_grad
from ._native import Tensor


class FunctionCtx:
    """What a `Function` passes from its forward to its backward. It takes any attribute."""

    saved_tensors: tuple[Tensor | None, ...] = ()

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._constants: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors until the backward pass, where they are `saved_tensors`."""
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Leaves these outputs untracked."""
        self._constants = outputs


class Function:
    """Derive from this with static methods `forward` and `backward`, and call `apply`."""

    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]
    setup_context: ClassVar[Callable[..., None] | None] = None

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        """Runs `forward` without gradients, and gives its results those of `backward`."""
        ctx = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in arguments))
        with no_grad():
            if cls.setup_context is None:
                result = cls.forward(ctx, *arguments)
            else:
                result = cls.forward(*arguments)
                cls.setup_context(ctx, arguments, result)
        outputs = result if isinstance(result, tuple) else (result,)
        saved, constants = ctx.saved_tensors, [id(x) for x in ctx._constants]
        ctx.saved_tensors = ctx._constants = ()
        # The graph keeps the closure below alive. It captures only these flags and no tensors,
        # which would otherwise never be freed.
        is_input, is_output, is_saved = (_are_tensors(x) for x in (arguments, outputs, saved))

        def backward(grads: list[Tensor], tensors: list[Tensor], _: list[bool]) -> list[Any]:
            ctx.saved_tensors = _with_nones(tensors, is_saved)
            try:
                results = cls.backward(ctx, *_with_nones(grads, is_output))
            finally:
                ctx.saved_tensors = ()
            results = results if isinstance(results, tuple | list) else (results,)
            if len(results) < len(is_input) or any(_are_tensors(results[len(is_input) :])):
                counts = f"{len(is_input)} arguments, but gave {len(results)} gradients"
                raise ValueError(f"{cls.__name__} has {counts}")
            return [grad for grad, is_tensor in zip(results, is_input) if is_tensor]

        parts = ([x for x in all if isinstance(x, Tensor)] for all in (arguments, outputs, saved))
        inputs, tensors, kept = parts
        recorded = _native._custom(cls.__name__, inputs, tensors, kept, backward)
        tracked = _with_nones(recorded, is_output)
        outputs = tuple(
            x if y is None or id(x) in constants else y for x, y in zip(outputs, tracked)
        )
        return outputs if isinstance(result, tuple) else outputs[0]


def _are_tensors(values: tuple[Any, ...] | list[Any]) -> list[bool]:
    return [isinstance(value, Tensor) for value in values]


def _with_nones(tensors: list[Tensor], places: list[bool]) -> tuple[Tensor | None, ...]:
    """The tensors in order wherever `places` is true, and `None` elsewhere."""
    remaining = iter(tensors)
    return tuple(next(remaining) if place else None for place in places)
