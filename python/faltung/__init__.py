"""Tensors with automatic differentiation, PyTorch's names and fast CPU convolutions."""

from . import _methods
from . import autograd as autograd
from . import fft as fft
from . import nn as nn
from . import utils as utils
from ._grad_mode import enable_grad as enable_grad
from ._grad_mode import no_grad as no_grad
from ._native import *  # noqa: F403
from ._numpy import from_numpy as from_numpy
from ._numpy import tensor as tensor
from ._task import Task as Task
from ._task import spawn as spawn

_methods.install()
