"""The operator `faltung::convolution`, which gives what `torch.convolution` would."""

from typing import Any

import torch
from torch import Tensor

from ._kernel import convolve, library

library.define(  # type: ignore[no-untyped-call]
    "convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,"
    " int[] dilation, bool transposed, int[] output_padding, int groups) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
convolution = torch.ops.faltung.convolution.default


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Any:
    arguments = input, weight, bias, stride, padding, dilation, transposed, output_padding, groups
    # This also checks the arguments, and raises PyTorch's own errors.
    backend = torch._C._select_conv_backend(*arguments)
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilation, weight.shape[2:])]
    axes = zip(input.shape[2:], spans, stride, padding, output_padding)
    if transposed:
        pixels = [(n - 1) * step + span - 2 * pad + extra for n, span, step, pad, extra in axes]
    else:
        pixels = [(n + 2 * pad - span) // step + 1 for n, span, step, pad, _ in axes]
    size = [input.shape[0], weight.shape[1] * groups if transposed else weight.shape[0], *pixels]
    is_unusual = any(extra >= step for extra, step in zip(output_padding, stride))
    if is_unusual or any(n <= 0 for n in (*size, *input.shape)):
        return torch.convolution(*arguments)

    if input.ndim == 3:
        # PyTorch makes a sequence contiguous, and then convolves it as one row of pixels.
        rows = input.new_empty([1, 1, 1, 1]), weight.unsqueeze(2)
    memory_format = torch._C._conv_determine_backend_memory_format(
        *(rows if input.ndim == 3 else (input, weight)), backend
    )
    channels_last = memory_format != torch.contiguous_format
    result = "input" if transposed else "output"
    return convolve(
        input, weight, bias, result, size, channels_last, stride, padding, dilation, groups
    )


library.impl("convolution", _convolution, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
