"""The gradients of convolution, pooling and embedding, as operations of their own."""

from .._native import _modules

globals().update(_modules["nn.grad"])
