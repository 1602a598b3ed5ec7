"""Trading time for memory."""

from collections.abc import Callable
from typing import Any, TypeVar

from .. import _native
from .._native import Tensor

__all__ = ["checkpoint"]

_Result = TypeVar("_Result")


def checkpoint(
    function: Callable[..., _Result],
    *arguments: Any,
    use_reentrant: bool | None = None,
    **keywords: Any,
) -> _Result:
    """Calls `function` without keeping what its gradient needs, and again in the backward pass.

    The second run draws the same random numbers and leaves running statistics alone. Parameters
    must not change in between. `use_reentrant` is accepted, and changes nothing.
    """
    others = {place: x for place, x in enumerate(arguments) if not isinstance(x, Tensor)}
    count = len(arguments)
    results: list[_Result] = []
    is_first = True

    def run(tensors: list[Tensor]) -> None:
        remaining = iter(tensors)
        own = [others[place] if place in others else next(remaining) for place in range(count)]
        result = function(*own, **keywords)
        if is_first:
            results.append(result)

    _native._checkpoint([x for x in arguments if isinstance(x, Tensor)], run)
    is_first = False
    return results.pop()
