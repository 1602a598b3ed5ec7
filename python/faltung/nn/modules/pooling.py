"""Pooling layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._native import Tensor
from .. import functional as F
from .module import Module
from .utils import Sizes, _single


class _Pool(Module):
    _function: ClassVar[Callable[..., Any]]


@dataclass(eq=False, repr=False)
class _MaxPoolNd(_Pool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False
    _shown = (
        "kernel_size={kernel_size}, stride={stride}, padding={padding}, "
        "dilation={dilation}, ceil_mode={ceil_mode}"
    )

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride


@dataclass(eq=False, repr=False)
class _MaxUnpoolNd(_Pool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    _shown = "kernel_size={kernel_size}, stride={stride}, padding={padding}"

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Any:
        return type(self)._function(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride


@dataclass(eq=False, repr=False)
class _AvgPoolNd(_Pool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None
    _shown = "kernel_size={kernel_size}, stride={stride}, padding={padding}"

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride


@dataclass(eq=False, repr=False)
class _AdaptiveAvgPoolNd(_Pool):
    output_size: int | Sequence[int | None]
    _shown = "output_size={output_size}"

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size)


@dataclass(eq=False, repr=False)
class _AdaptiveMaxPoolNd(_Pool):
    output_size: int | Sequence[int | None]
    return_indices: bool = False
    _shown = "output_size={output_size}"

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPoolNd):
    """The maxima of windows over length."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPoolNd):
    """The maxima of windows over height and width."""

    _function = F.max_pool2d


class MaxPool3d(_MaxPoolNd):
    """The maxima of windows over depth, height and width."""

    _function = F.max_pool3d


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts maxima over length back in their places, among zeros."""

    _function = F.max_unpool1d


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts maxima over height and width back in their places, among zeros."""

    _function = F.max_unpool2d


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts maxima over depth, height and width back in their places, among zeros."""

    _function = F.max_unpool3d


class AvgPool1d(_AvgPoolNd):
    """The means of windows over length."""

    _function = F.avg_pool1d

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kernel_size, self.stride, self.padding = map(
            _single, (self.kernel_size, self.stride, self.padding)
        )


class AvgPool2d(_AvgPoolNd):
    """The means of windows over height and width."""

    _function = F.avg_pool2d


class AvgPool3d(_AvgPoolNd):
    """The means of windows over depth, height and width."""

    _function = F.avg_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of equal parts of length."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """The means of equal parts of height and width."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """The means of equal parts of depth, height and width."""

    _function = F.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The maxima of equal parts of length."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The maxima of equal parts of height and width."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The maxima of equal parts of depth, height and width."""

    _function = F.adaptive_max_pool3d
