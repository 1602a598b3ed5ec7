import builtins

from ._native import Tensor

# The rest is written by scripts/write_stubs.py.
