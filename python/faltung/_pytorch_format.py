"""PyTorch's file format: a zip archive with a pickle, and the bytes of each tensor beside it."""

import collections
import functools
import io
import math
import pickle
import sys
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import from_numpy
from ._native import Tensor

_STORAGES = {
    "BoolStorage": _native.bool,
    "ByteStorage": _native.uint8,
    "IntStorage": _native.int32,
    "LongStorage": _native.int64,
    "HalfStorage": _native.float16,
    "BFloat16Storage": _native.bfloat16,
    "FloatStorage": _native.float32,
    "DoubleStorage": _native.float64,
}
# An entry that marks the files that faltung wrote. PyTorch ignores it.
_MARK = ".faltung"


class _Global:
    """A name in PyTorch, which a pickle can refer to though PyTorch is not imported."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def __call__(self) -> None:
        """`pickle` wants what it reduces to be callable."""


class _Storage:
    def __init__(self, identity: tuple[Any, ...]) -> None:
        self.identity = identity


class _Writer(pickle._Pickler):
    """Writes only what `torch.load` reads with `weights_only=True`."""

    def __init__(self, file: io.BytesIO, archive: zipfile.ZipFile) -> None:
        super().__init__(file, protocol=2)
        self.file, self.archive, self.count = file, archive, 0

    def persistent_id(self, obj: Any) -> Any:
        return obj.identity if isinstance(obj, _Storage) else None

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, _Global):
            self.file.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        else:
            super().save(_plain(obj), save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, Tensor):
            return NotImplemented
        key, self.count = str(self.count), self.count + 1
        self.archive.writestr(f"archive/data/{key}", obj.detach().cpu()._to_bytes())
        kind = next(name for name, dtype in _STORAGES.items() if dtype is obj.dtype)
        storage = _Storage(("storage", _Global("torch", kind), key, "cpu", obj.numel()))
        strides = tuple(math.prod(obj.shape[dim + 1 :]) for dim in range(obj.ndim))
        arguments: Any = (
            storage,
            0,
            obj.shape,
            strides,
            obj.requires_grad,
            collections.OrderedDict(),
        )
        return _Global("torch._utils", "_rebuild_tensor_v2"), arguments


_CONTAINERS = (dict, collections.OrderedDict, collections.Counter, list, tuple, set)
_SCALARS = (bool, int, float, str, type(None))


def _plain(obj: Any) -> Any:
    """The same value, of a type that a safe reader knows."""
    if isinstance(obj, Tensor | _Storage) or type(obj) in (*_CONTAINERS, *_SCALARS):
        return obj
    if isinstance(obj, np.generic):
        return obj.item()
    if any(obj is container for container in _CONTAINERS):
        return obj
    if isinstance(obj, Mapping):
        return dict(obj)
    for kind in (tuple, list, str):
        if isinstance(obj, kind):
            return kind(obj)
    raise TypeError(
        f"save: a file holds tensors, numbers, strings and containers of those, but not a "
        f"{type(obj).__name__}. Of a module or an optimizer, save its state_dict()."
    )


def to_bytes(obj: Any) -> bytes:
    file, pickled = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        _Writer(pickled, archive).dump(obj)
        entries = {"data.pkl": pickled.getvalue(), "byteorder": sys.byteorder, "version": "3\n"}
        for name, data in {**entries, _MARK: ""}.items():
            archive.writestr(f"archive/{name}", data)
    return file.getvalue()


def writer(path: Any) -> str | None:
    """ "faltung" or "torch" for a file of this format, and `None` for any other."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        return None
    return None if "data.pkl" not in names else "faltung" if _MARK in names else "torch"


class _Bytes(NamedTuple):
    """A storage of a file. Its bytes are read when a tensor needs them."""

    read: Callable[[], bytes]
    # A dtype, or the name of NumPy's type for integers that are widened.
    kind: Any


def _tensor(
    storage: _Bytes, offset: int, shape: Any, strides: Any, tracked: bool = False, *_: Any
) -> Any:
    kind = storage.kind
    if not isinstance(kind, _native.dtype | str):
        return _Skipped()
    element = np.dtype(kind if isinstance(kind, str) else f"V{kind.itemsize}")
    size = element.itemsize
    # NumPy checks that the view lies within the bytes.
    view = np.ndarray(
        shape, element, storage.read(), offset * size, [size * own for own in strides]
    )
    if isinstance(kind, str):
        return from_numpy(view)
    return Tensor._from_bytes(view.tobytes(), kind, shape).requires_grad_(bool(tracked))


class _Skipped:
    """Stands for an object of a class that is not loaded."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = __init__


_KNOWN: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "Counter"): collections.Counter,
    ("builtins", "set"): set,
    ("__builtin__", "set"): set,
    ("torch", "Size"): tuple,
    ("torch._utils", "_rebuild_tensor_v2"): lambda *arguments: _tensor(*arguments),
    ("torch._utils", "_rebuild_parameter"): lambda data, tracked, _: data.requires_grad_(tracked),
    ("torch", "CharStorage"): "int8",
    ("torch", "ShortStorage"): "int16",
    **{("torch", name): dtype for name, dtype in _STORAGES.items()},
}


class _Reader(pickle.Unpickler):
    """Calls only the `known` functions, whatever the file names."""

    def __init__(
        self, archive: zipfile.ZipFile, known: Mapping[tuple[str, str], Any], skips_objects: bool
    ) -> None:
        self.known, self.skips_objects = known, skips_objects
        folder = archive.namelist()[0].partition("/")[0]
        # Tensors that share a storage usually follow each other.
        self.entry = functools.lru_cache(1)(lambda name: archive.read(f"{folder}/{name}"))
        super().__init__(io.BytesIO(self.entry("data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in self.known:
            return self.known[module, name]
        if self.skips_objects:
            return type(name, (_Skipped,), {})
        raise ValueError(
            f"load: the file holds a {module}.{name}, and faltung runs no code from a file. With "
            "the path as its only argument, load gives the tensors in it."
        )

    def persistent_load(self, identity: Any) -> _Bytes:
        return _Bytes(lambda: self.entry(f"data/{identity[2]}"), identity[1])


_FAULTS = (
    zipfile.BadZipFile,
    pickle.UnpicklingError,
    EOFError,
    LookupError,
    TypeError,
    AttributeError,
)


def read(file: Any) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            return _Reader(archive, _KNOWN, skips_objects=False).load()
    except _FAULTS as error:
        raise ValueError(
            f"load: the file is damaged, or not in PyTorch's format: {error}"
        ) from error


def nested_entries(path: Any) -> dict[Any, Any]:
    """The entries of a file's dict that are not tensors. Objects of other classes are left out."""

    def entries(known: Mapping[tuple[str, str], Any]) -> dict[Any, Any]:
        whole = _Reader(archive, known, skips_objects=True).load()
        items = whole.items() if isinstance(whole, Mapping) else ()
        return {key: own for key, own in items if not isinstance(own, Tensor | _Skipped)}

    # The first pass skips the tensors too, so that those of a flat file are not read twice.
    without_tensors = {name: own for name, own in _KNOWN.items() if name[0] != "torch._utils"}
    try:
        with zipfile.ZipFile(path) as archive:
            return entries(without_tensors) and entries(_KNOWN)
    except _FAULTS:
        return {}
