"""Convolution, pooling, activations and losses, as in `torch.nn.functional`."""

from .._missing import missing
from .._native import _modules
from ._functional import *  # noqa: F403

globals().update(_modules["nn.functional"] | globals())
__getattr__ = missing(".nn.functional")
del missing
