"""Tools around the operations."""

import importlib
from typing import TYPE_CHECKING

from .._missing import missing
from . import checkpoint

__all__ = ["checkpoint", "data"]

if TYPE_CHECKING:
    from . import data
else:

    def __getattr__(name):
        # The loaders are imported only when they are asked for, which shortens the start.
        if name != "data":
            missing(".utils")(name)
        return importlib.import_module("faltung.utils.data")
