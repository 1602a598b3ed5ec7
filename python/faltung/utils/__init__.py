"""Tools around the operations."""

from .._missing import missing as _missing
from . import checkpoint as checkpoint
from . import data as data

__getattr__ = _missing(".utils")
