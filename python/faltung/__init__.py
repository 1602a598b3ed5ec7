"""Tensors with automatic differentiation, PyTorch's names and fast CPU convolutions."""

import math as _math
import typing as _typing

from . import _methods, _missing, _native
from . import autograd as autograd
from . import fft as fft
from . import jit as jit
from . import nn as nn
from . import optim as optim
from . import utils as utils
from ._arrays import BoolTensor as BoolTensor
from ._arrays import ByteTensor as ByteTensor
from ._arrays import DoubleTensor as DoubleTensor
from ._arrays import FloatTensor as FloatTensor
from ._arrays import IntTensor as IntTensor
from ._arrays import LongTensor as LongTensor
from ._arrays import Size as Size
from ._arrays import as_tensor as as_tensor
from ._arrays import from_dlpack as from_dlpack
from ._arrays import from_numpy as from_numpy
from ._arrays import tensor as tensor
from ._composed import *  # noqa: F403
from ._composed import _assert as _assert
from ._devices import backends as backends
from ._devices import cuda as cuda
from ._devices import device as device
from ._files import load as load
from ._files import save as save
from ._modes import direct_conv as direct_conv
from ._modes import enable_grad as enable_grad
from ._modes import inference_mode as inference_mode
from ._modes import no_grad as no_grad
from ._modes import set_grad_enabled as set_grad_enabled
from ._native import *  # noqa: F403
from ._task import Task as Task
from ._task import spawn as spawn

_methods.install()
inf, nan, pi = _math.inf, _math.nan, _math.pi
# faltung chooses the memory order itself, so it accepts these and ignores them.
channels_last, channels_last_3d = "channels_last", "channels_last_3d"
contiguous_format, preserve_format = "contiguous_format", "preserve_format"

if _typing.TYPE_CHECKING:
    from . import onnx as onnx
    from . import torch as torch

    float: _native.dtype
    int: _native.dtype
else:

    def __getattr__(name):
        # `from faltung import *` must not hide Python's own.
        if name in ("float", "int"):
            return getattr(_native, f"{name}32")
        # These two are imported only when they are asked for.
        if name not in ("onnx", "torch"):
            _missing.missing("")(name)
        import importlib

        return importlib.import_module(f"faltung.{name}")
