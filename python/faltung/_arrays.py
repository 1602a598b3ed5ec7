"""Tensors from Python's lists and from other libraries' arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import Tensor

_DTYPES = {
    np.dtype(name): getattr(_native, name)
    for name in ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
}
_RANGES = {
    _native.uint8: (0, 255),
    _native.int32: (-(2**31), 2**31 - 1),
    _native.int64: (-(2**63), 2**63 - 1),
}


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor in the memory of `array`. A misaligned or byte-swapped array is copied."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: it takes a NumPy array, but got a {type(array).__name__}")
    native = array.dtype.newbyteorder("=")
    if native not in _DTYPES:
        known = ", ".join(map(str, _DTYPES))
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
    result = (data.detach() if isinstance(data, Tensor) else from_numpy(np.asarray(data))).clone()
    if dtype is None and result.dtype is _native.float64 and not hasattr(data, "dtype"):
        dtype = _native.float32
    if dtype is not None and not hasattr(data, "dtype") and dtype in _RANGES:
        low, high = _RANGES[dtype]
        if not np.all((low - 1 < np.asarray(data)) & (np.asarray(data) < high + 1)):
            raise ValueError(f"tensor: {dtype} holds only the numbers from {low} to {high}")
    return result.to(device, dtype).requires_grad_(requires_grad)
