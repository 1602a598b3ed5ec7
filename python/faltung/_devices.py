"""Devices, and the questions about them that training scripts ask."""

from types import SimpleNamespace
from typing import Any


class device(str):
    """The name of a device, such as "cpu" or "gpu:1". It is a string, with PyTorch's attributes."""

    def __new__(cls, type: str, index: int | None = None) -> "device":
        return super().__new__(cls, type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        """The name without its index."""
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """The number after the colon."""
        number = self.partition(":")[2]
        return int(number) if number else None


def _nothing(*_: Any) -> None:
    """There is no CUDA device to do anything on."""


# faltung's GPU is the device "gpu". These let a script find that it should not ask for another.
cuda = SimpleNamespace(
    is_available=lambda: False,
    device_count=lambda: 0,
    empty_cache=_nothing,
    manual_seed=_nothing,
    manual_seed_all=_nothing,
)
backends = SimpleNamespace(
    cudnn=SimpleNamespace(benchmark=False, deterministic=False, enabled=False),
    mps=SimpleNamespace(is_available=lambda: False),
)
