"""Convolution, pooling, activations and losses, as in `torch.nn.functional`."""

from .._native import _functional

globals().update(_functional)
