"""Convolutions."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from ... import _native
from ..._native import Tensor
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import Module
from .utils import Sizes, _ntuple


class _ConvNd(Module):
    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups must divide {in_channels} and {out_channels}, but it is {groups}"
            )
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, but it is {padding_mode!r}")
        each = _ntuple(self._rank)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (
            each(kernel_size),
            each(stride),
            each(dilation),
        )
        self.padding = padding if isinstance(padding, str) else each(padding)
        self.output_padding, self.padding_mode = each(0), padding_mode
        first, second = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = first, second // groups, *self.kernel_size
        self.weight = Parameter(_native.empty(shape, dtype=dtype, device=device))
        self.register_parameter(
            "bias", Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._layer_default(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        defaults = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        shown = [
            "kernel_size",
            "stride",
            *(n for n, own in defaults.items() if getattr(self, n) != own),
        ]
        parts = [self.in_channels, self.out_channels, *(f"{n}={getattr(self, n)}" for n in shown)]
        parts += ["bias=False"] * (self.bias is None)
        parts += [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        return ", ".join(map(str, parts))


class _Conv(_ConvNd):
    _function: ClassVar[Callable[..., Tensor]]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._ends(), self.padding_mode), 0
        return type(self)._function(
            input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    def _ends(self) -> list[int]:
        """The padding as `F.pad` takes it."""
        if isinstance(self.padding, str):
            axes = zip(self.dilation, self.kernel_size)
            totals = [step * (taps - 1) * (self.padding == "same") for step, taps in axes]
        else:
            totals = [2 * own for own in self.padding]
        return [end for total in reversed(totals) for end in (total // 2, total - total // 2)]

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _function: ClassVar[Callable[..., Tensor]]
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, groups, bias, padding_mode, device, dtype)
        self.output_padding = _ntuple(self._rank)(output_padding)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            sizes = zip(output_size[-self._rank :], input.shape[-self._rank :])
            axes = zip(sizes, self.kernel_size, self.stride, map(int, self.padding), self.dilation)
            extra = tuple(
                wanted - ((size - 1) * stride - 2 * pad + step * (taps - 1) + 1)
                for (wanted, size), taps, stride, pad, step in axes
            )
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *options)


class Conv1d(_Conv):
    """A convolution over length."""

    _rank, _function = 1, F.conv1d


class Conv2d(_Conv):
    """A convolution over height and width."""

    _rank, _function = 2, F.conv2d


class Conv3d(_Conv):
    """A convolution over depth, height and width."""

    _rank, _function = 3, F.conv3d


class ConvTranspose1d(_ConvTransposeNd):
    """A transposed convolution over length."""

    _rank, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTransposeNd):
    """A transposed convolution over height and width."""

    _rank, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTransposeNd):
    """A transposed convolution over depth, height and width."""

    _rank, _function = 3, F.conv_transpose3d
