"""The error for a name that faltung lacks."""

from collections.abc import Callable
from typing import NoReturn


def missing(owner: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a module. `owner` is what follows "faltung" in its name."""

    def refuse(name: str) -> NoReturn:
        message = f"faltung{owner} has no attribute {name!r}"
        if not name.startswith("_"):
            message += (
                f". If PyTorch has torch{owner}.{name}, faltung does not support it. "
                "docs/python.md in faltung's repository lists what it does."
            )
        raise AttributeError(message)

    return refuse
