"""The methods of tensors that are written in Python."""

from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from . import _composed, _hooks, _native
from ._arrays import _Constructor, tensor
from ._devices import device
from ._indexing import get_item, set_item
from ._missing import missing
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


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    own = self.detach().cpu()
    return (own.double() if own.dtype.is_floating_point else own).numpy().tolist()


def is_contiguous(self: Tensor, memory_format: str = "contiguous_format") -> bool:
    """Whether PyTorch would have the elements in row-major order, or with the channels last."""
    return (self if memory_format == "contiguous_format" else self.movedim(1, -1))._is_contiguous()


def element_size(self: Tensor) -> int:
    """The bytes that one element takes."""
    return self.dtype.itemsize


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype and on the device of another."""
    return self.to(other)


def _type(self: Tensor, dtype: _native.dtype | _Constructor) -> Tensor:
    """The tensor in another dtype."""
    return self.to(dtype.dtype if isinstance(dtype, _Constructor) else dtype)


def view_as(self: Tensor, other: Tensor) -> Tensor:
    """The elements in the shape of another tensor."""
    return self.reshape(other.shape)


def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """The view that is expanded to the shape of another tensor."""
    return self.expand(other.shape)


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A copy of the windows along one dimension, each of which lies in a new last dimension."""
    dim = range(self.ndim)[dimension]
    if not 0 < size <= self.shape[dim] or step < 1:
        raise ValueError(f"unfold: {self.shape[dim]} elements have no windows of {size} by {step}")
    starts = _native.arange(0, self.shape[dim] - size + 1, step).unsqueeze(1)
    return self[(slice(None),) * dim + (starts + _native.arange(size),)].movedim(dim + 1, -1)


def _like(self: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": self.dtype, "device": self.device, **given}


def new_zeros(self: Tensor, *size: Any, **options: Any) -> Tensor:
    """Zeros with this tensor's dtype and device."""
    return _native.zeros(*size, **_like(self, options))


def new_ones(self: Tensor, *size: Any, **options: Any) -> Tensor:
    """Ones with this tensor's dtype and device."""
    return _native.ones(*size, **_like(self, options))


def new_full(self: Tensor, size: Sequence[int], fill_value: float, **options: Any) -> Tensor:
    """One number everywhere, with this tensor's dtype and device."""
    return _native.full(size, fill_value, **_like(self, options))


def new_tensor(self: Tensor, data: Any, **options: Any) -> Tensor:
    """A copy of `data` with this tensor's dtype and device."""
    return tensor(data, **_like(self, options))


def new(self: Tensor, *data: Any) -> Tensor:
    """A tensor of these sizes or with this data, with this tensor's dtype and device."""
    return _Constructor(self.dtype)(*data, device=self.device)


def _draw(self: Tensor, sample: Callable[..., Tensor], generator: Any) -> Tensor:
    dtype = self.dtype if self.dtype.is_floating_point else None
    return sample(self.shape, generator=generator, dtype=dtype, device=self.device)


def uniform_(self: Tensor, a: float = 0, b: float = 1, *, generator: Any = None) -> Tensor:
    """Fills it with uniform numbers from `a` up to `b`."""
    return self.copy_(_draw(self, _native.rand, generator).mul_(b - a).add_(a))


def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    """Fills it with normally distributed numbers."""
    return self.copy_(_draw(self, _native.randn, generator).mul_(std).add_(mean))


def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Any = None) -> Tensor:
    """Fills it with ones at the probability `p`, and otherwise with zeros."""
    return self.copy_(_draw(self, _native.rand, generator) < p)


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Sets the diagonal of a matrix."""
    if self.ndim != 2:
        raise ValueError(f"fill_diagonal_: it takes a matrix, not {self.shape}")
    self.diagonal().fill_(fill_value)
    return self


def _reshaping(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Makes this tensor the view that the method without the underscore gives."""
        self._become(getattr(self, name)(*args, **kwargs))
        return self

    return method


def _in_place(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The method without the underscore, in place."""
        result = getattr(self, name)(*args, **kwargs)
        if result.dtype.is_floating_point > self.dtype.is_floating_point:
            raise TypeError(
                f"{name}_: the result is {result.dtype}, which {self.dtype} cannot hold"
            )
        return self.copy_(result)

    return method


def _operator(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, other, /: method(self, other)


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


_IN_PLACE = (
    "abs addcdiv addcmul addmm bitwise_and bitwise_left_shift bitwise_not bitwise_or "
    "bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min clip cos eq erf exp floor "
    "floor_divide fmod ge gt index_add le lerp log log1p logical_and logical_not logical_or lt "
    "masked_fill nan_to_num ne neg pow reciprocal remainder round rsqrt scatter scatter_add sigmoid "
    "sign sin sqrt square tanh tril triu trunc"
).split()
_OPERATORS_IN_PLACE = {
    "and": "bitwise_and",
    "floordiv": "floor_divide",
    "lshift": "bitwise_left_shift",
    "mod": "remainder",
    "or": "bitwise_or",
    "pow": "pow",
    "rshift": "bitwise_right_shift",
    "xor": "bitwise_xor",
}


def _is_method(function: Any) -> bool:
    return isinstance(function, FunctionType) and function.__code__.co_varnames[:1] == ("input",)


def methods() -> dict[str, Callable[..., Any]]:
    """The methods that are added to the native class, by name."""
    plain: list[Callable[..., Any]] = [backward, bernoulli_, dim, element_size, expand_as]
    plain += [is_contiguous, new, new_full, new_ones, new_tensor, new_zeros, normal_, size, stride]
    plain += [fill_diagonal_]
    plain += [tolist, type_as, unfold, uniform_, view_as, _hooks.register_hook, _hooks.retain_grad]
    composed = {name: getattr(_composed, name) for name in _composed.__all__}
    own = {function.__name__: function for function in plain}
    own |= {name: function for name, function in composed.items() if _is_method(function)}
    own |= {"type": _type, "ndimension": dim, "nelement": _composed.numel}
    own |= {"reshape_as": view_as, "new_empty": new_zeros}
    own |= {f"{name}_": _in_place(name) for name in _IN_PLACE}
    own |= {
        f"__i{name}__": _operator(own[f"{method}_"]) for name, method in _OPERATORS_IN_PLACE.items()
    }
    return own | {
        f"{name}_": _reshaping(name) for name in "detach squeeze t transpose unsqueeze".split()
    }


def install() -> None:
    refuse = missing(".Tensor")
    for name, method in {
        **methods(),
        "T": property(lambda self: self.permute(range(self.ndim)[::-1])),
        "mT": property(lambda self: self.transpose(-2, -1)),
        "device": property(lambda self: device(self._device)),
        "is_cuda": False,
        "is_sparse": False,
        "__getattr__": lambda _, name: refuse(name),
        "__getitem__": get_item,
        "__setitem__": set_item,
        "__contains__": lambda self, value: bool((self == value).any()),
        "__iter__": _iterate,
        "__format__": _format,
        "__index__": _index,
        "__reduce__": _reduce,
    }.items():
        setattr(Tensor, name, method)
    # The other names of native functions.
    for name in _composed.__all__:
        if native := vars(Tensor).get(getattr(_composed, name).__name__):
            setattr(Tensor, name, native)
