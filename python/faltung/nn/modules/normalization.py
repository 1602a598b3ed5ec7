"""Normalisations without running statistics."""

from dataclasses import dataclass

from ... import _native
from ..._native import Tensor
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import Module
from .utils import Sizes, _single


class _Affine(Module):
    def _add_affine(self, ones: Tensor, has_weight: bool, has_bias: bool) -> None:
        self.register_parameter("weight", Parameter(ones) if has_weight else None)
        self.register_parameter("bias", Parameter(ones * 0) if has_weight and has_bias else None)

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, name == "weight")


class LayerNorm(_Affine):
    """Normalises over the last dimensions."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        self.normalized_shape, self.eps = _single(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self._add_affine(
            _native.ones(self.normalized_shape, dtype=dtype, device=device),
            elementwise_affine,
            bias,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class RMSNorm(_Affine):
    """Divides by the root mean square over the last dimensions."""

    _shown = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}"

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        self.normalized_shape, self.eps = _single(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self._add_affine(
            _native.ones(self.normalized_shape, dtype=dtype, device=device),
            elementwise_affine,
            False,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Normalises each sample over each group of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"num_groups must divide {num_channels}, but it is {num_groups}")
        self.num_groups, self.num_channels, self.eps, self.affine = (
            num_groups,
            num_channels,
            eps,
            affine,
        )
        self._add_affine(_native.ones(num_channels, dtype=dtype, device=device), affine, True)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"affine={self.affine}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, {affine}"


@dataclass(eq=False, repr=False)
class LocalResponseNorm(Module):
    """Divides by a power of the energy in the neighbouring channels."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    _shown = "{size}, alpha={alpha}, beta={beta}, k={k}"

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
