"""Functions that are a line or two of others. Those that start with a tensor are its methods too."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from ._native import Tensor

_Operand = Tensor | float
_Dims = int | Sequence[int]

__all__ = [
    "absolute",
    "addcdiv",
    "addcmul",
    "addmm",
    "allclose",
    "atan2",
    "baddbmm",
    "bernoulli",
    "bincount",
    "bmm",
    "broadcast_tensors",
    "broadcast_to",
    "cdist",
    "clamp_max",
    "clamp_min",
    "clip",
    "concat",
    "concatenate",
    "count_nonzero",
    "diag",
    "diff",
    "divide",
    "dot",
    "equal",
    "finfo",
    "get_default_dtype",
    "hstack",
    "is_floating_point",
    "is_tensor",
    "isclose",
    "isinf",
    "lerp",
    "log10",
    "log2",
    "median",
    "mm",
    "moveaxis",
    "movedim",
    "multiply",
    "mv",
    "negative",
    "normal",
    "numel",
    "outer",
    "rot90",
    "std_mean",
    "subtract",
    "swapaxes",
    "tile",
    "trace",
    "true_divide",
    "trunc",
    "unflatten",
    "unique",
    "var_mean",
    "vstack",
]


def _product(name: str, ranks: tuple[int, int], a: Tensor, b: Tensor) -> Tensor:
    if (a.ndim, b.ndim) != ranks or (a.ndim == 3 and len(a) != len(b)):
        raise ValueError(f"{name}: it cannot multiply the shapes {a.shape} and {b.shape}")
    return a @ b


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The product of two vectors."""
    return _product("dot", (1, 1), input, tensor)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _product("mv", (2, 1), input, vec)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _product("mm", (2, 2), input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return _product("bmm", (3, 3), input, mat2)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    return mm(input.unsqueeze(-1), vec2.unsqueeze(0))


def _weighted_sum(input: Tensor, beta: float, product: Tensor, alpha: float) -> Tensor:
    scaled = product if alpha == 1 else product * alpha
    return scaled.add(input, alpha=beta) if beta else scaled


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`"""
    return _weighted_sum(input, beta, mm(mat1, mat2), alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`"""
    return _weighted_sum(input, beta, bmm(batch1, batch2), alpha)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`"""
    return input.add(tensor1 * tensor2, alpha=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`"""
    return input.add(tensor1 / tensor2, alpha=value)


def lerp(input: Tensor, end: Tensor, weight: _Operand) -> Tensor:
    """`input + weight * (end - input)`"""
    return input + (end - input) * weight


def clamp_min(input: Tensor, min: _Operand) -> Tensor:
    """Each element, or `min` where that is larger."""
    return input.clamp(min=min)


def clamp_max(input: Tensor, max: _Operand) -> Tensor:
    """Each element, or `max` where that is smaller."""
    return input.clamp(max=max)


def log2(input: Tensor) -> Tensor:
    """The logarithm to the base 2."""
    return (input.double().log() / math.log(2)).to(_floats(input))


def log10(input: Tensor) -> Tensor:
    """The logarithm to the base 10."""
    return (input.double().log() / math.log(10)).to(_floats(input))


def _floats(input: Tensor) -> _native.dtype:
    return input.dtype if input.dtype.is_floating_point else _native.float32


def trunc(input: Tensor) -> Tensor:
    """Each element, rounded towards zero."""
    return input.div(1, rounding_mode="trunc")


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point (`other`, `input`)."""
    is_steep = input.abs() > other.abs()
    larger = _native.where(is_steep, input, other)
    angle = (_native.where(is_steep, other, input) / larger.masked_fill(larger == 0, 1)).atan()
    half_turn = _native.where(input < 0, -1.0, 1.0).to(angle) * math.pi
    return _native.where(is_steep, half_turn / 2 - angle, angle + half_turn * (other < 0))


def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return ~(input.isfinite() | input.isnan())


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether each pair of elements is within `atol + rtol * abs(other)`."""
    is_near = ((input - other).abs() <= other.abs() * rtol + atol) & other.isfinite()
    return is_near | (input == other) | (input.isnan() & other.isnan() & equal_nan)


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are the same."""
    return input.shape == other.shape and bool((input == other).all())


def count_nonzero(input: Tensor, dim: _Dims | None = None) -> Tensor:
    """The number of elements that are not zero."""
    return (input != 0).sum(dim)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median of all elements, or the medians along `dim` with their indices."""
    if dim is None:
        return median(input.flatten(), 0).values
    # NaN sorts last, and is the median wherever there is one.
    size, has_nan = input.shape[dim], input.isnan().any(dim, True)
    indices = input.argsort(dim).gather(dim, _native.where(has_nan, size - 1, (size - 1) // 2))
    both = input.gather(dim, indices), indices
    return _native._Indexed(*(own if keepdim else own.squeeze(dim) for own in both))


def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct elements in ascending order, and on request their places and their counts."""
    values, inverse, counts = np.unique(
        input.detach().cpu().numpy(), return_inverse=True, return_counts=True, equal_nan=False
    )
    extras = [inverse.reshape(input.shape)] * return_inverse + [counts] * return_counts
    results = tuple(
        _native._from_capsule(x.__dlpack__()).to(input.device) for x in (values, *extras)
    )
    return results if extras else results[0]


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 on occurs, or the sum of its weights."""
    terms = _native.ones_like(input, dtype=_native.int64) if weights is None else weights
    count = max(minlength, int(input.max()) + 1 if len(input) else 0)
    return terms.new_zeros(count).index_add(0, input.long(), terms)


def var_mean(
    input: Tensor,
    dim: _Dims | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    return input.var(dim, unbiased, keepdim, **options), input.mean(dim, keepdim)


def std_mean(
    input: Tensor,
    dim: _Dims | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    return input.std(dim, unbiased, keepdim, **options), input.mean(dim, keepdim)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turns a plane by `k` quarters, from the first of `dims` towards the second."""
    for _ in range(k % 4):
        input = input.flip(dims[1]).transpose(dims[0], dims[1])
    return input.clone()


def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times."""
    for _ in range(n):
        input = input.slice(dim, 1) - input.slice(dim, 0, -1)
    return input


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The distance of each row of `x1` to each row of `x2`."""
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)


def movedim(input: Tensor, source: _Dims, destination: _Dims) -> Tensor:
    """The view with some dimensions in other places."""
    order = np.moveaxis(np.empty(range(input.ndim)), source, destination).shape
    return input.permute(order)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """The view with one dimension split into several."""
    dim = range(input.ndim)[dim]
    return input.reshape([*input.shape[:dim], *sizes, *input.shape[dim + 1 :]])


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`input.expand(size)`"""
    return input.expand(size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to one shape."""
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


def tile(input: Tensor, *dims: Any) -> Tensor:
    """`repeat`, with ones for the leading dimensions that `dims` leaves out."""
    counts = dims if isinstance(dims[0], int) else dims[0]
    return input.repeat([*[1] * (input.ndim - len(counts)), *counts])


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on one diagonal, or a matrix's diagonal."""
    if input.ndim != 1:
        return input.diagonal(diagonal).clone()
    size = len(input) + abs(diagonal)
    matrix = _native.zeros(size, size, dtype=input.dtype, device=input.device)
    matrix.diagonal(diagonal).copy_(input)
    return matrix


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    return input.diagonal().sum()


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors side by side."""
    return _native.cat([x if x.ndim else x.unsqueeze(0) for x in tensors], int(tensors[0].ndim > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors one below the other. A vector is a row."""
    return _native.cat([x if x.ndim > 1 else x.reshape(1, -1) for x in tensors])


def normal(
    mean: _Operand, std: _Operand = 1.0, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Normally distributed numbers, in the shape `size` or in that of the arguments."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if size is None:
        size = np.broadcast_shapes(*(x.shape for x in tensors))
        options |= {"dtype": tensors[0].dtype, "device": tensors[0].device}
    is_tracked = options.pop("requires_grad", False)
    return (_native.randn(size, **options) * std + mean).detach().requires_grad_(is_tracked)


def bernoulli(input: Tensor, *, generator: Any = None) -> Tensor:
    """Ones at these probabilities, and otherwise zeros."""
    return _native.empty_like(input).bernoulli_(input.detach(), generator=generator)


def _assert(condition: object, message: str) -> None:
    """Raises `AssertionError` unless the condition holds. Traceable models check shapes with it."""
    if not condition:
        raise AssertionError(message)


def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input.shape)


def is_tensor(obj: object) -> bool:
    """Whether it is a tensor."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.dtype.is_floating_point


def get_default_dtype() -> _native.dtype:
    """`float32`"""
    return _native.float32


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: _native.dtype = _native.float32) -> None:
        if not type.is_floating_point:
            raise TypeError(f"finfo: {type} is not a floating-point dtype")
        self.bits = 8 * type.itemsize
        exponent_bits = {_native.float16: 5, _native.float64: 11}.get(type, 8)
        largest_exponent = 2 ** (exponent_bits - 1) - 1
        self.eps = 2.0 ** (exponent_bits + 1 - self.bits)
        self.tiny = self.smallest_normal = 2.0 ** (1 - largest_exponent)
        self.max = (2 - self.eps) * 2.0**largest_exponent
        self.min = -self.max


absolute, clip, negative, swapaxes = _native.abs, _native.clamp, _native.neg, _native.transpose
multiply, subtract, moveaxis = _native.mul, _native.sub, movedim
concat = concatenate = _native.cat
divide = true_divide = _native.div
