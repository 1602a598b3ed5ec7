"""Processes that load batches ahead of time."""

import collections
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _native


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


class _End:
    """What a worker answers when its stream has no more batches."""


# The state of this process, if it is a worker.
_info: WorkerInfo | None = None
_loader: Any = None
_stream: Iterator[Any] | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker, its number, its seed and its copy of the dataset."""
    return _info


def _start(loader: Any, info: WorkerInfo) -> None:
    global _info, _loader
    _info, _loader = info, loader


def _prepare() -> None:
    """It is a task of its own, so that an error in it reaches the caller."""
    assert _info is not None
    _native.set_num_threads(1)
    _native.manual_seed(_info.seed)
    random.seed(_info.seed)
    np.random.seed(_info.seed % 2**32)
    if _loader.worker_init_fn is not None:
        _loader.worker_init_fn(_info.id)


def _next_of_stream(is_first: bool) -> Any:
    global _stream
    if is_first or _stream is None:
        _stream = _loader._stream()
    return next(_stream, _End())


def _fetch(key: Any) -> Any:
    return _loader._fetch(key)


class Workers:
    """Batches go to the workers in turn, so their order and their random numbers are reproducible."""

    def __init__(self, loader: Any) -> None:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        context = loader.multiprocessing_context
        context = (
            multiprocessing.get_context(context) if isinstance(context, str | None) else context
        )
        seed = int(_native.randint(2**62, [], generator=loader.generator))
        count, dataset = loader.num_workers, loader.dataset
        infos = [WorkerInfo(number, count, seed + number, dataset) for number in range(count)]
        self.pools = [ProcessPoolExecutor(1, context, _start, (loader, info)) for info in infos]
        self.ahead, self.timeout = loader.prefetch_factor or 2, loader.timeout or None
        for started in [pool.submit(_prepare) for pool in self.pools]:
            started.result(self.timeout)

    def batches(self, keys: Iterator[Any] | None) -> Iterator[Any]:
        """The batches for these keys, or without keys those of the workers' streams."""
        pending: collections.deque[tuple[Any, Any]] = collections.deque()

        def request(pool: Any, is_first: bool) -> None:
            if keys is None:
                pending.append((pool, pool.submit(_next_of_stream, is_first)))
            elif not isinstance(key := next(keys, _End()), _End):
                pending.append((pool, pool.submit(_fetch, key)))

        for turn in range(self.ahead):
            for pool in self.pools:
                request(pool, turn == 0)
        while pending:
            pool, future = pending.popleft()
            if not isinstance(batch := future.result(self.timeout), _End):
                request(pool, False)
                yield batch

    def close(self) -> None:
        for pool in self.pools:
            pool.shutdown(wait=False, cancel_futures=True)
