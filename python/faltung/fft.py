"""Fourier transforms of real numbers. A spectrum has a last dimension for its two parts."""

from ._native import _modules

globals().update(_modules["fft"])
