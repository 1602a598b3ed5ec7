"""The operator `faltung::convolution`, which gives what `torch.convolution` would."""

from typing import Any

import torch
from torch import Tensor

from ._kernel import convolve, library
from ._plan import Options, plan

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
    options = Options(stride, padding, dilation, transposed, output_padding, groups)
    if own := plan(input, weight, bias, options):
        return convolve(input, weight, bias, *own, stride, padding, dilation, groups)
    return torch.convolution(input, weight, bias, *options)


library.impl("convolution", _convolution, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
