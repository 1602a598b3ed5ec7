"""The functions of `nn.functional` that are a line or two of others."""

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._composed import finfo
from .._native import Tensor

__all__ = [
    "binary_cross_entropy",
    "celu",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "hardtanh",
    "huber_loss",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "pairwise_distance",
    "rms_norm",
    "selu",
    "softmax",
    "softsign",
    "threshold",
    "triplet_margin_loss",
    "upsample",
]

_F: dict[str, Any] = _native._modules["nn.functional"]


def _result(input: Tensor, output: Tensor, inplace: bool) -> Tensor:
    return input.copy_(output) if inplace else output


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", but it is {reduction!r}')
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _class_dim(input: Tensor, dim: int | None) -> int:
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, dtype: _native.dtype | None = None) -> Tensor:
    """The exponentials along `dim`, scaled to add up to one. The default is PyTorch's old guess."""
    return input.softmax(_class_dim(input, dim), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, dtype: _native.dtype | None = None
) -> Tensor:
    """The logarithm of the softmax, without overflow."""
    return input.log_softmax(_class_dim(input, dim), dtype)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Each element, held between the bounds. At a bound its gradient is zero."""
    output = input.masked_fill(input <= min_val, min_val).masked_fill(input >= max_val, max_val)
    return _result(input, output, inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Each element, or `value` where it is at most `threshold`."""
    return _result(input, input.masked_fill(input <= threshold, value), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The scaled ELU of self-normalising networks."""
    return _result(input, _F["elu"](input, 1.6732632423543772) * 1.0507009873554805, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """An ELU whose slope is continuous for each `alpha`."""
    output = input.where(input > 0, (input.clamp(max=0) / alpha).expm1() * alpha)
    return _result(input, output, inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of the sigmoid, without underflow."""
    return -_F["softplus"](-input, threshold=40)  # type: ignore[no-any-return]


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`"""
    return input / (input.abs() + 1)


def _drop_channels(input: Tensor, rank: int, p: float, training: bool, inplace: bool) -> Tensor:
    if not training and 0 <= p <= 1:
        return input
    ones = input.new_ones([*input.shape[: input.ndim - rank], *[1] * rank])
    return _result(input, input * _F["dropout"](ones, p), inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of sequences."""
    return _drop_channels(input, 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (batch, channel, ..)."""
    return _drop_channels(input, input.ndim - 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of volumes."""
    return _drop_channels(input, 3, p, training, inplace)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides by the root mean square over the last dimensions."""
    if input.shape[-len(normalized_shape) :] != tuple(normalized_shape):
        raise ValueError(f"rms_norm: the input {input.shape} must end in {normalized_shape}")
    wide = input if input.dtype is _native.float64 else input.float()
    power = wide.square().mean(range(-len(normalized_shape), 0), keepdim=True)
    output = (wide * (power + (finfo(wide.dtype).eps if eps is None else eps)).rsqrt()).to(
        input.dtype
    )
    return output if weight is None else output * weight


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by a power of the mean square of `size` neighbouring channels."""
    squares = input.square().reshape(len(input), 1, input.shape[1], -1)
    padded = _F["pad"](squares, (0, 0, size // 2, (size - 1) // 2))
    means: Tensor = _F["avg_pool2d"](padded, (size, 1), 1).reshape(input.shape)
    return input / (means * alpha + k) ** beta


def upsample(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    return _F["interpolate"](input, size, scale_factor, mode, align_corners)  # type: ignore[no-any-return]


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of the difference along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """`delta` times `smooth_l1_loss`."""
    return _F["smooth_l1_loss"](input, target, reduction, delta) * delta  # type: ignore[no-any-return]


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross entropy of probabilities, whose logarithms count as at least -100."""
    if input.shape != target.shape:
        raise ValueError(
            f"binary_cross_entropy: the input is {input.shape}, but the target {target.shape}"
        )
    if not ((input >= 0) & (input <= 1)).all():
        raise ValueError("binary_cross_entropy: the input must be between 0 and 1")
    p = input.detach()
    losses = (target - 1) * (-p).log1p().clamp(min=-100) - target * p.log().clamp(min=-100)
    # The added term is zero, and gives PyTorch's gradient, which stays finite at 0 and 1.
    losses = losses + (input - p) * (input - target) / (input * (1 - input)).clamp(min=1e-12)
    return _reduced(losses if weight is None else losses * weight, reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    *,
    reduction: str = "mean",
) -> Tensor:
    """By how much the negative is not `margin` further from the anchor than the positive is."""
    near, far = (pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    return _reduced((near - far + margin).clamp(min=0), reduction)
