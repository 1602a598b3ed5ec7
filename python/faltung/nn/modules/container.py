"""Modules that hold other modules or parameters."""

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..._native import Tensor
from ..parameter import Parameter
from .module import Module

_List = TypeVar("_List", bound="_Numbered")


class _Numbered(Module):
    """A list of modules."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _name(self, index: int) -> str:
        return list(self._modules)[operator.index(index)]

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._modules[self._name(index)]
        if isinstance(self, Sequential):
            return Sequential(OrderedDict(list(self._modules.items())[index]))
        return ModuleList(list(self)[index])

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules.clear()
        self.extend(modules)

    def append(self: _List, module: Module) -> _List:
        self.add_module(str(len(self)), module)
        return self

    def extend(self: _List, modules: Iterable[Module]) -> _List:
        for module in list(modules):
            self.append(module)
        return self

    def __iadd__(self: _List, modules: Iterable[Module]) -> _List:
        return self.extend(modules)

    def __add__(self, modules: Iterable[Module]) -> Any:
        empty = Sequential() if isinstance(self, Sequential) else ModuleList()
        return empty.extend([*self, *modules])

    def insert(self, index: int, module: Module) -> None:
        modules = list(self)
        self._renumber([*modules[:index], module, *modules[index:]])

    def pop(self, key: int | slice) -> Any:
        module = self[key]
        del self[key]
        return module


class Sequential(_Numbered):
    """Runs modules one after the other. They may come with names, in an `OrderedDict`."""

    def __init__(self, *modules: Any) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if is_named else enumerate(modules):
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_Numbered):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())

    def _child_lines(self) -> list[str]:
        lines, first = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            last = first + count - 1
            lines.append(
                f"({first}-{last}): {count} x {text}" if count > 1 else f"({first}): {text}"
            )
            first += count
        return lines


class _Named(Module):
    """A dict whose values are registered."""

    def __init__(self, items: Any = None) -> None:
        self.update(items or ())

    def _items(self) -> dict[str, Any]:
        return self._modules

    def __setitem__(self, key: str, value: Any) -> None:
        self.add_module(key, value)

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __delitem__(self, key: str) -> None:
        del self._items()[key]

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def keys(self) -> Iterable[str]:
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items().items()

    def pop(self, key: str) -> Any:
        return self._items().pop(key)

    def clear(self) -> None:
        self._items().clear()

    def update(self, items: Any) -> None:
        for key, value in dict(items).items():
            self[key] = value


class ModuleDict(_Named):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__(modules)


def _as_parameter(tensor: Tensor) -> Parameter:
    return tensor if isinstance(tensor, Parameter) else Parameter(tensor)


class ParameterDict(_Named):
    """A dict whose tensors are registered as parameters."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__(parameters)

    def _items(self) -> dict[str, Any]:
        return self._parameters

    def __setitem__(self, key: str, value: Tensor) -> None:
        self.register_parameter(key, _as_parameter(value))


class ParameterList(Module):
    """A list whose tensors are registered as parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(values or ())

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int | slice) -> Any:
        return ParameterList(list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, value: Tensor) -> None:
        self.register_parameter(list(self._parameters)[index], _as_parameter(value))

    def append(self, value: Tensor) -> "ParameterList":
        self.register_parameter(str(len(self)), _as_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor]) -> "ParameterList":
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend
