"""Optimizers, with the formulas and defaults of `torch.optim`. `foreach` and `fused` change nothing."""

from .._missing import missing
from . import lr_scheduler
from ._adaptive import Adadelta, Adagrad, RMSprop
from ._fused import SGD, Adam, AdamW
from .optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
__getattr__ = missing(".optim")
