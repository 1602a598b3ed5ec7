"""What the optimizers share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._modes import enable_grad, no_grad
from .._native import Tensor

Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]
State = dict[str, Any]


class Optimizer:
    """The base class, also for optimizers of your own. `param_groups` may change between steps."""

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: it takes several tensors, such as a list of them")
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        for group in given if given and isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)
        if not self._parameters():
            raise ValueError(f"{name}: it needs some parameters, and each of them once")
        self._load_state({})

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds parameters, with the settings in which they differ from the defaults."""
        group = {**self.defaults, **param_group, "params": _leaves(param_group["params"])}
        parameters = [*self._parameters(), *group["params"]]
        if len(set(map(id, parameters))) < len(parameters):
            raise ValueError(
                f"{type(self).__name__}: it needs some parameters, and each of them once"
            )
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets the `grad` of each parameter to `None`, or to zeros."""
        for parameter in self._parameters():
            grad = parameter.grad
            parameter.grad = None if set_to_none or grad is None else grad.detach().zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a `grad`. It first calls `closure`, and returns its result."""
        with enable_grad():
            loss = None if closure is None else closure()
        self._step()
        return loss

    @no_grad()
    def _step(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    state = self.state[parameter]
                    state["step"] = int(state.get("step", 0)) + 1
                    grad = -parameter.grad if group.get("maximize") else parameter.grad
                    self._update(parameter, grad, state, group)

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: State) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the running averages, which can be saved."""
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

    def _states(self) -> Mapping[Tensor, State]:
        return self.state

    def _saved_state(self) -> dict[int, State]:
        numbered, states = enumerate(self._parameters()), self._states()
        return {index: _copied(states[own]) for index, own in numbered if own in states}

    def _load_state(self, state: Mapping[int, Mapping[str, Any]]) -> None:
        parameters = self._parameters()
        self.state: dict[Tensor, State] = defaultdict(dict)
        self.state.update((parameters[index], _copied(own)) for index, own in state.items())

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: own for name, own in vars(self).items() if name != "state"}
        return {**attributes, "_state": self._saved_state()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update({"defaults": {}, **attributes})
        self._load_state(vars(self).pop("_state"))

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]


def _copied(state: Mapping[str, Any]) -> State:
    return {name: own.clone() if isinstance(own, Tensor) else own for name, own in state.items()}


def average(state: State, name: str, like: Tensor) -> Tensor:
    """A running average of the state, which starts as zeros."""
    if state.get(name) is None:
        state[name] = like.new_zeros(like.shape)
    return state[name]  # type: ignore[no-any-return]


def decayed(grad: Tensor, parameter: Tensor, group: State) -> Tensor:
    """The gradient with that of the weight decay."""
    return grad.add(parameter, alpha=group["weight_decay"]) if group["weight_decay"] else grad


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
