import builtins

from ._native import Tensor

# The rest is written by scripts/write_stubs.py.
def irfft(
    input: Tensor, n: builtins.int | None = None, dim: builtins.int = -1, norm: str | None = None
) -> Tensor:
    """The inverse of `rfft`. `dim` does not count the last dimension."""

def rfft(
    input: Tensor, n: builtins.int | None = None, dim: builtins.int = -1, norm: str | None = None
) -> Tensor:
    """The Fourier transform of real numbers, with a last dimension for the two parts."""
