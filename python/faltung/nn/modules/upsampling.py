"""Layers that change the size of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._native import Tensor
from .. import functional as F
from .module import Module
from .utils import Sizes

_Factors = float | Sequence[float] | None


@dataclass(eq=False, repr=False)
class Upsample(Module):
    """`F.interpolate` as a layer."""

    size: Sizes | None = None
    scale_factor: _Factors = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )

    def __post_init__(self) -> None:
        if isinstance(self.scale_factor, Sequence):
            self.scale_factor = tuple(map(float, self.scale_factor))
        elif self.scale_factor is not None:
            self.scale_factor = float(self.scale_factor)

    def extra_repr(self) -> str:
        size = (
            f"size={self.size}"
            if self.scale_factor is None
            else f"scale_factor={self.scale_factor}"
        )
        return f"{size}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` in the mode "nearest"."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Factors = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with aligned corners."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Factors = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


@dataclass(eq=False, repr=False)
class PixelShuffle(Module):
    """Moves channels into blocks of pixels."""

    upscale_factor: int
    _shown = "upscale_factor={upscale_factor}"

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


@dataclass(eq=False, repr=False)
class PixelUnshuffle(Module):
    """Moves blocks of pixels into channels."""

    downscale_factor: int
    _shown = "downscale_factor={downscale_factor}"

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


@dataclass(eq=False, repr=False)
class Unfold(Module):
    """The windows of a picture as the columns of a matrix."""

    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1
    _shown = "kernel_size={kernel_size}, dilation={dilation}, padding={padding}, stride={stride}"

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


@dataclass(eq=False, repr=False)
class Fold(Module):
    """Adds up the columns of a matrix as the windows of a picture."""

    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1
    _shown = (
        "output_size={output_size}, "
        "kernel_size={kernel_size}, dilation={dilation}, padding={padding}, stride={stride}"
    )

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(
            input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride
        )
