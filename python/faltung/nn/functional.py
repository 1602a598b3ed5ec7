"""Convolution, pooling, activations and losses, as in `torch.nn.functional`."""

from .._native import _modules

globals().update(_modules["nn.functional"])
