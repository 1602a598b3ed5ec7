"""Neural networks, with PyTorch's names, defaults and `state_dict` keys."""

from .._missing import missing as _missing
from . import functional as functional
from . import grad as grad
from . import init as init
from . import utils as utils
from .modules import *  # noqa: F403
from .parameter import Parameter as Parameter

__getattr__ = _missing(".nn")
