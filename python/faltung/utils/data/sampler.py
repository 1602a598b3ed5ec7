"""The orders in which samples are drawn."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ... import _native
from ..._arrays import as_tensor

_Index = TypeVar("_Index", covariant=True)


class Sampler(Generic[_Index]):
    """The base class. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[_Index]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


@dataclass(eq=False)
class SequentialSampler(Sampler[int]):
    """All indices in order."""

    data_source: Sized

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


@dataclass(eq=False)
class RandomSampler(Sampler[int]):
    """Indices in a new random order each time."""

    data_source: Sized
    replacement: bool = False
    num_samples: int | None = None
    generator: Any = None

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        if size == 0:
            raise ValueError("RandomSampler: the dataset is empty")
        if self.replacement:
            return map(int, _native.randint(size, [len(self)], generator=self.generator).tolist())
        rounds = (
            _native.randperm(size, generator=self.generator).tolist() for _ in itertools.count()
        )
        return itertools.islice(itertools.chain.from_iterable(rounds), len(self))

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


@dataclass(eq=False)
class SubsetRandomSampler(Sampler[int]):
    """The given indices in a new random order each time."""

    indices: Sequence[int]
    generator: Any = None

    def __iter__(self) -> Iterator[int]:
        return (
            self.indices[own]
            for own in _native.randperm(len(self), generator=self.generator).tolist()
        )

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(eq=False)
class WeightedRandomSampler(Sampler[int]):
    """Indices with chances in proportion to their weights."""

    weights: Any
    num_samples: int
    replacement: bool = True
    generator: Any = None

    def __iter__(self) -> Iterator[int]:
        weights = as_tensor(self.weights, _native.float64)
        return map(int, weights.multinomial(len(self), self.replacement, self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


@dataclass(eq=False)
class BatchSampler(Sampler[list[Any]]):
    """The indices of another sampler, in lists."""

    sampler: Iterable[Any]
    batch_size: int
    drop_last: bool

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be positive, but it is {self.batch_size}")

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + bool(rest and not self.drop_last)
