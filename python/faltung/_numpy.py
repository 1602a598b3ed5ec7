"""Between tensors and NumPy arrays or Python lists."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import Tensor

_NAMES = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
_RANGES = {
    _native.uint8: (0, 255),
    _native.int32: (-(2**31), 2**31 - 1),
    _native.int64: (-(2**63), 2**63 - 1),
}


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor with a copy of `array`, which later writes to the array do not reach."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: it takes a NumPy array, but got a {type(array).__name__}")
    result = _copy(array)
    while isinstance(array.base, np.ndarray):
        array = array.base
    result._note_array(array)
    return result


def tensor(
    data: ArrayLike | Tensor,
    dtype: _native.dtype | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with a copy of a number, nested lists or an array. Python floats become float32."""
    result = data.detach().clone() if isinstance(data, Tensor) else _copy(np.asarray(data))
    if dtype is None and result.dtype is _native.float64 and not hasattr(data, "dtype"):
        dtype = _native.float32
    if dtype is not None and not hasattr(data, "dtype") and dtype in _RANGES:
        low, high = _RANGES[dtype]
        if not np.all((low - 1 < np.asarray(data)) & (np.asarray(data) < high + 1)):
            raise ValueError(f"tensor: {dtype} holds only the numbers from {low} to {high}")
    return result.to(device, dtype).requires_grad_(requires_grad)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    if tensor.requires_grad and _native.is_grad_enabled():
        raise ValueError("numpy: the tensor is tracked for gradients; use detach().numpy()")
    if tensor.dtype is _native.bfloat16:
        raise TypeError("numpy: NumPy has no bfloat16; use float().numpy()")
    flat = np.frombuffer(tensor._to_bytes(), repr(tensor.dtype).removeprefix("faltung."))
    tensor._note_array(flat)
    return flat.reshape(tensor.shape)


def _copy(array: NDArray[Any]) -> Tensor:
    name = array.dtype.name
    if name not in _NAMES:
        raise TypeError(f"the array is {array.dtype}, but a tensor holds {', '.join(_NAMES)}")
    native = array.astype(name, copy=False)
    return Tensor._from_bytes(native.tobytes(), getattr(_native, name), array.shape)
