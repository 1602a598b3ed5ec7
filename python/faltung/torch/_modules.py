"""Gives a model's convolution layers a class whose `forward` is accelerated.

All that is changed is the class, so a layer's attributes and hooks, and copies of it, need no care.
"""

from typing import Any, SupportsIndex, TypeVar

from torch import nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils.parametrize import is_parametrized

from ._mode import accelerated

_Model = TypeVar("_Model", bound=nn.Module)


def accelerate(model: _Model) -> _Model:
    """Makes the convolution layers of `model` run on faltung, forward and backward, and returns it.

    That covers `Conv1d` to `Conv3d`, their transposed forms, and classes derived from them.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: it takes a torch.nn.Module, but got a {type(model).__name__}")
    for layer in model.modules():
        if isinstance(layer, _ConvNd) and not isinstance(layer, _Accelerated):
            own: type = type(layer)
            if is_parametrized(layer):
                # PyTorch takes a parametrization off again by going back to the first base.
                layer.__class__ = type(own.__name__, (_twin(own.__bases__[0]),), dict(vars(own)))
            else:
                layer.__class__ = _twin(own)
    return model


class _Accelerated(nn.Module):
    _original: type[nn.Module]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with accelerated():
            return super().forward(*args, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _blank, (self._original,), self.__getstate__()  # type: ignore[no-untyped-call]


_TWINS: dict[type, type] = {}


def _twin(original: type) -> type[Any]:
    if original not in _TWINS:
        # torch.fx tells PyTorch's own layers by their module.
        attributes: dict[str, Any] = {"_original": original, "__module__": original.__module__}
        if final := getattr(original, "cls_to_become", None):
            attributes["cls_to_become"] = _twin(final)
        _TWINS[original] = type(original.__name__, (_Accelerated, original), attributes)
    return _TWINS[original]


def _blank(original: type) -> Any:
    """Pickles name this function."""
    return object.__new__(_twin(original))
