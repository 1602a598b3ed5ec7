"""Gives a model's convolution layers a class whose `forward` is accelerated.

Only `__class__` changes, so a layer keeps its attributes and hooks, and can be copied as before.
"""

from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex, TypeVar

from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils.parametrize import is_parametrized

from . import _eager
from ._mode import accelerated
from ._state import is_unobserved, needs_own_operators

_Model = TypeVar("_Model", bound=nn.Module)
_STOCK_LAYERS = {
    getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose") for rank in (1, 2, 3)
}


def accelerate(model: _Model) -> _Model:
    """Makes the convolution layers of `model` run on faltung, forward and backward, and returns it.

    That covers `Conv1d` to `Conv3d`, their transposed forms, and classes derived from them.
    """
    for layer in _layers("accelerate", model):
        if isinstance(layer, _ConvNd) and not isinstance(layer, _Accelerated):
            _change_class(layer, _subclass)
    return model


def restore(model: _Model) -> _Model:
    """Undoes `accelerate`, for tools that go by a layer's exact class, and returns the model."""
    for layer in _layers("restore", model):
        if isinstance(layer, _Accelerated):
            _change_class(layer, lambda subclass: subclass._original)
    return model


def _layers(caller: str, model: nn.Module) -> Iterator[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{caller}: it takes a torch.nn.Module, but got a {type(model).__name__}")
    return model.modules()


def _change_class(layer: nn.Module, change: Callable[[Any], type[Any]]) -> None:
    own: type = type(layer)
    if is_parametrized(layer):
        # PyTorch removes a parametrization by resetting the class to its first base, so change that
        # base and keep the parametrized class on top.
        layer.__class__ = type(own.__name__, (change(own.__bases__[0]),), dict(vars(own)))
    else:
        layer.__class__ = change(own)


def _forward(layer: Any, input: Any) -> Any:
    """The result of one of PyTorch's own layers, or `None` if it takes more than one convolution."""
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    if not (type(stride) is type(padding) is type(dilation) is tuple and type(input) is Tensor):
        return None
    if layer.padding_mode != "zeros" or input.ndim != len(stride) + 2:
        return None
    options = stride, padding, dilation, layer.transposed, layer.output_padding, layer.groups
    return _eager.convolution(input, layer.weight, layer.bias, options)


class _Accelerated(nn.Module):
    _original: type[nn.Module]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # PyTorch's own layers are known to make one call, so they need no mode to intercept it.
        is_plain = self._original in _STOCK_LAYERS and len(args) == 1 and not kwargs
        if is_plain and is_unobserved() and not needs_own_operators():
            result = _forward(self, args[0])
            if result is not None:
                return result
        with accelerated():
            return super().forward(*args, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _blank, (self._original,), self.__getstate__()  # type: ignore[no-untyped-call]


_SUBCLASSES: dict[type, type] = {}


def _subclass(original: type) -> type[Any]:
    if original not in _SUBCLASSES:
        # torch.fx recognises PyTorch's own layers by `__module__`, so the subclass keeps that.
        attributes: dict[str, Any] = {"_original": original, "__module__": original.__module__}
        if final := getattr(original, "cls_to_become", None):
            attributes["cls_to_become"] = _subclass(final)
        _SUBCLASSES[original] = type(original.__name__, (_Accelerated, original), attributes)
    return _SUBCLASSES[original]


def _blank(original: type) -> Any:
    """Makes an empty layer for unpickling. Existing pickles refer to this function by its name."""
    return object.__new__(_subclass(original))
