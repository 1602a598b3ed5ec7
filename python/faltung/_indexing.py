"""`tensor[key]` and `tensor[key] = value`, as in PyTorch."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _native
from ._arrays import tensor as to_tensor
from ._native import Tensor


def get_item(tensor: Tensor, key: Any) -> Tensor:
    """Numbers, slices, `None` and `...` give a view. Lists, tensors and masks give a copy."""
    items = [_parsed(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(map(_dimensions, items))
    if used > tensor.ndim or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(
            f"the index takes {used} dimensions or several ellipses, but the shape is {tensor.shape}"
        )
    view, dim = tensor, 0
    indices: dict[int, Tensor] = {}
    for item in items:
        if item is Ellipsis:
            dim += tensor.ndim - used
        elif item is None:
            view, dim = view.unsqueeze(dim), dim + 1
        elif isinstance(item, int):
            view = view.select(dim, item)
        elif isinstance(item, slice):
            if item.step is not None and item.step < 0:
                raise ValueError(f"the step must be positive, but it is {item.step}; see flip")
            start, end, step = item.indices(view.shape[dim])
            view, dim = view.slice(dim, start, end, step), dim + 1
        elif item.dtype is _native.bool:
            view, mask = (view, item) if item.ndim else (view.unsqueeze(dim), item.unsqueeze(0))
            if mask.shape != view.shape[dim : dim + mask.ndim]:
                raise IndexError(f"a mask of the shape {item.shape} does not fit {tensor.shape}")
            indices.update(enumerate(mask.nonzero(as_tuple=True), dim))
            dim += mask.ndim
        else:
            indices[dim], dim = item, dim + 1
    return (
        _gathered(view, indices)
        if indices
        else view.reshape(view.shape)
        if view is tensor
        else view
    )


def set_item(tensor: Tensor, key: Any, value: Any) -> None:
    """Changes only this tensor, as in-place methods do. Of repeated indices the last wins."""
    items = [_parsed(item) for item in (key if isinstance(key, tuple) else (key,))]
    shape = get_item(_native.zeros(()).expand(tensor.shape), tuple(items)).shape
    if not isinstance(value, Tensor):
        value = to_tensor(value, tensor.dtype)
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.squeeze(0)
    value = value.to(tensor.device, tensor.dtype).expand(shape)
    if any(isinstance(item, Tensor) for item in items):
        _scatter(tensor, tuple(items), value)
    else:
        _assign(tensor, _slices(tensor.shape, items), value)


def _slices(shape: tuple[int, ...], items: list[Any]) -> list[tuple[int, int, int, int]]:
    """The dimension, start, end and step of each slice that leaves something out."""
    items = [item for item in items if item is not None]
    if Ellipsis in items:
        at = items.index(Ellipsis)
        items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + 1)
    ranges: Iterator[tuple[int, int, int]] = (
        (item % size, item % size + 1, 1) if isinstance(item, int) else item.indices(size)
        for item, size in zip(items, shape)
    )
    return [(dim, *own) for dim, own in enumerate(ranges) if own != (0, shape[dim], 1)]


def _assign(tensor: Tensor, slices: list[tuple[int, int, int, int]], value: Tensor) -> None:
    if not slices:
        tensor.copy_(value.reshape(tensor.shape))
        return
    part = tensor.slice(*slices[0]).clone()
    _assign(part, slices[1:], value)
    tensor.slice_scatter_(part, *slices[0])


def _scatter(tensor: Tensor, key: tuple[Any, ...], value: Tensor) -> None:
    count = math.prod(tensor.shape)
    positions = get_item(_native.arange(count, device=tensor.device).reshape(tensor.shape), key)
    sources = np.arange(count)
    sources[positions.cpu().numpy().ravel()] = np.arange(count, count + value.numel())
    both = _native.cat([tensor.flatten(), value.flatten()])
    tensor.copy_(
        both.index_select(0, to_tensor(sources, device=tensor.device)).reshape(tensor.shape)
    )


def _parsed(item: Any) -> Any:
    if isinstance(item, list | tuple | range | np.ndarray | bool):
        item = to_tensor(item, None if np.size(item) else _native.int64)
    if isinstance(item, Tensor):
        if item.dtype not in (_native.bool, _native.int32, _native.int64):
            raise IndexError(f"a tensor that indexes must hold integers or bools, not {item.dtype}")
        return item if item.ndim or item.dtype is _native.bool else int(item)
    return (
        item
        if item is None or item is Ellipsis or isinstance(item, slice)
        else operator.index(item)
    )


def _dimensions(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is _native.bool:
        return item.ndim
    return item is not None and item is not Ellipsis


def _gathered(view: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """Advanced indexing, as in NumPy.

    The broadcast shape of the indices replaces the indexed dimensions if those are adjacent, and
    otherwise comes first.
    """
    dims = list(indices)
    flat = _native.zeros((), dtype=_native.int64)
    for dim, index in indices.items():
        size = view.shape[dim]
        if ((index < -size) | (index >= size)).any():
            stray = index[(index < -size) | (index >= size)][0].item()
            raise IndexError(f"the index {stray} is out of range for a size of {size}")
        flat = flat * size + _native.where(index < 0, index + size, index).long().to(view.device)
    first = dims[0]
    if dims[-1] - first >= len(dims):
        view, first = view.permute([*dims, *(d for d in range(view.ndim) if d not in dims)]), 0
    picked = view.flatten(first, first + len(dims) - 1).index_select(first, flat.flatten())
    return picked.reshape([*picked.shape[:first], *flat.shape, *picked.shape[first + 1 :]])
