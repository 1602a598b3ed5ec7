"""Decides who runs a convolution, and which shape and memory format PyTorch gives its result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Where PyTorch does not call oneDNN, its own kernel is faster on fewer multiplications than this.
MIN_PRODUCTS = 1_000_000


class Options(NamedTuple):
    """The arguments of `torch.convolution` after its tensors."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


class Plan(NamedTuple):
    # The pass that computes the result.
    result: str
    size: list[int]
    channels_last: bool


def plan(input: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Plan | None:
    """`None` for a convolution that PyTorch should run. It raises PyTorch's errors for a wrong one."""
    stride, padding, dilation, transposed, output_padding, groups = options
    backend = torch._C._select_conv_backend(input, weight, bias, *options)
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilation, weight.shape[2:])]
    axes = zip(input.shape[2:], spans, stride, padding, output_padding)
    if transposed:
        pixels = [(n - 1) * step + span - 2 * pad + extra for n, span, step, pad, extra in axes]
    else:
        pixels = [(n + 2 * pad - span) // step + 1 for n, span, step, pad, _ in axes]
    size = [input.shape[0], weight.shape[1] * groups if transposed else weight.shape[0], *pixels]
    is_unusual = any(extra >= step for extra, step in zip(output_padding, stride))
    if is_unusual or any(n <= 0 for n in (*size, *input.shape)):
        return None

    if input.ndim == 3:
        # PyTorch makes a sequence contiguous, and then convolves it as one row of pixels.
        rows = input.new_empty([1, 1, 1, 1]), weight.unsqueeze(2)
    memory_format = torch._C._conv_determine_backend_memory_format(
        *(rows if input.ndim == 3 else (input, weight)), backend
    )
    # Under `torch.compile`, a choice by symbolic sizes would add guards.
    if not any(isinstance(n, torch.SymInt) for n in size) and backend.name != "Mkldnn":
        positions = size[0] * math.prod(input.shape[2:] if transposed else pixels)
        if positions * weight.numel() < MIN_PRODUCTS:
            return None
    return Plan("input" if transposed else "output", size, memory_format != torch.contiguous_format)
