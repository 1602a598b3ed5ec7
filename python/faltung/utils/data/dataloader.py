"""Batches of a dataset."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from ._collate import Collate, default_collate, default_convert
from ._workers import Workers
from .dataset import IterableDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler

_Sample = TypeVar("_Sample", covariant=True)


@dataclass(eq=False, repr=False)
class DataLoader(Generic[_Sample]):
    """Iterates over batches, which `num_workers` processes load ahead. `pin_memory` changes nothing."""

    dataset: Any
    batch_size: int | None = 1
    shuffle: bool | None = None
    sampler: Iterable[Any] | None = None
    batch_sampler: Iterable[Any] | None = None
    num_workers: int = 0
    collate_fn: Collate | None = None
    pin_memory: bool = False
    drop_last: bool = False
    timeout: float = 0
    worker_init_fn: Callable[[int], Any] | None = None
    multiprocessing_context: Any = None
    generator: Any = None
    _: KW_ONLY
    prefetch_factor: int | None = None
    persistent_workers: bool = False

    def __post_init__(self) -> None:
        self._workers: Workers | None = None
        self._is_stream = isinstance(self.dataset, IterableDataset)
        orders = [bool(self.shuffle), self.sampler is not None, self.batch_sampler is not None]
        if sum(orders) + self._is_stream > 1:
            raise ValueError(
                "shuffle, sampler, batch_sampler and an IterableDataset exclude each other"
            )
        if self.batch_sampler is not None:
            if self.batch_size != 1 or self.drop_last:
                raise ValueError("a batch_sampler leaves no choice of batch_size or drop_last")
            self.batch_size = None
        if self.sampler is None and not self._is_stream:
            shuffled = RandomSampler(self.dataset, generator=self.generator)
            self.sampler = shuffled if self.shuffle else SequentialSampler(self.dataset)
        if self.batch_size is not None:
            items = self.dataset if self.sampler is None else self.sampler
            self.batch_sampler = BatchSampler(items, self.batch_size, self.drop_last)
        usual = default_convert if self.batch_sampler is None else default_collate
        self._collate = self.collate_fn = self.collate_fn or usual

    def _keys(self) -> Any:
        """What gives the indices of each batch, or for a stream its samples."""
        return next(
            own for own in (self.batch_sampler, self.sampler, self.dataset) if own is not None
        )

    def _fetch(self, key: Any) -> Any:
        dataset = self.dataset
        return self._collate(
            dataset[key] if self.batch_sampler is None else [dataset[i] for i in key]
        )

    def _stream(self) -> Iterator[Any]:
        return map(self._collate, self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            return self._stream() if self._is_stream else map(self._fetch, self._keys())
        return self._from_workers()

    def _from_workers(self) -> Iterator[Any]:
        workers = self._workers or Workers(self)
        self._workers = workers if self.persistent_workers else None
        try:
            yield from workers.batches(None if self._is_stream else iter(self._keys()))
        finally:
            if not self.persistent_workers:
                workers.close()
