"""Tools around the operations."""

from . import checkpoint as checkpoint
