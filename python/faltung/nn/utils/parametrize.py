"""Tensors of a module that are computed from others whenever they are read."""

from typing import Any, TypeVar

from ..._native import Tensor
from ..modules.container import ModuleDict, ModuleList
from ..modules.module import Module
from ..parameter import Parameter

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]

_Module = TypeVar("_Module", bound=Module)


class ParametrizationList(ModuleList):
    """The original tensors, and the modules that are applied to them one after the other."""

    def __init__(self, parametrization: Module, tensor: Tensor) -> None:
        super().__init__([parametrization])
        inverse = getattr(parametrization, "right_inverse", lambda own: own)
        originals = inverse(tensor.detach())
        if isinstance(originals, Tensor):
            self.original = Parameter(originals, tensor.requires_grad)
        else:
            for number, original in enumerate(originals):
                self.register_parameter(
                    f"original{number}", Parameter(original, tensor.requires_grad)
                )

    def forward(self) -> Any:
        values = list(self._parameters.values())
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module, or any, is computed by a parametrization."""
    own = module._modules.get("parametrizations", ())
    return bool(len(own)) if tensor_name is None else tensor_name in own


def register_parametrization(module: _Module, tensor_name: str, parametrization: Module) -> _Module:
    """Has `parametrization` compute a tensor. Its `right_inverse`, if it has one, gives the start."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
        return module
    own = ParametrizationList(parametrization, getattr(module, tensor_name))
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = own
    return module


def remove_parametrizations(
    module: _Module, tensor_name: str, leave_parametrized: bool = True
) -> _Module:
    """Makes the tensor a plain parameter again, with its current value or with its original one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    own = module.parametrizations[tensor_name]
    value = own() if leave_parametrized else own.original
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
    module.register_parameter(
        tensor_name, Parameter(value, any(p.requires_grad for p in own.parameters()))
    )
    return module
