"""Values and bindings, for programs that were written to keep their data on a device."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._convert import onnx_name

if TYPE_CHECKING:
    from ._session import InferenceSession

# The values of ONNX's `TensorProto.DataType`.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


class OrtValue:
    """A NumPy array, as an input or an output of a session."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """A value in the array's memory, or in a copy if the array is not C-contiguous."""
        _check_device("ortvalue_from_numpy", device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        """A value of zeros. The type is NumPy's, or ONNX's number for it."""
        _check_device("ortvalue_from_shape_and_type", device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> NDArray[Any]:
        """The elements, in the same memory."""
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def shape(self) -> list[int]:
        """The size of each dimension."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """The type as ONNX writes it, such as `tensor(float)`."""
        return f"tensor({onnx_name(self._array.dtype)})"

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._array.ctypes.data

    def device_name(self) -> str:
        """Always `cpu`."""
        return "cpu"

    def is_tensor(self) -> bool:
        """Always true: there are no sequences or maps."""
        return True

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with those of an array of the same type and shape."""
        _overwrite("update_inplace: the value", self._array, np.asarray(data))


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`.

    It is no faster than `run`: a result is copied into the memory that is bound for it.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        self._targets: dict[str, NDArray[Any] | None] = {}
        self._results: list[NDArray[Any]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Makes each run read this array."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Makes each run read this value."""
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Makes each run read the memory at this address, which the caller keeps alive."""
        _check_device("bind_input", device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Makes each run write an output into this value."""
        self._targets[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output, in new memory or at an address that the caller keeps alive."""
        _check_device("bind_output", device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("bind_output: a buffer_ptr needs an element_type and a shape")
        else:
            self._targets[name] = _array_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        """The last run's results, in the order in which they were bound."""
        return [OrtValue(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of the last run's results, in the order in which they were bound."""
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs and the results."""
        self._targets, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """Has no effect: nothing runs in the background."""

    def synchronize_outputs(self) -> None:
        """Has no effect: nothing runs in the background."""

    def _store(self, results: list[NDArray[Any]]) -> None:
        for index, (name, target) in enumerate(self._targets.items()):
            if target is not None:
                _overwrite(f"run_with_iobinding: the memory for {name!r}", target, results[index])
                results[index] = target
        self._results = results


def _check_device(operation: str, device_type: str) -> None:
    if device_type != "cpu":
        raise ValueError(f"{operation}: the device must be 'cpu', but it is {device_type!r}")


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _DTYPES:
        raise TypeError(f"NumPy has no dtype for ONNX's element type {element_type}")
    return np.dtype(_DTYPES[element_type])


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if address == 0:
        raise ValueError("the buffer_ptr is null")
    memory = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _overwrite(what: str, target: NDArray[Any], source: NDArray[Any]) -> None:
    own, new = (f"{array.dtype.name} {list(array.shape)}" for array in (target, source))
    if own != new:
        raise ValueError(f"{what} is {own}, but the data is {new}")
    target[...] = source
