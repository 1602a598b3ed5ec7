"""Collections of samples."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ... import _native
from ..._native import Tensor

_Sample = TypeVar("_Sample", covariant=True)


class Dataset(Generic[_Sample]):
    """Samples by index. A subclass defines `__getitem__`, and usually `__len__`."""

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __add__(self, other: "Dataset[_Sample]") -> "ConcatDataset[_Sample]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample]):
    """A stream of samples. Each worker iterates over all of it, unless it asks `get_worker_info`."""

    def __iter__(self) -> Iterator[_Sample]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """The rows of tensors of one length."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(set(map(len, tensors))) != 1:
            raise ValueError(f"the tensors must have one length, but have {[*map(len, tensors)]}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_Sample]):
    """Some samples of a dataset."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _Sample:
        is_list = isinstance(index, list)
        return self.dataset[
            [self.indices[own] for own in index] if is_list else self.indices[index]
        ]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_Sample]):
    """Datasets one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _Sample:
        index = range(len(self))[index]
        number = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[number][index - [0, *self.cumulative_sizes][number]]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Any = None
) -> list[Subset[Any]]:
    """Random subsets of these lengths, or of these fractions."""
    total = len(dataset)
    sizes = [int(own) for own in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * share) for share in lengths]
        for number in range(total - sum(sizes)):
            sizes[number % len(sizes)] += 1
    if sum(sizes) != total or min(sizes) < 0:
        raise ValueError(f"the lengths {lengths} must add up to the {total} samples, or to 1")
    order = iter(_native.randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, size))) for size in sizes]
