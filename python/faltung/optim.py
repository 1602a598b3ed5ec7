"""Optimizers, with the formulas and defaults of `torch.optim`."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from . import _native
from ._native import Tensor

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

_Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Optimizer:
    """What the optimizers share. The settings in `param_groups` may be changed between steps."""

    _name: ClassVar[str]
    _moments: ClassVar[tuple[str, ...]]

    def __init__(self, params: _Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{self._name}: it takes several tensors, such as a list of them")
        given: list[Any] = list(params)
        groups = given if given and isinstance(given[0], Mapping) else [{"params": given}]
        self.param_groups = [
            {**defaults, **own, "params": _leaves(own["params"])} for own in groups
        ]
        self._state = _native._OptimizerState({})
        parameters = self._parameters()
        if not parameters or len(set(map(id, parameters))) < len(parameters):
            raise ValueError(f"{self._name}: it needs some parameters, and each of them once")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets the `grad` of each parameter to `None`, or to zeros."""
        for parameter in self._parameters():
            grad = parameter.grad
            parameter.grad = None if set_to_none or grad is None else _native.zeros_like(grad)

    def step(self) -> None:
        """Updates each parameter that has a `grad`.

        A step is atomic: an error, Ctrl-C, a fork or another thread never sees it half done.
        """
        parameters = [
            (parameter, self._settings(group))
            for group in self.param_groups
            for parameter in group["params"]
        ]
        self._check()
        self._state.step(self._name, parameters)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the running averages, which can be pickled."""
        numbers = iter(range(len(self._parameters())))
        groups = [
            {**own, "params": [next(numbers) for _ in own["params"]]} for own in self.param_groups
        ]
        return {"state": self._saved_state(), "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from what `state_dict` returned, for parameters in the same order."""
        groups = state_dict["param_groups"]
        own, theirs = ([len(g["params"]) for g in each] for each in (self.param_groups, groups))
        if own != theirs:
            raise ValueError(f"load_state_dict: the groups have {own} parameters, not {theirs}")
        self._load_state(state_dict["state"])
        for group, saved in zip(self.param_groups, groups):
            group.update(saved, params=group["params"])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_state": self._saved_state()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._load_state(attributes["_state"])

    def _saved_state(self) -> dict[int, dict[str, Any]]:
        return {
            index: {"step": steps, **{n: x.clone() for n, x in zip(self._moments, moments)}}
            for index, (steps, moments) in self._state.entries().items()
        }

    def _load_state(self, state: Mapping[int, Mapping[str, Any]]) -> None:
        entries = {
            index: (int(own["step"]), [own[name].clone() for name in self._moments if name in own])
            for index, own in state.items()
        }
        self._state = _native._OptimizerState(entries)

    def _check(self) -> None:
        """Refuses a step before it has changed anything."""
        for group in self.param_groups:
            for option in ("amsgrad", "dampening", "maximize"):
                if group.get(option):
                    raise ValueError(f"{self._name}: it does not have PyTorch's option {option}")
            if group.get("decoupled_weight_decay") and self._name != "AdamW":
                raise ValueError(f"{self._name}: for decoupled_weight_decay, use AdamW")
        for index, parameter in enumerate(self._parameters()):
            if parameter.grad is not None:
                subject = f"{self._name}: parameter {index} {list(parameter.shape)}"
                parameter._check_no_aliases(subject)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _settings(self, group: dict[str, Any]) -> list[float]:
        return [group["lr"], group["weight_decay"], *group["betas"], group["eps"]]


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is given."""

    _name, _moments = "SGD", ("momentum_buffer",)

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params, dict(lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)
        )

    def _settings(self, group: dict[str, Any]) -> list[float]:
        return [group[name] for name in ("lr", "weight_decay", "momentum", "nesterov")]


class Adam(Optimizer):
    """Adam, whose weight decay is added to the gradient."""

    _name, _moments = "Adam", ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay))


class AdamW(Adam):
    """Adam, whose weight decay shrinks the parameters directly."""

    _name = "AdamW"

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)


def _leaves(given: Tensor | Iterable[Any]) -> list[Tensor]:
    tensors = [given] if isinstance(given, Tensor) else list(given)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a parameter must be a tensor, but one is a {type(tensor).__name__}")
        if not tensor.is_leaf:
            raise ValueError(
                f"a parameter must be a leaf, but one is the result of {tensor.grad_fn}"
            )
    return tensors
