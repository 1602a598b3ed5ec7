"""Arguments that are one number for all axes, or one for each."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Sizes = int | Sequence[int]


def _ntuple(count: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * count


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))
