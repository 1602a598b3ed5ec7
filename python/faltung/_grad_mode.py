"""Blocks and decorators that turn the recording of gradients on or off for this thread."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from . import _native

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _GradMode:
    _enabled: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        mode = super().__new__(cls)
        return mode if function is None else mode(function)

    def __init__(self) -> None:
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(_native.is_grad_enabled())
        _native._set_grad_enabled(self._enabled)

    def __exit__(self, *_: object) -> None:
        _native._set_grad_enabled(self._before.pop())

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


class no_grad(_GradMode):
    """A block, or a decorator, under which this thread records nothing for gradients."""

    _enabled = False


class enable_grad(_GradMode):
    """A block, or a decorator, under which this thread records again."""

    _enabled = True
