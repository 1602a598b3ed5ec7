"""Weight norm and spectral norm, as hooks that compute the weight before each `forward`."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from ..._modes import no_grad
from ..._native import Tensor
from .. import functional as F
from ..modules.module import Module
from ..parameter import Parameter

_Module = TypeVar("_Module", bound=Module)


def norm_except(tensor: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice of `dim`. For `None` and for -1, it is that of the whole."""
    if dim is None or dim == -1:
        return tensor.norm()
    others = [own for own in range(tensor.ndim) if own != dim % tensor.ndim]
    return tensor.norm(2, others, keepdim=True) if others else tensor.abs()


def output_dim(module: Module, dim: int | None) -> int:
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def random_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@no_grad()
def iterate(matrix: Tensor, u: Tensor, v: Tensor, steps: int, eps: float) -> None:
    """Moves `v`, and then `u`, towards the first singular vectors."""
    for _ in range(steps):
        v.copy_(F.normalize(matrix.T.mv(u), dim=0, eps=eps))
        u.copy_(F.normalize(matrix.mv(v), dim=0, eps=eps))


@dataclass
class _Hook:
    name: str
    # The endings of the names of the tensors that stand in for the weight.
    suffixes: ClassVar[tuple[str, ...]]

    def weight(self, *tensors: Tensor, is_training: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, _: Any = None, is_training: bool | None = None) -> None:
        tensors = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        is_training = module.training if is_training is None else is_training
        setattr(module, self.name, self.weight(*tensors, is_training=is_training))

    def install(self, module: _Module) -> _Module:
        delattr(module, self.name)
        module.register_forward_pre_hook(self)
        with no_grad():
            self(module, is_training=False)
        return module

    @classmethod
    def remove(cls, module: _Module, name: str) -> _Module:
        for entry in module._forward_pre_hooks:
            if isinstance(hook := entry[0], cls) and hook.name == name:
                hook(module, is_training=False)
                module._forward_pre_hooks.remove(entry)
                module.register_parameter(name, Parameter(getattr(module, name)))
                for suffix in cls.suffixes:
                    delattr(module, name + suffix)
                return module
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} of {name!r}")


@dataclass
class WeightNorm(_Hook):
    dim: int | None
    suffixes = ("_g", "_v")

    def weight(self, *tensors: Tensor, is_training: bool) -> Tensor:
        magnitude, direction = tensors
        return direction * (magnitude / norm_except(direction, self.dim))


@dataclass
class SpectralNorm(_Hook):
    steps: int
    eps: float
    dim: int
    suffixes = ("_orig", "_u", "_v")

    def weight(self, *tensors: Tensor, is_training: bool) -> Tensor:
        weight, u, v = tensors
        matrix = as_matrix(weight, self.dim)
        iterate(matrix, u, v, self.steps * is_training, self.eps)
        return weight / u.dot(matrix.mv(v))


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Splits a weight into the magnitudes `weight_g` and the direction `weight_v`."""
    weight = getattr(module, name).detach()
    module.register_parameter(f"{name}_g", Parameter(norm_except(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    return WeightNorm(name, dim).install(module)


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divides `weight_orig` by its largest singular value, which power iteration follows in training."""
    weight, dim = getattr(module, name), output_dim(module, dim)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, vector in zip("uv", random_vectors(as_matrix(weight, dim), eps)):
        module.register_buffer(f"{name}_{suffix}", vector)
    return SpectralNorm(name, n_power_iterations, eps, dim).install(module)


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """Makes the weight a plain parameter again."""
    return WeightNorm.remove(module, name)


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    """Makes the weight a plain parameter again."""
    return SpectralNorm.remove(module, name)
