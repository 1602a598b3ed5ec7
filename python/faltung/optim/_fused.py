"""SGD and Adam, whose usual forms update all parameters in one native call."""

import operator
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

from .. import _native
from .._native import Tensor
from .optimizer import Optimizer, Parameters, State, average, decayed


class _Fused(Optimizer):
    """Its step is atomic: an error, Ctrl-C, a fork or another thread never sees it half done.

    That does not hold with an option that the native step lacks. Those take the formula in `_update`.
    """

    _moments: ClassVar[tuple[str, ...]]
    # The parameters in the order by which the native state knows them.
    _numbered: list[Tensor]
    _shared: dict[Tensor, State] | None

    def _kernel(self, group: State) -> str | None:
        """The name of the native step for a group, if there is one."""
        raise NotImplementedError

    def _settings(self, group: State) -> list[float]:
        raise NotImplementedError

    def _step(self) -> None:
        name, *others = {self._kernel(group) for group in self.param_groups}
        if name is None or others:
            return super()._step()
        if self._shared is not None or not _are_same(self._numbered, self._parameters()):
            self._set_native(self._saved_state())
        settings = [(group["params"], self._settings(group)) for group in self.param_groups]
        self._state.step(name, [(own, each) for parameters, each in settings for own in parameters])
        if self._shared is not None:
            for parameter, new in self._native_states().items():
                state = self._shared.setdefault(parameter, {})
                for key, value in new.items():
                    is_kept = key != "step" and state.get(key) is not None
                    state[key] = state[key].copy_(value) if is_kept else value

    @property
    def state(self) -> dict[Tensor, State]:
        """Each parameter's step count and running averages.

        Once it has been read, each step copies it in and out, so that changes to it count.
        """
        if self._shared is None:
            self._shared = defaultdict(dict, self._native_states())
        return self._shared

    @state.setter
    def state(self, state: dict[Tensor, State]) -> None:
        self._shared = defaultdict(dict, state)

    def _native_states(self) -> dict[Tensor, State]:
        return {
            self._numbered[index]: {"step": steps, **dict(zip(self._moments, moments))}
            for index, (steps, moments) in self._state.entries().items()
        }

    def _states(self) -> Mapping[Tensor, State]:
        return self._native_states() if self._shared is None else self._shared

    def _set_native(self, state: Mapping[int, Mapping[str, Any]]) -> None:
        def entry(own: Mapping[str, Any]) -> tuple[int, list[Tensor]]:
            moments = [own[name].clone() for name in self._moments if own.get(name) is not None]
            # PyTorch's SGD counts no steps.
            return int(own.get("step", bool(moments))), moments

        self._state = _native._OptimizerState({index: entry(own) for index, own in state.items()})
        self._numbered = self._parameters()

    def _load_state(self, state: Mapping[int, Mapping[str, Any]]) -> None:
        self._set_native(state)
        self._shared = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_shared": None}


def _are_same(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class SGD(_Fused):
    """Stochastic gradient descent, with momentum if that is given."""

    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = dict(lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay)
        super().__init__(params, dict(settings, nesterov=nesterov, maximize=maximize))

    def _kernel(self, group: State) -> str | None:
        return None if group.get("dampening") or group.get("maximize") else "SGD"

    def _settings(self, group: State) -> list[float]:
        return [group[name] for name in ("lr", "weight_decay", "momentum", "nesterov")]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: State) -> None:
        grad, momentum = decayed(grad, parameter, group), group["momentum"]
        if momentum:
            share = 1 - group["dampening"] if "momentum_buffer" in state else 1
            velocity = (
                average(state, "momentum_buffer", grad).mul_(momentum).add_(grad, alpha=share)
            )
            grad = grad.add(velocity, alpha=momentum) if group["nesterov"] else velocity
        parameter.sub_(grad, alpha=group["lr"])


class Adam(_Fused):
    """Adam, whose weight decay is added to the gradient."""

    _moments = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad)
        super().__init__(
            params, dict(settings, maximize=maximize, decoupled_weight_decay=decoupled_weight_decay)
        )

    def _is_decoupled(self, group: State) -> bool:
        return isinstance(self, AdamW) or group.get("decoupled_weight_decay", False)

    def _kernel(self, group: State) -> str | None:
        if group.get("amsgrad") or group.get("maximize"):
            return None
        return "AdamW" if self._is_decoupled(group) else "Adam"

    def _settings(self, group: State) -> list[float]:
        return [group["lr"], group["weight_decay"], *group["betas"], group["eps"]]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: State) -> None:
        if self._is_decoupled(group):
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
        else:
            grad = decayed(grad, parameter, group)
        (first, second), step = group["betas"], state["step"]
        grad = grad if grad.dtype is _native.float64 else grad.float()
        mean = average(state, "exp_avg", grad).lerp_(grad, 1 - first)
        power = average(state, "exp_avg_sq", grad).lerp_(grad * grad, 1 - second)
        if group.get("amsgrad"):
            power = state["max_exp_avg_sq"] = average(state, "max_exp_avg_sq", grad).maximum(power)
        deviation = (power / (1 - second**step)).sqrt() + group["eps"]
        parameter.sub_(mean / deviation, alpha=group["lr"] / (1 - first**step))


class AdamW(Adam):
    """Adam, whose weight decay shrinks the parameters directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
        )
