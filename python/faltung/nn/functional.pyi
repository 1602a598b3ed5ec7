import builtins
from collections.abc import Sequence
from typing import Any

from .._native import Tensor, _DType

# The rest is written by scripts/write_stubs.py.
def adaptive_avg_pool1d(
    input: Tensor, output_size: builtins.int | None | Sequence[builtins.int | None]
) -> Tensor: ...
def adaptive_avg_pool2d(
    input: Tensor, output_size: builtins.int | None | Sequence[builtins.int | None]
) -> Tensor: ...
def adaptive_avg_pool3d(
    input: Tensor, output_size: builtins.int | None | Sequence[builtins.int | None]
) -> Tensor: ...
def adaptive_max_pool1d(
    input: Tensor,
    output_size: builtins.int | None | Sequence[builtins.int | None],
    return_indices: builtins.bool = False,
) -> Any: ...
def adaptive_max_pool2d(
    input: Tensor,
    output_size: builtins.int | None | Sequence[builtins.int | None],
    return_indices: builtins.bool = False,
) -> Any: ...
def adaptive_max_pool3d(
    input: Tensor,
    output_size: builtins.int | None | Sequence[builtins.int | None],
    return_indices: builtins.bool = False,
) -> Any: ...
def avg_pool1d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
    divisor_override: builtins.float | None = None,
) -> Tensor: ...
def avg_pool2d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
    divisor_override: builtins.float | None = None,
) -> Tensor: ...
def avg_pool3d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
    divisor_override: builtins.float | None = None,
) -> Tensor: ...
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: builtins.bool = False,
    momentum: builtins.float = 0.1,
    eps: builtins.float = 1e-5,
) -> Tensor: ...
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor: ...
def circular_conv(a: Tensor, b: Tensor) -> Tensor: ...
def circular_corr(a: Tensor, b: Tensor) -> Tensor: ...
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor: ...
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor: ...
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor: ...
def conv_algorithms(
    input: Tensor,
    weight: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    transposed: builtins.bool = False,
) -> Sequence[str]: ...
def conv_general_dilated(
    lhs: Tensor,
    rhs: Tensor,
    window_strides: builtins.int | Sequence[builtins.int],
    padding: Sequence[Sequence[builtins.int]] | str,
    lhs_dilation: builtins.int | Sequence[builtins.int] | None = None,
    rhs_dilation: builtins.int | Sequence[builtins.int] | None = None,
    dimension_numbers: Sequence[str] | None = None,
    feature_group_count: builtins.int = 1,
    batch_group_count: builtins.int = 1,
) -> Tensor: ...
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_padding: builtins.int | Sequence[builtins.int] = 0,
    groups: builtins.int = 1,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    direct: builtins.bool = False,
) -> Tensor: ...
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_padding: builtins.int | Sequence[builtins.int] = 0,
    groups: builtins.int = 1,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    direct: builtins.bool = False,
) -> Tensor: ...
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_padding: builtins.int | Sequence[builtins.int] = 0,
    groups: builtins.int = 1,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    direct: builtins.bool = False,
) -> Tensor: ...
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: builtins.int = -100,
    reduction: str = "mean",
    label_smoothing: builtins.float = 0.0,
) -> Tensor: ...
def dropout(
    input: Tensor,
    p: builtins.float = 0.5,
    training: builtins.bool = True,
    inplace: builtins.bool = False,
) -> Tensor: ...
def elu(input: Tensor, alpha: builtins.float = 1.0, inplace: builtins.bool = False) -> Tensor: ...
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: builtins.int | None = None,
    sparse: builtins.bool = False,
) -> Tensor: ...
def embedding_shard(ids: Tensor, table: Tensor, start: builtins.int) -> Tensor: ...
def filter1d_narrow(x: Tensor, f: Tensor) -> Tensor: ...
def fold_rows(x: Tensor, n: builtins.int) -> Tensor: ...
def fused_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    residual: Tensor | None = None,
    activation: str | None = None,
) -> Tensor: ...
def gelu(input: Tensor, approximate: str = "none") -> Tensor: ...
def glu(input: Tensor, dim: builtins.int = -1) -> Tensor: ...
def group_norm(
    input: Tensor,
    num_groups: builtins.int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: builtins.float = 1e-5,
) -> Tensor: ...
def hardsigmoid(input: Tensor, inplace: builtins.bool = False) -> Tensor: ...
def hardswish(input: Tensor, inplace: builtins.bool = False) -> Tensor: ...
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: builtins.bool = True,
    momentum: builtins.float = 0.1,
    eps: builtins.float = 1e-5,
) -> Tensor: ...
def interpolate(
    input: Tensor,
    size: builtins.int | Sequence[builtins.int] | None = None,
    scale_factor: builtins.float | Sequence[builtins.float] | None = None,
    mode: str = "nearest",
    align_corners: builtins.bool | None = None,
    recompute_scale_factor: builtins.bool | None = None,
    antialias: builtins.bool = False,
) -> Tensor: ...
def kmax_pool(x: Tensor, k: builtins.int, dim: builtins.int = -1) -> Tensor: ...
def kmh_ngram(x: Tensor, n: builtins.int) -> Tensor: ...
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor: ...
def layer_norm(
    input: Tensor,
    normalized_shape: builtins.int | Sequence[builtins.int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: builtins.float = 1e-5,
) -> Tensor: ...
def leaky_relu(
    input: Tensor, negative_slope: builtins.float = 0.01, inplace: builtins.bool = False
) -> Tensor: ...
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor: ...
def log_softmax(input: Tensor, dim: builtins.int, dtype: _DType | None = None) -> Tensor: ...
def max_pool1d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    ceil_mode: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any: ...
def max_pool2d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    ceil_mode: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any: ...
def max_pool3d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    ceil_mode: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any: ...
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_size: Sequence[builtins.int] | None = None,
) -> Tensor: ...
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_size: Sequence[builtins.int] | None = None,
) -> Tensor: ...
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_size: Sequence[builtins.int] | None = None,
) -> Tensor: ...
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor: ...
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: builtins.int = -100,
    reduction: str = "mean",
) -> Tensor: ...
def normalize(
    input: Tensor,
    p: builtins.float = 2.0,
    dim: builtins.int | Sequence[builtins.int] | None = 1,
    eps: builtins.float = 1e-12,
) -> Tensor: ...
def one_hot(tensor: Tensor, num_classes: builtins.int = -1) -> Tensor: ...
def pad(
    input: Tensor,
    pad: Sequence[builtins.int],
    mode: str = "constant",
    value: builtins.float | None = None,
) -> Tensor: ...
def pixel_shuffle(input: Tensor, upscale_factor: builtins.int) -> Tensor: ...
def prelu(input: Tensor, weight: Tensor) -> Tensor: ...
def relu(input: Tensor, inplace: builtins.bool = False) -> Tensor: ...
def relu6(input: Tensor, inplace: builtins.bool = False) -> Tensor: ...
def sigmoid(input: Tensor) -> Tensor: ...
def silu(input: Tensor, inplace: builtins.bool = False) -> Tensor: ...
def softmax(input: Tensor, dim: builtins.int, dtype: _DType | None = None) -> Tensor: ...
def softplus(
    input: Tensor, beta: builtins.float = 1.0, threshold: builtins.float = 20.0
) -> Tensor: ...
def tanh(input: Tensor) -> Tensor: ...
