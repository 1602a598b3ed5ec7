"""Tensors from Python's lists and from other libraries' arrays."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import Tensor

_DTYPES = {
    np.dtype(name): getattr(_native, name)
    for name in ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
}
_WIDER = {
    np.dtype(narrow): np.dtype(wide)
    for wide, narrows in [("int32", ["int8", "int16", "uint16"]), ("int64", ["uint32", "uint64"])]
    for narrow in narrows
}
_RANGES = {
    _native.uint8: (0, 255),
    _native.int32: (-(2**31), 2**31 - 1),
    _native.int64: (-(2**63), 2**63 - 1),
}


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor in the memory of `array`. A misaligned or byte-swapped array is copied.

    So are integers of a type that no tensor has, which are widened to int32 or int64.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: it takes a NumPy array, but got a {type(array).__name__}")
    native = array.dtype.newbyteorder("=")
    if native == np.uint64 and int(array.max(initial=0)) >= 2**63:
        raise ValueError("the uint64 array has values that int64 cannot hold")
    native = _WIDER.get(native, native)
    if native not in _DTYPES:
        known = "booleans, integers, and floats of 16, 32 or 64 bits"
        raise TypeError(f"the array is {array.dtype}, but a tensor holds {known}")
    if array.dtype != native or any(stride % array.itemsize for stride in array.strides):
        array = array.astype(native)
    return _native._from_array(array, _DTYPES[native])


def from_dlpack(source: Any) -> Tensor:
    """A tensor in the memory of any library's array that has `__dlpack__`, or of a capsule."""
    if isinstance(source, np.ndarray):
        return from_numpy(source)
    if hasattr(source, "__dlpack__"):
        try:
            source = source.__dlpack__(max_version=(1, 0))
        except TypeError:
            source = source.__dlpack__()
    elif type(source).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack: a {type(source).__name__} has no __dlpack__")
    return _native._from_capsule(source)


def tensor(
    data: ArrayLike | Tensor,
    dtype: _native.dtype | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with a copy of a number, nested lists or an array. Python floats become float32."""
    if isinstance(data, Tensor):
        result = data.detach()
    elif isinstance(data, list | tuple) and data and all(isinstance(x, Tensor) for x in data):
        result = _native.stack([item.detach() for item in data])
    else:
        array = np.asarray(data) if hasattr(data, "dtype") else _from_numbers(data, dtype)
        if array.dtype.kind == "u" and array.itemsize == 8 and dtype not in (None, *_RANGES):
            array = array.astype(np.float64)
        result = from_numpy(array)
        if dtype is None and result.dtype is _native.float64 and not hasattr(data, "dtype"):
            dtype = _native.float32
    return result.clone().to(device, dtype).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: _native.dtype | None = None, device: str | None = None) -> Tensor:
    """`tensor`, but a tensor or an array that needs no conversion is not copied."""
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    return data.to(device, dtype) if isinstance(data, Tensor) else tensor(data, dtype, device)


class Size(tuple[int, ...]):
    """A shape. Those of tensors are plain tuples."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self)


class _Constructor:
    """One of PyTorch's typed constructors, which take sizes or data."""

    def __init__(self, dtype: _native.dtype) -> None:
        self.dtype = dtype

    def __call__(self, *data: Any, device: str | None = None) -> Tensor:
        if data and isinstance(data[0], Size):
            data = data[0]
        elif len(data) == 1 and not isinstance(data[0], Integral):
            return tensor(data[0], self.dtype, device)
        return _native.empty(data or 0, dtype=self.dtype, device=device)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is self.dtype


BoolTensor = _Constructor(_native.bool)
ByteTensor = _Constructor(_native.uint8)
IntTensor = _Constructor(_native.int32)
LongTensor = _Constructor(_native.int64)
FloatTensor = _Constructor(_native.float32)
DoubleTensor = _Constructor(_native.float64)


def _from_numbers(data: ArrayLike, dtype: _native.dtype | None) -> NDArray[Any]:
    """An array of a Python number or of nested lists, whose values are checked against `dtype`."""
    array = np.asarray(data)
    if array.size == 0:
        return array
    # NumPy may convert large integers to float64, which rounds them, and keeps those beyond 64 bits
    # as objects. In those cases, check the range on the exact Python numbers.
    if array.dtype == object or (
        array.dtype in ("float64", "uint64") and abs(array).max() >= 2**53
    ):
        exact = np.array(data, dtype=object)
        if all(isinstance(number, Real) for number in exact.flat):
            if dtype is None and all(isinstance(number, Integral) for number in exact.flat):
                dtype = _native.int64
            _check_range(exact, dtype)
            return exact.astype(np.int64 if dtype in _RANGES else np.float64)
    if array.dtype.kind in "iuf":
        _check_range(array, dtype)
    return array


def _check_range(array: NDArray[Any], dtype: _native.dtype | None) -> None:
    if dtype in _RANGES:
        low, high = _RANGES[dtype]
        # Compare as Python numbers, since NumPy would round a 64-bit limit to a float.
        extremes = array.flat if array.dtype == object else (array.min().item(), array.max().item())
        if not all(low - 1 < number < high + 1 for number in extremes):
            raise ValueError(f"tensor: {dtype} holds only the numbers from {low} to {high}")
