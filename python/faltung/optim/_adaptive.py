"""The optimizers that divide by a root of past squared gradients, other than Adam."""

from .._native import Tensor
from .optimizer import Optimizer, Parameters, State, average, decayed


class RMSprop(Optimizer):
    """Divides by the root of a running average of the squared gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = dict(lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)
        super().__init__(params, dict(settings, centered=centered, maximize=maximize))

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: State) -> None:
        grad, share = decayed(grad, parameter, group), 1 - group["alpha"]
        power = average(state, "square_avg", grad).lerp_(grad * grad, share)
        if group["centered"]:
            power = power - average(state, "grad_avg", grad).lerp_(grad, share).square()
        change = grad / power.sqrt().add_(group["eps"])
        if group["momentum"]:
            change = average(state, "momentum_buffer", grad).mul_(group["momentum"]).add_(change)
        parameter.sub_(change, alpha=group["lr"])


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        settings = dict(
            lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps, maximize=maximize
        )
        super().__init__(
            params, dict(settings, initial_accumulator_value=initial_accumulator_value)
        )

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: State) -> None:
        grad = decayed(grad, parameter, group)
        start: float = group["initial_accumulator_value"]
        state["sum"] = grad * grad + state.get("sum", start)
        rate = group["lr"] / (1 + (state["step"] - 1) * group["lr_decay"])
        parameter.sub_(grad / (state["sum"].sqrt() + group["eps"]), alpha=rate)


class Adadelta(Optimizer):
    """Scales by the ratio of the running averages of the squared change and the squared gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, dict(lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)
        )

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: State) -> None:
        grad, share, eps = decayed(grad, parameter, group), 1 - group["rho"], group["eps"]
        power = average(state, "square_avg", grad).lerp_(grad * grad, share)
        changes = average(state, "acc_delta", grad)
        change = ((changes + eps) / (power + eps)).sqrt() * grad
        changes.lerp_(change * change, share)
        parameter.sub_(change, alpha=group["lr"])
