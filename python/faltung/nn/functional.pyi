import builtins
from collections.abc import Sequence
from typing import Any

from .._native import Tensor
from ._functional import *  # noqa: F403

# The rest is written by scripts/write_stubs.py.
def adaptive_avg_pool1d(
    input: Tensor, output_size: builtins.int | None | Sequence[builtins.int | None]
) -> Tensor:
    """The means of equal parts. A size of `None` stays as it is."""

def adaptive_avg_pool2d(
    input: Tensor, output_size: builtins.int | None | Sequence[builtins.int | None]
) -> Tensor:
    """The means of equal parts. A size of `None` stays as it is."""

def adaptive_avg_pool3d(
    input: Tensor, output_size: builtins.int | None | Sequence[builtins.int | None]
) -> Tensor:
    """The means of equal parts. A size of `None` stays as it is."""

def adaptive_max_pool1d(
    input: Tensor,
    output_size: builtins.int | None | Sequence[builtins.int | None],
    return_indices: builtins.bool = False,
) -> Any:
    """The maxima of equal parts, and if asked for, their positions."""

def adaptive_max_pool2d(
    input: Tensor,
    output_size: builtins.int | None | Sequence[builtins.int | None],
    return_indices: builtins.bool = False,
) -> Any:
    """The maxima of equal parts, and if asked for, their positions."""

def adaptive_max_pool3d(
    input: Tensor,
    output_size: builtins.int | None | Sequence[builtins.int | None],
    return_indices: builtins.bool = False,
) -> Any:
    """The maxima of equal parts, and if asked for, their positions."""

def affine_grid(
    theta: Tensor, size: Sequence[builtins.int], align_corners: builtins.bool | None = None
) -> Tensor:
    """The grid for `grid_sample` that affine matrices make of the pixels of a result."""

def avg_pool1d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
    divisor_override: builtins.float | None = None,
) -> Tensor:
    """The mean of each window."""

def avg_pool2d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
    divisor_override: builtins.float | None = None,
) -> Tensor:
    """The mean of each window."""

def avg_pool3d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    ceil_mode: builtins.bool = False,
    count_include_pad: builtins.bool = True,
    divisor_override: builtins.float | None = None,
) -> Tensor:
    """The mean of each window."""

def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: builtins.bool = False,
    momentum: builtins.float = 0.1,
    eps: builtins.float = 1e-5,
) -> Tensor:
    """Normalises each channel: in training by the batch's statistics, which the running
    ones follow."""

def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy between the sigmoids of scores and probabilities."""

def circular_conv(a: Tensor, b: Tensor) -> Tensor:
    """`out[k] = sum(a[i] * b[(k - i) % d])` along the last dimension."""

def circular_corr(a: Tensor, b: Tensor) -> Tensor:
    """`out[k] = sum(a[i] * b[(k + i) % d])` along the last dimension."""

def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The convolution of an input with the dimensions (batch, channel, length)."""

def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The convolution of an input with the dimensions (batch, channel, height, width)."""

def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    direct: builtins.bool = False,
) -> Tensor:
    """The convolution of an input with the dimensions (batch, channel, depth, height,
    width)."""

def conv_algorithms(
    input: Tensor,
    weight: Tensor,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] | str = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    groups: builtins.int = 1,
    transposed: builtins.bool = False,
) -> Sequence[str]:
    """The names of the algorithms that a convolution and its two gradients would use."""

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
    direct: builtins.bool = False,
) -> Tensor:
    """The convolution of `jax.lax.conv_general_dilated`."""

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
) -> Tensor:
    """The transposed convolution of an input with the dimensions (batch, channel, length)."""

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
) -> Tensor:
    """The transposed convolution of an input with the dimensions (batch, channel, height,
    width)."""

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
) -> Tensor:
    """The transposed convolution of an input with the dimensions (batch, channel, depth,
    height, width)."""

def cosine_similarity(
    x1: Tensor, x2: Tensor, dim: builtins.int = 1, eps: builtins.float = 1e-8
) -> Tensor:
    """The cosine of the angle between the lines along `dim`."""

def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: builtins.int = -100,
    reduction: str = "mean",
    label_smoothing: builtins.float = 0.0,
) -> Tensor:
    """The cross-entropy between scores (batch, class, ...) and labels or probabilities."""

def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: builtins.int | Sequence[builtins.int] | Tensor,
    target_lengths: builtins.int | Sequence[builtins.int] | Tensor,
    blank: builtins.int = 0,
    reduction: str = "mean",
    zero_infinity: builtins.bool = False,
) -> Tensor:
    """Connectionist temporal classification of (time, batch, class). The targets are padded
    rows, or all in one vector."""

def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """torchvision's convolution in which each tap reads the input at a shifted position."""

def dropout(
    input: Tensor,
    p: builtins.float = 0.5,
    training: builtins.bool = True,
    inplace: builtins.bool = False,
) -> Tensor:
    """In training, zeros each element with the chance `p` and scales the others."""

def elu(input: Tensor, alpha: builtins.float = 1.0, inplace: builtins.bool = False) -> Tensor:
    """Each element, or `alpha * (exp(input) - 1)` where it is not positive."""

def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: builtins.int | None = None,
    sparse: builtins.bool = False,
) -> Tensor:
    """The row of `weight` for each id."""

def embedding_shard(ids: Tensor, table: Tensor, start: builtins.int) -> Tensor:
    """`embedding` in a table that holds the rows from `start` on. Other ids give zeros."""

def filter1d_narrow(x: Tensor, f: Tensor) -> Tensor:
    """Slides filters (filters, rows, width) along the columns of (..., rows, columns)."""

def fold(
    input: Tensor,
    output_size: builtins.int | Sequence[builtins.int],
    kernel_size: builtins.int | Sequence[builtins.int],
    dilation: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] = 0,
    stride: builtins.int | Sequence[builtins.int] = 1,
) -> Tensor:
    """The adjoint of `unfold`, which adds up the windows into a picture."""

def fold_rows(x: Tensor, n: builtins.int) -> Tensor:
    """Adds each `n` adjacent rows."""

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
    direct: builtins.bool = False,
) -> Tensor:
    """`activation(conv(input, weight) + bias + residual)`, in the rank that the weight has."""

def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Each element times the chance that a standard normal number is smaller."""

def glu(input: Tensor, dim: builtins.int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second."""

def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: builtins.bool | None = None,
) -> Tensor:
    """The values of `input` at the points of `grid`, whose coordinates span -1 to 1."""

def group_norm(
    input: Tensor,
    num_groups: builtins.int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: builtins.float = 1e-5,
) -> Tensor:
    """Normalises each group of channels of each sample."""

def hardsigmoid(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """A line from 0 at -3 to 1 at 3, and constant outside."""

def hardswish(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """Each element times its hardsigmoid."""

def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: builtins.bool = True,
    momentum: builtins.float = 0.1,
    eps: builtins.float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample over its pixels."""

def interpolate(
    input: Tensor,
    size: builtins.int | Sequence[builtins.int] | None = None,
    scale_factor: builtins.float | Sequence[builtins.float] | None = None,
    mode: str = "nearest",
    align_corners: builtins.bool | None = None,
    recompute_scale_factor: builtins.bool | None = None,
    antialias: builtins.bool = False,
) -> Tensor:
    """Resizes the spatial axes, to a `size` or by a `scale_factor`."""

def kl_div(
    input: Tensor, target: Tensor, reduction: str = "mean", log_target: builtins.bool = False
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities from the target."""

def kmax_pool(x: Tensor, k: builtins.int, dim: builtins.int = -1) -> Tensor:
    """The `k` largest elements along `dim`, in their own order."""

def kmh_ngram(x: Tensor, n: builtins.int) -> Tensor:
    """Adds each run of `n` adjacent columns."""

def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The absolute difference."""

def layer_norm(
    input: Tensor,
    normalized_shape: builtins.int | Sequence[builtins.int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: builtins.float = 1e-5,
) -> Tensor:
    """Normalises over the last dimensions."""

def leaky_relu(
    input: Tensor, negative_slope: builtins.float = 0.01, inplace: builtins.bool = False
) -> Tensor:
    """Each element, times `negative_slope` where it is not positive."""

def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`"""

def max_pool1d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    ceil_mode: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any:
    """The maximum of each window, and if asked for, its position."""

def max_pool2d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    ceil_mode: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any:
    """The maximum of each window, and if asked for, its position."""

def max_pool3d(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    dilation: builtins.int | Sequence[builtins.int] = 1,
    ceil_mode: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any:
    """The maximum of each window, and if asked for, its position."""

def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_size: Sequence[builtins.int] | None = None,
) -> Tensor:
    """Puts maxima back at their positions, among zeros."""

def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_size: Sequence[builtins.int] | None = None,
) -> Tensor:
    """Puts maxima back at their positions, among zeros."""

def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    stride: builtins.int | Sequence[builtins.int] | None = None,
    padding: builtins.int | Sequence[builtins.int] = 0,
    output_size: Sequence[builtins.int] | None = None,
) -> Tensor:
    """Puts maxima back at their positions, among zeros."""

def mish(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """Each element times the tanh of its softplus."""

def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The squared difference."""

def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: builtins.int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The negative of the log-probabilities (batch, class, ...) at the labels."""

def nms(boxes: Tensor, scores: Tensor, iou_threshold: builtins.float) -> Tensor:
    """torchvision's non-maximum suppression: the indices of the boxes kept, best first."""

def normalize(
    input: Tensor,
    p: builtins.float = 2.0,
    dim: builtins.int | Sequence[builtins.int] | None = 1,
    eps: builtins.float = 1e-12,
) -> Tensor:
    """The tensor over its `p`-norm along `dim`."""

def one_hot(tensor: Tensor, num_classes: builtins.int = -1) -> Tensor:
    """A last dimension with a one at each label. By default it is just long enough."""

def pad(
    input: Tensor,
    pad: Sequence[builtins.int],
    mode: str = "constant",
    value: builtins.float | None = None,
) -> Tensor:
    """Pads the last dimensions: `pad` is low and high for the last, then for the one
    before."""

def pixel_shuffle(input: Tensor, upscale_factor: builtins.int) -> Tensor:
    """Moves groups of channels into height and width."""

def pixel_unshuffle(input: Tensor, downscale_factor: builtins.int) -> Tensor:
    """Undoes `pixel_shuffle`."""

def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Each element, times its channel's slope where it is not positive."""

def relu(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """Each element, or 0 where it is negative."""

def relu6(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """Each element, held between 0 and 6."""

def relu6_(input: Tensor) -> Tensor:
    """`relu6` in place."""

def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""

def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: builtins.int | Sequence[builtins.int],
    spatial_scale: builtins.float = 1.0,
    sampling_ratio: builtins.int = -1,
    aligned: builtins.bool = False,
) -> Tensor:
    """torchvision's crop and resize of boxes: (count, 5), or (count, 4) for each image."""

def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: builtins.float = 0.0,
    is_causal: builtins.bool = False,
    scale: builtins.float | None = None,
    enable_gqa: builtins.bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale) @ value`. A mask of bools is true where a key is
    seen."""

def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`"""

def silu(input: Tensor, inplace: builtins.bool = False) -> Tensor:
    """Each element times its sigmoid."""

def smooth_l1_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", beta: builtins.float = 1.0
) -> Tensor:
    """The squared difference below `beta`, and its magnitude above."""

def softplus(input: Tensor, beta: builtins.float = 1.0, threshold: builtins.float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`"""

def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""

def unfold(
    input: Tensor,
    kernel_size: builtins.int | Sequence[builtins.int],
    dilation: builtins.int | Sequence[builtins.int] = 1,
    padding: builtins.int | Sequence[builtins.int] = 0,
    stride: builtins.int | Sequence[builtins.int] = 1,
) -> Tensor:
    """The windows of a picture as the columns of a matrix."""
