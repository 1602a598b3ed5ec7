"""The methods of tensors that are written in Python."""

import math
from collections.abc import Iterator
from typing import Any

from . import _native
from ._indexing import get_item, set_item
from ._native import Tensor


def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Adds the gradient of this tensor to the `grad` of each leaf that it was computed from."""
    retain = create_graph if retain_graph is None else retain_graph
    _native._backward(self, [] if gradient is None else [gradient], retain, create_graph)


def size(self: Tensor, dim: int | None = None) -> Any:
    """The shape, or the size of one dimension."""
    return self.shape if dim is None else self.shape[dim]


def stride(self: Tensor, dim: int | None = None) -> Any:
    """The distance in memory between neighbours along each dimension, or along one, in elements."""
    return self._strides() if dim is None else self._strides()[dim]


def dim(self: Tensor) -> int:
    """The number of dimensions."""
    return self.ndim


def numel(self: Tensor) -> int:
    """The number of elements."""
    return math.prod(self.shape)


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    own = self.detach().cpu()
    return (own.double() if own.dtype.is_floating_point else own).numpy().tolist()


def _iterate(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("a tensor without dimensions has nothing to iterate over")
    return iter(self.unbind())


def _format(self: Tensor, specification: str) -> str:
    return format(self.item() if self.ndim == 0 else repr(self), specification)


def _index(self: Tensor) -> int:
    if self.dtype.is_floating_point:
        raise TypeError(f"a tensor of {self.dtype} cannot be an index")
    return int(self)


def _rebuild(
    data: bytes, dtype: _native.dtype, shape: tuple[int, ...], device: str, tracked: bool
) -> Tensor:
    """Unpickles a tensor. Existing pickles refer to this function, so it must keep its name."""
    return Tensor._from_bytes(data, dtype, shape).to(device).requires_grad_(tracked)


def _reduce(self: Tensor) -> tuple[Any, ...]:
    return _rebuild, (self._to_bytes(), self.dtype, self.shape, self.device, self.requires_grad)


def install() -> None:
    methods = {
        function.__name__: function for function in (backward, size, stride, dim, numel, tolist)
    }
    for name, method in {
        **methods,
        "T": property(lambda self: self.permute(range(self.ndim)[::-1])),
        "__getitem__": get_item,
        "__setitem__": set_item,
        "__contains__": lambda self, value: bool((self == value).any()),
        "__iter__": _iterate,
        "__format__": _format,
        "__index__": _index,
        "__reduce__": _reduce,
    }.items():
        setattr(Tensor, name, method)
