"""What Dynamo's example values tell about a node. Nothing here adds a guard."""

import operator
from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor, fx
from torch._subclasses import FakeTensor

import faltung

DTYPES = {
    torch.float32: faltung.float32,
    torch.float64: faltung.float64,
    torch.int32: faltung.int32,
    torch.int64: faltung.int64,
    torch.bool: faltung.bool,
}
FLOATS = (torch.float32, torch.float64)
NUMBERS = (int, float, SymInt, SymFloat)
# The operators that change their first operand, and those that give the same result as a new tensor.
IN_PLACE_OPERATORS = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
}


def value(node: Any) -> Any:
    """The fake tensor or the symbolic number that a node gives. Anything else stands for itself."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def name(node: fx.Node) -> str:
    """The name of the function or the method that a node calls."""
    return str(getattr(node.target, "__name__", node.target))


def tensors(node: fx.Node) -> list[Tensor]:
    own = value(node)
    items = own if isinstance(own, tuple | list) else [own]
    return [item for item in items if isinstance(item, Tensor)]


def is_plain(tensor: Tensor) -> bool:
    """Whether it is a dense tensor of no subclass, and not one that `vmap` or `grad` wraps."""
    return type(tensor) is FakeTensor and tensor.layout == torch.strided and not tensor.is_nested


def storages(*nodes: fx.Node) -> set[int]:
    """A key for each block of memory that these nodes' tensors lie in."""
    plain = (tensor for node in nodes for tensor in tensors(node) if is_plain(tensor))
    return {tensor.untyped_storage()._cdata for tensor in plain}


def hint(size: int | SymInt) -> int | None:
    """A size in the example, or `None` if it depends on data."""
    own = size.node.hint if isinstance(size, SymInt) else size
    return None if own is None else int(own)


def order(tensor: Tensor) -> list[int]:
    """The dimensions from the outermost in memory to the innermost."""

    def key(dim: int) -> tuple[int, bool]:
        return -(hint(tensor.stride(dim)) or 0), hint(tensor.shape[dim]) == 1

    return sorted(range(tensor.ndim), key=key)


def obstacle(tensor: Tensor) -> str | None:
    """Why faltung cannot take a tensor, if it cannot."""
    if not is_plain(tensor) or tensor.is_neg():
        return "it has a tensor that is not a plain dense one"
    if tensor.device.type != "cpu":
        return f"it has a tensor on {tensor.device.type}"
    if tensor.dtype not in DTYPES:
        return f"it has a tensor of {tensor.dtype}"
    sizes = [hint(size) for size in tensor.shape]
    if None in sizes:
        return "it has a size that depends on data"
    return "it has an empty tensor" if 0 in sizes else None
