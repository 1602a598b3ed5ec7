"""`save` and `load`."""

import os
from collections.abc import Mapping
from typing import IO, Any

from . import _native
from ._native import Tensor

_File = str | os.PathLike[str] | IO[bytes]


def save(tensors: Any, path: _File) -> None:
    """Writes a dict of tensors, or a checkpoint that nests tensors, numbers and strings.

    A name that ends in `.pt` or `.pth` gets PyTorch's format, as do an open file and a checkpoint. A
    flat dict under another name is a safetensors file, or an `.npz` file if the name ends so. A
    named file is replaced whole or not at all.
    """
    from . import _pytorch_format

    is_flat = isinstance(tensors, Mapping) and all(
        isinstance(name, str) and isinstance(value, Tensor) for name, value in tensors.items()
    )
    if not isinstance(path, str | os.PathLike):
        path.write(_pytorch_format.to_bytes(tensors))
        return
    suffix = os.path.splitext(path)[1].lower()
    if is_flat and suffix not in (".pt", ".pth"):
        _native._save(dict(tensors), path)
    elif suffix in (".safetensors", ".npz"):
        raise TypeError(
            f"save: a {suffix} file holds one dict of tensors; use .pt for anything else"
        )
    else:
        _native._save_bytes(_pytorch_format.to_bytes(tensors), path)


def load(path: _File, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """Reads a safetensors, `.npz` or PyTorch file to the CPU. No code in it is run.

    What `save` wrote comes back as it was. So does a nested file from PyTorch, if `map_location` or
    `weights_only` is given. Without them, that file is a flat dict of its tensors, with names such
    as "model.conv.weight", in which a lookup also finds the file's own keys, such as "model". What no
    tensor can hold is then skipped, with a warning that names it.
    """
    from . import _pytorch_format

    if not isinstance(path, str | os.PathLike):
        return _pytorch_format.read(path)
    writer = _pytorch_format.writer(path)
    is_nested = map_location is not None or weights_only is not None
    if writer == "faltung" or (writer and is_nested):
        return _pytorch_format.read(path)
    flat = _native._load(path)
    nested = _pytorch_format.nested_entries(path) if writer else {}
    return _Flattened(flat, nested) if nested else flat


class _Flattened(dict[str, Tensor]):
    """The tensors of a nested file from PyTorch, in which a lookup also finds the file's own keys."""

    def __init__(self, tensors: dict[str, Tensor], nested: dict[Any, Any]) -> None:
        super().__init__(tensors)
        self._nested = nested

    def __missing__(self, key: Any) -> Any:
        return self._nested[key]

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or key in self._nested

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(key, self._nested.get(key, default))

    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(key, *([self._nested.pop(key)] if key in self._nested else default))

    def __reduce__(self) -> Any:
        return dict, (dict(self),)
