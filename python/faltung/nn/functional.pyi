import builtins
from collections.abc import Sequence
from typing import Any

from .._native import Tensor, _DType

# The rest is written by scripts/write_stubs.py.
