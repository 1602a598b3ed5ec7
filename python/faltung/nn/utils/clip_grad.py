"""Limits on gradients."""

from collections.abc import Iterable

from ... import _native
from ..._modes import no_grad
from ..._native import Tensor


def _grads(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [own.grad for own in given if own.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Scales the gradients to a joint norm of at most `max_norm`, and returns the old norm."""
    grads = _grads(parameters)
    if not grads:
        return _native.zeros(())
    total = _native.stack([grad.norm(float(norm_type)) for grad in grads]).norm(float(norm_type))
    factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(factor)
    return total


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Holds each element of the gradients between `-clip_value` and `clip_value`."""
    for grad in _grads(parameters):
        grad.copy_(grad.clamp(-clip_value, clip_value))
