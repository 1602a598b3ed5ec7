"""`tensor[key]` and `tensor[key] = value`, as in PyTorch."""

import operator
import sys
from typing import Any

import numpy as np

from . import _native
from ._arrays import from_numpy
from ._arrays import tensor as to_tensor
from ._native import Tensor


def get_item(tensor: Tensor, key: Any) -> Tensor:
    """Numbers, slices, `None` and `...` give a view. Lists, tensors and masks give a copy."""
    view, indices = _located(tensor, key)
    if indices:
        return _gathered(view, indices)
    return view.expand(view.shape) if view is tensor else view


def _located(tensor: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the numbers and slices select, and the index tensors by their dimensions in it."""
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
            if item != slice(None):
                view = view.slice(dim, *_range(item))
            dim += 1
        elif item.dtype is _native.bool:
            view, mask = (view, item) if item.ndim else (view.unsqueeze(dim), item.unsqueeze(0))
            if mask.shape != view.shape[dim : dim + mask.ndim]:
                raise IndexError(f"a mask of the shape {item.shape} does not fit {tensor.shape}")
            indices.update(enumerate(mask.nonzero(as_tuple=True), dim))
            dim += mask.ndim
        else:
            indices[dim], dim = item, dim + 1
    return view, indices


def _range(item: slice) -> tuple[int, int, int]:
    """The start, the end and the step. They do not depend on the size, which a trace leaves open."""
    given = zip((item.start, item.stop, item.step), (0, sys.maxsize, 1))
    numbers = (default if own is None else operator.index(own) for own, default in given)
    start, end, step = (max(-sys.maxsize, min(number, sys.maxsize)) for number in numbers)
    return start, end, step


def set_item(tensor: Tensor, key: Any, value: Any) -> None:
    """Of repeated indices the last wins."""
    is_mask = isinstance(key, Tensor) and (key.dtype, key.shape) == (_native.bool, tensor.shape)
    if is_mask and isinstance(value, int | float):
        tensor.copy_(tensor.masked_fill(key, value))
        return
    view, indices = _located(tensor, key)
    if not indices:
        view.copy_(_fitted(value, view, view.shape))
        return
    arranged, first, flat = _arranged(view, indices)
    before, after = arranged.shape[:first], arranged.shape[first + len(indices) :]
    value = _fitted(value, view, (*before, *flat.shape, *after))
    source = value.reshape([*before, flat.numel(), *after])
    if len(indices) == 1:
        arranged.index_copy_(first, flat.flatten(), source)
    else:
        merged = arranged.flatten(first, first + len(indices) - 1).clone()
        arranged.copy_(merged.index_copy_(first, flat.flatten(), source).reshape(arranged.shape))


def _fitted(value: Any, like: Tensor, shape: tuple[int, ...]) -> Tensor:
    own: Tensor = value if isinstance(value, Tensor) else to_tensor(value, like.dtype)
    while own.ndim > len(shape) and own.shape[0] == 1:
        own = own.squeeze(0)
    return own.to(like.device, like.dtype).expand(shape)


def _parsed(item: Any) -> Any:
    if isinstance(item, list | tuple | range | np.ndarray | bool):
        item = to_tensor(item, None if np.size(item) else _native.int64)
    if isinstance(item, Tensor):
        if item.dtype not in (_native.bool, _native.int32, _native.int64):
            raise IndexError(f"a tensor that indexes must hold integers or bools, not {item.dtype}")
        return item if item.ndim or item.dtype is _native.bool or item._is_traced() else int(item)
    return (
        item
        if item is None or item is Ellipsis or isinstance(item, slice)
        else operator.index(item)
    )


def _dimensions(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is _native.bool:
        return item.ndim
    return item is not None and item is not Ellipsis


def _arranged(view: Tensor, indices: dict[int, Tensor]) -> tuple[Tensor, int, Tensor]:
    """The view with its indexed dimensions side by side, the first of those, and one index into all.

    As in NumPy, they stay where they are if they are adjacent, and otherwise come first.
    """
    dims, flat = list(indices), np.zeros((), np.int64)
    if len(dims) == 1 and (index := indices[dims[0]])._is_traced():
        return view, dims[0], index.where(index >= 0, index + view.shape[dims[0]])
    if any(index._is_traced() for index in indices.values()):
        raise ValueError("a trace cannot index by several tensors at once; use gather")
    for dim, index in indices.items():
        size, own = view.shape[dim], index.cpu().numpy()
        if own.size and not -size <= own.min() <= own.max() < size:
            stray = own[(own < -size) | (own >= size)][0]
            raise IndexError(f"the index {stray} is out of range for a size of {size}")
        flat = flat * size + own % max(size, 1)
    first = dims[0]
    if dims[-1] - first >= len(dims):
        view, first = view.permute([*dims, *(d for d in range(view.ndim) if d not in dims)]), 0
    return view, first, from_numpy(flat).to(view.device)


def _gathered(view: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """Advanced indexing. The broadcast shape of the indices replaces the indexed dimensions."""
    view, first, flat = _arranged(view, indices)
    picked = view.flatten(first, first + len(indices) - 1).index_select(first, flat.flatten())
    return picked.reshape([*picked.shape[:first], *flat.shape, *picked.shape[first + 1 :]])
