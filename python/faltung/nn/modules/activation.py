"""Activations and dropout."""

from dataclasses import dataclass

from ... import _native
from ..._native import Tensor
from .. import functional as F
from ..parameter import Parameter
from .module import Module


class _MayWorkInPlace(Module):
    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), "inplace=True" * self.inplace]))


@dataclass(eq=False, repr=False)
class ReLU(_MayWorkInPlace):
    """`F.relu` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


@dataclass(eq=False, repr=False)
class ReLU6(_MayWorkInPlace):
    """`F.relu6` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


@dataclass(eq=False, repr=False)
class SiLU(_MayWorkInPlace):
    """`F.silu` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


@dataclass(eq=False, repr=False)
class Mish(_MayWorkInPlace):
    """`F.mish` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


@dataclass(eq=False, repr=False)
class SELU(_MayWorkInPlace):
    """`F.selu` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


@dataclass(eq=False, repr=False)
class Hardswish(Module):
    """`F.hardswish` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


@dataclass(eq=False, repr=False)
class Hardsigmoid(Module):
    """`F.hardsigmoid` as a layer."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


@dataclass(eq=False, repr=False)
class LeakyReLU(_MayWorkInPlace):
    """`F.leaky_relu` as a layer."""

    negative_slope: float = 0.01
    inplace: bool = False
    _shown = "negative_slope={negative_slope}"

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@dataclass(eq=False, repr=False)
class ELU(_MayWorkInPlace):
    """`F.elu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False
    _shown = "alpha={alpha}"

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


@dataclass(eq=False, repr=False)
class CELU(_MayWorkInPlace):
    """`F.celu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False
    _shown = "alpha={alpha}"

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


@dataclass(eq=False, repr=False)
class Hardtanh(_MayWorkInPlace):
    """`F.hardtanh` as a layer."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False
    _shown = "min_val={min_val}, max_val={max_val}"

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@dataclass(eq=False, repr=False)
class Threshold(_MayWorkInPlace):
    """`F.threshold` as a layer."""

    threshold: float
    value: float
    inplace: bool = False
    _shown = "threshold={threshold}, value={value}"

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Sigmoid(Module):
    """`F.sigmoid` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class Tanh(Module):
    """`F.tanh` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class LogSigmoid(Module):
    """`F.logsigmoid` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Module):
    """`F.softsign` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


@dataclass(eq=False, repr=False)
class GELU(Module):
    """`F.gelu` as a layer."""

    approximate: str = "none"
    _shown = "approximate={approximate!r}"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


@dataclass(eq=False, repr=False)
class GLU(Module):
    """`F.glu` as a layer."""

    dim: int = -1
    _shown = "dim={dim}"

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


@dataclass(eq=False, repr=False)
class Softplus(Module):
    """`F.softplus` as a layer."""

    beta: float = 1.0
    threshold: float = 20.0
    _shown = "beta={beta}, threshold={threshold}"

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


@dataclass(eq=False, repr=False)
class Softmax(Module):
    """`F.softmax` as a layer."""

    dim: int | None = None
    _shown = "dim={dim}"

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(Module):
    """`F.log_softmax` as a layer."""

    dim: int | None = None
    _shown = "dim={dim}"

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class PReLU(Module):
    """A leaky ReLU whose slope is learned: one, or one for each channel."""

    _shown = "num_parameters={num_parameters}"

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: _native.dtype | None = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(
            _native.full([num_parameters], float(init), dtype=dtype, device=device)
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


@dataclass(eq=False, repr=False)
class Dropout(Module):
    """Zeros elements at random in training, and scales the others up."""

    p: float = 0.5
    inplace: bool = False
    _shown = "p={p}, inplace={inplace}"

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


@dataclass(eq=False, repr=False)
class Dropout1d(Module):
    """Dropout of whole channels of sequences."""

    p: float = 0.5
    inplace: bool = False
    _shown = "p={p}, inplace={inplace}"

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


@dataclass(eq=False, repr=False)
class Dropout2d(Module):
    """Dropout of whole channels of pictures."""

    p: float = 0.5
    inplace: bool = False
    _shown = "p={p}, inplace={inplace}"

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


@dataclass(eq=False, repr=False)
class Dropout3d(Module):
    """Dropout of whole channels of volumes."""

    p: float = 0.5
    inplace: bool = False
    _shown = "p={p}, inplace={inplace}"

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)
