import builtins
from collections.abc import Sequence

from .._native import Tensor

# The rest is written by scripts/write_stubs.py.
def avg_pool_input(
    size: Sequence[builtins.int],
    grad_output: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
) -> Tensor:
    """The gradient of an average pooling's input, whose spatial axes have `size`."""

def conv1d_input(
    input_size: Sequence[builtins.int],
    weight: Tensor,
    grad_output: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The gradient of a convolution's input, which has the dimensions (batch, channel,
    length)."""

def conv1d_weight(
    input: Tensor,
    weight_size: Sequence[builtins.int],
    grad_output: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The gradient of a convolution's weight, for an input with the dimensions (batch,
    channel, length)."""

def conv2d_input(
    input_size: Sequence[builtins.int],
    weight: Tensor,
    grad_output: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The gradient of a convolution's input, which has the dimensions (batch, channel,
    height, width)."""

def conv2d_weight(
    input: Tensor,
    weight_size: Sequence[builtins.int],
    grad_output: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The gradient of a convolution's weight, for an input with the dimensions (batch,
    channel, height, width)."""

def conv3d_input(
    input_size: Sequence[builtins.int],
    weight: Tensor,
    grad_output: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The gradient of a convolution's input, which has the dimensions (batch, channel,
    depth, height, width)."""

def conv3d_weight(
    input: Tensor,
    weight_size: Sequence[builtins.int],
    grad_output: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The gradient of a convolution's weight, for an input with the dimensions (batch,
    channel, depth, height, width)."""

def embedding_weight(input: Tensor, num_embeddings: builtins.int, grad_output: Tensor) -> Tensor:
    """The gradient of an embedding's table."""

def max_pool_input(size: Sequence[builtins.int], grad_output: Tensor, indices: Tensor) -> Tensor:
    """The gradient of a max pooling's input, whose spatial axes have `size`."""
