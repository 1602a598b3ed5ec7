"""Tensors with automatic differentiation, PyTorch's names and fast CPU convolutions."""

import typing as _typing

from . import _methods
from . import autograd as autograd
from . import fft as fft
from . import nn as nn
from . import optim as optim
from . import utils as utils
from ._arrays import from_dlpack as from_dlpack
from ._arrays import from_numpy as from_numpy
from ._arrays import tensor as tensor
from ._modes import direct_conv as direct_conv
from ._modes import enable_grad as enable_grad
from ._modes import no_grad as no_grad
from ._native import *  # noqa: F403
from ._task import Task as Task
from ._task import spawn as spawn

_methods.install()

if _typing.TYPE_CHECKING:
    from . import onnx as onnx
    from . import torch as torch
else:

    def __getattr__(name):
        """Imports `faltung.onnx`, or `faltung.torch` and PyTorch, only when it is asked for."""
        if name not in ("onnx", "torch"):
            raise AttributeError(f"module 'faltung' has no attribute {name!r}")
        import importlib

        return importlib.import_module(f"faltung.{name}")
