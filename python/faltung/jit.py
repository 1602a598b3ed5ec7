"""`trace`, and TorchScript's decorators, which leave the code as it is."""

from typing import Final, TypeVar

from ._missing import missing
from ._trace import TracedModel, is_tracing, trace

__all__ = [
    "Final",
    "TracedModel",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "trace",
    "unused",
]

_Value = TypeVar("_Value")


def script(obj: _Value) -> _Value:
    return obj


export = ignore = unused = _overload_method = script


def annotate(the_type: object, the_value: _Value) -> _Value:
    return the_value


def is_scripting() -> bool:
    return False


__getattr__ = missing(".jit")
