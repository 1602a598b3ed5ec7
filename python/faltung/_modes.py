"""Blocks and decorators that set a mode of this thread, such as the recording of gradients."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from . import _native

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode:
    _enabled: bool

    def _replace(self, enabled: bool) -> bool:
        return _native._replace_grad_enabled(enabled)

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        mode = super().__new__(cls)
        return mode if function is None else mode(function)

    def __init__(self) -> None:
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(self._replace(self._enabled))

    def __exit__(self, *_: object) -> None:
        self._replace(self._before.pop())

    def __call__(self, function: _Function) -> _Function:
        def within(step: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            with type(self)():
                return step(*arguments, **keywords)

        def call(*arguments: Any, **keywords: Any) -> Any:
            return within(function, *arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            generator = function(*arguments, **keywords)
            resume, message = generator.send, None
            while True:
                try:
                    item = within(resume, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


class no_grad(_Mode):
    """A block, or a decorator, under which this thread records nothing for gradients."""

    _enabled = False


class enable_grad(_Mode):
    """A block, or a decorator, under which this thread records again."""

    _enabled = True


class inference_mode(no_grad):
    """`no_grad`. Its results are ordinary tensors."""

    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode if callable(mode) else None) if mode else enable_grad()

    def __init__(self, mode: Any = True) -> None:
        super().__init__()


class set_grad_enabled:
    """Turns the recording of gradients on or off at once, and as a block undoes that at its end."""

    def __init__(self, mode: bool) -> None:
        self._before = _native._replace_grad_enabled(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _native._replace_grad_enabled(self._before)


class direct_conv(_Mode):
    """A block, or a decorator, under which this thread's convolutions are plain sums of products.

    So are their gradients, wherever `backward` is called. It holds for `faltung.torch` too.
    """

    _enabled = True

    def _replace(self, enabled: bool) -> bool:
        return _native._replace_direct_conv(enabled)
