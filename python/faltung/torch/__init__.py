"""Runs the CPU convolutions of PyTorch programs on faltung."""

from ._mode import accelerated
from ._modules import accelerate, restore

__all__ = ["accelerate", "accelerated", "restore"]
