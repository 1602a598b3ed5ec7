"""Converts what a user gives and gets: a model's source, and values of ONNX's element types."""

import importlib
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arrays import from_numpy
from .._native import Tensor

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def onnx_name(dtype: np.dtype[Any]) -> str:
    return _ONNX_NAMES.get(dtype.name, dtype.name)


def to_source(operation: str, source: Source) -> str | bytes:
    """A file's bytes, or its path as a string."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    raise TypeError(f"{operation}: it takes a path or bytes, but got a {type(source).__name__}")


def to_tensor(name: str, element_type: str, value: Any) -> Tensor:
    """An input as a tensor. An array must have the type, and Python's numbers are given it."""
    if isinstance(value, Tensor):
        return value
    wanted = _NUMPY_NAMES.get(element_type, element_type)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.name != wanted:
            raise TypeError(
                f"run: the input {name!r} must be tensor({element_type}), that is {wanted}, "
                f"but the array is {array.dtype.name}"
            )
        if wanted == "bfloat16":
            return Tensor._from_bytes(array.tobytes(), _native.bfloat16, array.shape)
        return from_numpy(array)
    if not isinstance(value, list | tuple | int | float):
        raise TypeError(
            f"run: the input {name!r} must be an array, a tensor or a list of numbers, "
            f"but it is a {type(value).__name__}"
        )
    try:
        array = np.array(value, "float32" if wanted == "bfloat16" else wanted)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"run: the input {name!r} is not a tensor({element_type}): {error}"
        ) from None
    tensor = from_numpy(array)
    return tensor.to(_native.bfloat16) if wanted == "bfloat16" else tensor


def to_array(name: str, element_type: str, tensor: Tensor) -> NDArray[Any]:
    """An output as a new array, for an element type that only one of faltung and NumPy has."""
    if element_type != "bfloat16":
        return tensor.numpy().astype(element_type, order="C")
    try:
        bfloat16 = importlib.import_module("ml_dtypes").bfloat16
    except ImportError:
        raise TypeError(
            f"run: the output {name!r} is bfloat16, for which NumPy needs the package ml_dtypes"
        ) from None
    return tensor.float().numpy().astype(bfloat16, order="C")
