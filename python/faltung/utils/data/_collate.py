"""Turns samples into a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import _native
from ..._arrays import as_tensor, from_numpy, tensor
from ..._native import Tensor


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def _like(sample: Any, items: list[Any]) -> Any:
    return type(sample)(*items) if hasattr(sample, "_fields") else items


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers, at any depth of dicts, tuples and lists. Text stays text."""
    first = batch[0]
    if isinstance(first, Tensor):
        return _native.stack(list(batch))
    if _is_numeric(first):
        return from_numpy(np.stack(batch))
    if isinstance(first, int | float):
        return tensor(batch, _native.float64 if isinstance(first, float) else None)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(set(map(len, batch))) > 1:
            raise ValueError(
                "the samples of a batch differ in length; give the loader a collate_fn"
            )
        return _like(first, [default_collate(column) for column in zip(*batch)])
    raise TypeError(
        f"a batch cannot be made of {type(first).__name__}; give the loader a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """Turns the arrays in one sample into tensors."""
    if isinstance(data, Mapping):
        return {key: default_convert(own) for key, own in data.items()}
    if isinstance(data, list | tuple):
        return _like(data, [*map(default_convert, data)])
    return as_tensor(data) if _is_numeric(data) else data


Collate = Callable[[Any], Any]
