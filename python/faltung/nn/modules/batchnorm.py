"""Batch and instance normalisation."""

from typing import ClassVar

from ... import _native
from ..._native import Tensor
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import Module


class _NormBase(Module):
    # The numbers of dimensions that an input may have.
    _dims: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        empty = _native.empty(num_features, dtype=dtype, device=device)
        for name in ("weight", "bias"):
            self.register_parameter(name, Parameter(empty.clone()) if affine else None)
        count = _native.zeros((), dtype=_native.int64, device=device)
        for name, like in {
            "running_mean": empty,
            "running_var": empty,
            "num_batches_tracked": count,
        }.items():
            self.register_buffer(name, like.clone() if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.affine:
            init.ones_(self.weight)
            init.zeros_(self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._dims:
            wanted = " or ".join(f"{count}D" for count in self._dims)
            raise ValueError(
                f"{type(self).__name__}: the input must be {wanted}, but is {input.shape}"
            )

    def extra_repr(self) -> str:
        settings = (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}"
        )
        return f"{settings}, bias={self.bias is not None}, track_running_stats={self.track_running_stats}"


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and not _native._is_replaying():
            count = self.num_batches_tracked.add_(1)
            momentum = 1 / float(count) if momentum is None else momentum
        uses_batch = self.training or mean is None
        options = uses_batch, momentum or 0.0, self.eps
        return F.batch_norm(input, mean, variance, self.weight, self.bias, *options)


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._dims[0]:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        return F.instance_norm(input, *tensors, uses_input, self.momentum or 0.0, self.eps)


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of vectors or sequences."""

    _dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of pictures."""

    _dims = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalisation of volumes."""

    _dims = (5,)


class InstanceNorm1d(_InstanceNorm):
    """Instance normalisation of sequences."""

    _dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Instance normalisation of pictures."""

    _dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Instance normalisation of volumes."""

    _dims = (4, 5)
