"""Neural networks."""

from . import functional as functional
from . import grad as grad
from . import utils as utils
