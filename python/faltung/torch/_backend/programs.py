"""The programs of one part: one for each set of frozen weights, as long as those stay unchanged."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from ... import _native


class Programs:
    """Modules of one class share a graph, and so a part, but each has its own weights."""

    def __init__(self, build: Callable[[Sequence[Tensor]], _native._Program]) -> None:
        self.build = build
        # By the identities of the weights: their versions, the program, and references to them.
        self.known: dict[tuple[int, ...], tuple[list[int], _native._Program, Any]] = {}

    def get(self, weights: Sequence[Tensor]) -> _native._Program:
        key, versions = tuple(map(id, weights)), [weight._version for weight in weights]
        known = self.known
        entry = known.get(key)
        if entry is None or entry[0] != versions:
            watches = [weakref.ref(weight, lambda _: known.pop(key, None)) for weight in weights]
            entry = known[key] = versions, self.build(weights), watches
            if weights:
                _FROZEN.add(self)
        return entry[1]


_FROZEN: weakref.WeakSet[Programs] = weakref.WeakSet()


def forget(changed: Iterable[Tensor]) -> None:
    """Drops the programs that have frozen one of these tensors, whose version may not show a change."""
    if _FROZEN:
        identities = set(map(id, changed))
        for programs in list(_FROZEN):
            for key in list(programs.known):
                if not identities.isdisjoint(key):
                    programs.known.pop(key, None)


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    """A fused optimizer leaves the versions of its parameters as they are."""
    forget(parameter for group in optimizer.param_groups for parameter in group["params"])


register_optimizer_step_post_hook(_after_step)
