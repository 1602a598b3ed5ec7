"""Weight norm and spectral norm, as parametrizations."""

from typing import TypeVar

from ..._native import Tensor
from ..modules.module import Module
from . import norms
from .parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_Module = TypeVar("_Module", bound=Module)


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, magnitude: Tensor, direction: Tensor) -> Tensor:
        return direction * (magnitude / norms.norm_except(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.norm_except(weight, self.dim), weight


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, steps: int, eps: float, dim: int) -> None:
        self.steps, self.eps, self.dim = steps, eps, dim
        matrix = norms.as_matrix(weight, dim)
        for name, vector in zip(("_u", "_v"), norms.random_vectors(matrix, eps)):
            self.register_buffer(name, vector)
        norms.iterate(matrix.T, self._v, self._u, 15, eps)

    def forward(self, weight: Tensor) -> Tensor:
        matrix = norms.as_matrix(weight, self.dim)
        norms.iterate(matrix.T, self._v, self._u, self.steps * self.training, self.eps)
        return weight / self._u.dot(matrix.mv(self._v))  # type: ignore[no-any-return]


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Splits a weight into a magnitude for each slice of `dim`, and a direction."""
    return register_parametrization(module, name, _WeightNorm(dim))


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divides a weight by its largest singular value, which power iteration follows in training."""
    own = _SpectralNorm(
        getattr(module, name), n_power_iterations, eps, norms.output_dim(module, dim)
    )
    return register_parametrization(module, name, own)
