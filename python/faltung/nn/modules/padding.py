"""Padding layers. Their `padding` starts with the two ends of the last dimension."""

from typing import ClassVar

from ..._native import Tensor
from .. import functional as F
from .module import Module
from .utils import Sizes, _ntuple


class _PadNd(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str]
    _shown = "{padding}"

    def __init__(self, padding: Sizes) -> None:
        self.padding = _ntuple(2 * self._rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)


class _ConstantPadNd(_PadNd):
    _shown = "padding={padding}, value={value}"

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPadNd):
    """Pads length with a number."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads height and width with a number."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads depth, height and width with a number."""

    _rank = 3


class ZeroPad1d(_PadNd):
    """Pads length with zeros."""

    _rank, _mode = 1, "constant"


class ZeroPad2d(_PadNd):
    """Pads height and width with zeros."""

    _rank, _mode = 2, "constant"


class ZeroPad3d(_PadNd):
    """Pads depth, height and width with zeros."""

    _rank, _mode = 3, "constant"


class ReflectionPad1d(_PadNd):
    """Pads length with a mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads height and width with a mirror image."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads depth, height and width with a mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads length with the outermost elements."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads height and width with the outermost elements."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads depth, height and width with the outermost elements."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads length with the elements of the other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads height and width with the elements of the other end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads depth, height and width with the elements of the other end."""

    _rank, _mode = 3, "circular"
