"""Runs PyTorch programs on faltung: compiled with `backend="faltung"`, or only their convolutions."""

import torch

if not hasattr(getattr(torch, "compiler", None), "is_exporting"):
    raise ImportError(f"faltung.torch needs PyTorch 2.7 or later, but this is {torch.__version__}")

from ._mode import accelerated
from ._modules import accelerate, restore
from ._report import report

__all__ = ["accelerate", "accelerated", "report", "restore"]
