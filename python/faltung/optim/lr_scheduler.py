"""Schedules of the learning rate.

As in PyTorch, most multiply the optimizer's current rate by a factor, so that several can be chained.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._missing import missing
from .optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_Lambdas = Callable[[int], float] | Sequence[Callable[[int], float]]


def _per_group(optimizer: Optimizer, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"there are {count} groups of parameters, but {len(values)} values")
    return values


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """The base class. A schedule of your own defines `get_lr`, which may read `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch = optimizer, last_epoch
        LRScheduler.__post_init__(self)

    def __post_init__(self) -> None:
        groups = self.optimizer.param_groups
        if self.last_epoch != -1 and any("initial_lr" not in group for group in groups):
            raise KeyError(
                "a schedule that resumes needs an initial_lr in each group of parameters"
            )
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        # The optimizer of a schedule that resumes already has the rate of this epoch.
        self._is_resuming = self.last_epoch != -1
        self.step()
        self._is_resuming = False

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _factor(self, epoch: int) -> float:
        """What the rate is multiplied by on entering an epoch."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`."""
        factor = 1 if self._is_resuming else self._factor(self.last_epoch)
        return [rate * factor for rate in self._rates()]

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return self._last_lr

    def _set(self, rates: Iterable[float]) -> None:
        self._last_lr = list(rates)
        for group, rate in zip(self.optimizer.param_groups, self._last_lr):
            group["lr"] = rate

    def step(self) -> None:
        """Goes on to the next epoch."""
        self.last_epoch += 1
        self._set(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """All but the optimizer and the functions."""
        return {
            name: own for name, own in vars(self).items() if name not in ("optimizer", "lr_lambda")
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


_LRScheduler = LRScheduler


@dataclass(eq=False, repr=False)
class LambdaLR(LRScheduler):
    """The initial rate times a function of the epoch."""

    optimizer: Optimizer
    lr_lambda: _Lambdas
    last_epoch: int = -1

    def get_lr(self) -> list[float]:
        functions = _per_group(self.optimizer, self.lr_lambda)
        return [rate * own(self.last_epoch) for rate, own in zip(self.base_lrs, functions)]


@dataclass(eq=False, repr=False)
class MultiplicativeLR(LRScheduler):
    """Multiplies by a function of the epoch."""

    optimizer: Optimizer
    lr_lambda: _Lambdas
    last_epoch: int = -1

    def get_lr(self) -> list[float]:
        if self._is_resuming or self.last_epoch == 0:
            return self._rates()
        functions = _per_group(self.optimizer, self.lr_lambda)
        return [rate * own(self.last_epoch) for rate, own in zip(self._rates(), functions)]


@dataclass(eq=False, repr=False)
class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` epochs."""

    optimizer: Optimizer
    step_size: int
    gamma: float = 0.1
    last_epoch: int = -1

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


@dataclass(eq=False, repr=False)
class MultiStepLR(LRScheduler):
    """Multiplies by `gamma` at each of the milestones."""

    optimizer: Optimizer
    milestones: Any
    gamma: float = 0.1
    last_epoch: int = -1

    def __post_init__(self) -> None:
        self.milestones = Counter(self.milestones)
        super().__post_init__()

    def _factor(self, epoch: int) -> float:
        return float(self.gamma ** self.milestones[epoch])


@dataclass(eq=False, repr=False)
class ExponentialLR(LRScheduler):
    """Multiplies by `gamma` in each epoch."""

    optimizer: Optimizer
    gamma: float
    last_epoch: int = -1

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch else 1


@dataclass(eq=False, repr=False)
class ConstantLR(LRScheduler):
    """Has the rate times `factor` for the first `total_iters` epochs."""

    optimizer: Optimizer
    factor: float = 1 / 3
    total_iters: int = 5
    last_epoch: int = -1

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch == 0 else 1 / self.factor if epoch == self.total_iters else 1


@dataclass(eq=False, repr=False)
class LinearLR(LRScheduler):
    """Multiplies by a factor that moves along a line for `total_iters` epochs."""

    optimizer: Optimizer
    start_factor: float = 1 / 3
    end_factor: float = 1.0
    total_iters: int = 5
    last_epoch: int = -1

    def _level(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1)
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def _factor(self, epoch: int) -> float:
        if epoch > self.total_iters:
            return 1
        return self._level(epoch) / self._level(epoch - 1) if epoch else self.start_factor


@dataclass(eq=False, repr=False)
class PolynomialLR(LRScheduler):
    """Falls to zero in `total_iters` epochs, along a power of the share that is left."""

    optimizer: Optimizer
    total_iters: int = 5
    power: float = 1.0
    last_epoch: int = -1

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return float((left / (left + 1)) ** self.power) if epoch and left >= 0 else 1


@dataclass(eq=False, repr=False)
class CosineAnnealingLR(LRScheduler):
    """Falls to `eta_min` along half a cosine wave of `T_max` epochs."""

    optimizer: Optimizer
    T_max: int
    eta_min: float = 0.0
    last_epoch: int = -1

    def get_lr(self) -> list[float]:
        if self._is_resuming or self.last_epoch == 0:
            return self._rates()
        now, before = (_cosine(1, 0, (self.last_epoch - back) / self.T_max) for back in (0, 1))
        if (self.last_epoch - 1 - self.T_max) % (2 * self.T_max) == 0:
            return [
                rate + (base - self.eta_min) * now
                for rate, base in zip(self._rates(), self.base_lrs)
            ]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]


@dataclass(eq=False, repr=False)
class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosine waves, the first of `T_0` epochs and each `T_mult` times as long as the last."""

    optimizer: Optimizer
    T_0: int
    T_mult: int = 1
    eta_min: float = 0.0
    last_epoch: int = -1

    def _at(self, epoch: float) -> list[float]:
        period = self.T_0
        while epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return [_cosine(rate, self.eta_min, epoch / period) for rate in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Goes on to the next epoch, or to any point in time."""
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_epoch = math.floor(epoch)
        self._set(self._at(epoch))


@dataclass(eq=False, repr=False)
class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and then falls far below the start, while the momentum does the opposite."""

    optimizer: Optimizer
    max_lr: float | Sequence[float]
    total_steps: int | None = None
    epochs: int | None = None
    steps_per_epoch: int | None = None
    pct_start: float = 0.3
    anneal_strategy: str = "cos"
    cycle_momentum: bool = True
    base_momentum: float | Sequence[float] = 0.85
    max_momentum: float | Sequence[float] = 0.95
    div_factor: float = 25.0
    final_div_factor: float = 1e4
    three_phase: bool = False
    last_epoch: int = -1

    def __post_init__(self) -> None:
        self.total_steps = self.total_steps or (self.epochs or 0) * (self.steps_per_epoch or 0)
        if self.total_steps < 1 or self.anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                'OneCycleLR: it needs a number of steps, and the strategy "cos" or "linear"'
            )
        for group, peak in zip(
            self.optimizer.param_groups, _per_group(self.optimizer, self.max_lr)
        ):
            group["initial_lr"] = peak / self.div_factor
        super().__post_init__()

    def _between(self, start: float, peak: float, end: float) -> float:
        """The value at this step, of a curve through these three."""
        total = self.total_steps or 0
        if self.last_epoch > total:
            raise ValueError(f"OneCycleLR: it has only {total} steps")
        rise = self.pct_start * total - 1
        points = [
            (0.0, start),
            (rise, peak),
            *[(2 * rise, start)] * self.three_phase,
            (total - 1, end),
        ]
        phase = next(
            (n for n, (step, _) in enumerate(points[1:]) if self.last_epoch <= step),
            len(points) - 2,
        )
        (first, low), (last, high) = points[phase : phase + 2]
        progress = (self.last_epoch - first) / (last - first)
        return (
            _cosine(low, high, progress)
            if self.anneal_strategy == "cos"
            else low + (high - low) * progress
        )

    def get_lr(self) -> list[float]:
        lows, highs = (
            _per_group(self.optimizer, own) for own in (self.base_momentum, self.max_momentum)
        )
        for group, low, high in zip(self.optimizer.param_groups * self.cycle_momentum, lows, highs):
            momentum = self._between(high, low, high)
            group.update(
                {"betas": (momentum, group["betas"][1])}
                if "betas" in group
                else {"momentum": momentum}
            )
        rates = zip(self.base_lrs, _per_group(self.optimizer, self.max_lr))
        return [self._between(start, peak, start / self.final_div_factor) for start, peak in rates]


class _Combined(LRScheduler):
    _schedulers: list[LRScheduler]

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "_schedulers": [own.state_dict() for own in self._schedulers],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, own in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(own)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps several schedules at once."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self.optimizer, self._schedulers = schedulers[0].optimizer, list(schedulers)
        self._set(self._rates())

    def step(self) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
        self._set(self._rates())


class SequentialLR(_Combined):
    """Follows one schedule after the other. Each starts at its milestone, from the initial rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(schedulers) != len(milestones) + 1:
            raise ValueError(
                f"{len(schedulers)} schedules need one milestone less, not {len(milestones)}"
            )
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def step(self) -> None:
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            self._set(self.base_lrs)
            scheduler.last_epoch = -1
        scheduler.step()
        self._set(self._rates())


@dataclass(eq=False, repr=False)
class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` when a measure has not improved for more than `patience` steps."""

    optimizer: Optimizer
    mode: str = "min"
    factor: float = 0.1
    patience: int = 10
    threshold: float = 1e-4
    threshold_mode: str = "rel"
    cooldown: int = 0
    min_lr: float | Sequence[float] = 0
    eps: float = 1e-8

    def __post_init__(self) -> None:
        if self.mode not in ("min", "max") or self.threshold_mode not in ("rel", "abs"):
            raise ValueError(
                'the mode must be "min" or "max", and the threshold_mode "rel" or "abs"'
            )
        self.best = math.inf if self.mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._set(self._rates())

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Takes the measure of this epoch."""
        current, sign = float(metrics), 1 if self.mode == "max" else -1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if sign * current > sign * bar:
            self.best, self.num_bad_epochs = current, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = _per_group(self.optimizer, self.min_lr)
            lower = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lower)]
        self._set(rates)


__getattr__ = missing(".optim.lr_scheduler")
