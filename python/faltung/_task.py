"""Work that runs without blocking its caller."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from . import _native

_Result = TypeVar("_Result")


class Task(Future[_Result]):
    """A future that can also be awaited."""

    def __await__(self) -> Generator[Any, None, _Result]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def spawn(work: Callable[..., _Result], /, *arguments: Any, **keywords: Any) -> Task[_Result]:
    """Starts `work` on a thread of its own, with the caller's modes and a seed from it."""
    task: Task[_Result] = Task()
    recording, seed = _native.is_grad_enabled(), int(_native.randint(2**63 - 1, ()))
    is_direct = _native._is_direct_conv()

    def run() -> None:
        _native._replace_direct_conv(is_direct)
        _native._replace_grad_enabled(recording)
        _native.manual_seed(seed)
        if task.set_running_or_notify_cancel():
            try:
                task.set_result(work(*arguments, **keywords))
            except BaseException as error:
                task.set_exception(error)

    threading.Thread(target=run, name="faltung task").start()
    return task
