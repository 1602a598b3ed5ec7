"""Batches of sequences that differ in length."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import _native
from ..._arrays import as_tensor
from ..._native import Tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
]


class PackedSequence(NamedTuple):
    """The steps of all sequences in order of time, and at each time from the longest sequence on."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def _is_present(batch_sizes: Tensor) -> Tensor:
    """For each time and each of the sorted sequences, whether that is still going on."""
    return _native.arange(int(batch_sizes[0])) < batch_sizes.unsqueeze(1)


def pack_like(padded: Tensor, like: PackedSequence) -> PackedSequence:
    """Packs (time, batch, ..) in the order and with the lengths of another batch."""
    ordered = padded if like.sorted_indices is None else padded[:, like.sorted_indices]
    return like._replace(data=ordered[: len(like.batch_sizes)][_is_present(like.batch_sizes)])


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Leaves out what lies beyond each sequence's length."""
    sizes = as_tensor(lengths, _native.int64, "cpu")
    if sizes.min() < 1:
        raise ValueError("pack_padded_sequence: each length must be positive")
    if enforce_sorted and (sizes.diff() > 0).any():
        raise ValueError(
            "pack_padded_sequence: the lengths must descend, unless enforce_sorted=False"
        )
    order = sizes.argsort(descending=True)
    batch_sizes = (_native.arange(int(sizes.max())).unsqueeze(1) < sizes).sum(1)
    orders = () if enforce_sorted else (order, order.argsort())
    return pack_like(
        input.transpose(0, int(batch_first)), PackedSequence(input, batch_sizes, *orders)
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, and the lengths."""
    data, is_present = sequence.data, _is_present(sequence.batch_sizes)
    steps, batch = is_present.shape
    padded = data.new_full([total_length or steps, batch, *data.shape[1:]], padding_value)
    padded[:steps][is_present] = data
    lengths, order = is_present.sum(0), sequence.unsorted_indices
    if order is not None:
        padded, lengths = padded[:, order], lengths[order]
    return padded.transpose(0, int(batch_first)), lengths


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0
) -> Tensor:
    """Stacks sequences, each padded at its end to the longest."""
    longest = max(map(len, sequences))
    padded = [
        _native.cat([own, own.new_full([longest - len(own), *own.shape[1:]], padding_value)])
        for own in sequences
    ]
    return _native.stack(padded, int(not batch_first))


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs a list of sequences."""
    return pack_padded_sequence(
        pad_sequence(sequences), [*map(len, sequences)], False, enforce_sorted
    )
