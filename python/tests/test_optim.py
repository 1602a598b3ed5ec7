import pickle

import numpy as np
import pytest
import torch

import faltung


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", dict(lr=0.1)),
        ("SGD", dict(lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1)),
        ("Adam", dict(betas=(0.5, 0.9), weight_decay=0.1)),
        ("AdamW", {}),
        ("SGD", dict(lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.1, maximize=True)),
        ("Adam", dict(betas=(0.5, 0.1), amsgrad=True, weight_decay=0.1)),
        ("Adam", dict(weight_decay=0.1, decoupled_weight_decay=True)),
        ("AdamW", dict(maximize=True)),
        ("RMSprop", dict(momentum=0.5, centered=True, weight_decay=0.1)),
        ("Adagrad", dict(lr_decay=0.1, initial_accumulator_value=0.5)),
        ("Adadelta", {}),
    ],
)
def test_steps_are_pytorchs_across_groups_and_restarts(rng, name, options):
    starts, results = rng.normal(size=(3, 4, 5)), []
    for lib in (torch, faltung):
        a, b, unused = (lib.tensor(start, requires_grad=True) for start in starts)
        groups = [{"params": [unused, a]}, {"params": b, "lr": 0.05}]
        optimizer = getattr(lib.optim, name)([dict(group) for group in groups], **options)
        for _ in range(4):
            optimizer.zero_grad()
            (a * b).sin().sum().backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.5
            state = pickle.dumps(optimizer.state_dict())
            optimizer = getattr(lib.optim, name)([dict(group) for group in groups])
            optimizer.load_state_dict(pickle.loads(state))
        results.append([x.tolist() for x in (a, b, unused)])
    np.testing.assert_allclose(*results, rtol=1e-12)


def test_errors():
    leaf = faltung.ones(2, requires_grad=True)
    leaf.sum().backward()
    for error, message, action in [
        (TypeError, "several tensors", lambda: faltung.optim.SGD(leaf)),
        (ValueError, "each of them once", lambda: faltung.optim.SGD([leaf, leaf])),
        (ValueError, "result of mul", lambda: faltung.optim.SGD([leaf * 2])),
        (ValueError, "lr must be finite", lambda: faltung.optim.Adam([leaf], -1).step()),
    ]:
        with pytest.raises(error, match=message):
            action()


def test_a_step_that_fails_at_a_later_parameter_changes_nothing():
    first, second, whole = faltung.ones(2), faltung.ones(2), faltung.ones(2, dtype=faltung.int32)
    for parameter in (first, second, whole):
        parameter.grad = parameter.clone()
    twice = faltung.optim.SGD([first], lr=1)
    twice.param_groups[0]["params"].append(first)
    for message, optimizer in [
        ("lr must be", faltung.optim.SGD([{"params": first}, {"params": second, "lr": -1}], lr=1)),
        ("must hold floats", faltung.optim.Adam([first, whole, second], lr=1)),
        ("in the groups twice", twice),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            optimizer.step()
        assert first.tolist() == second.tolist() == [1, 1] and not optimizer.state_dict()["state"]


@pytest.mark.parametrize(("dtype", "tolerance"), [(faltung.half, 1e-3), (faltung.bfloat16, 8e-3)])
def test_the_averages_of_a_16_bit_parameter_are_float32(dtype, tolerance):
    weight = faltung.ones(1, dtype=dtype, requires_grad=True)
    (weight * 1e-3).backward()
    adam = faltung.optim.Adam([weight], lr=0.01)
    adam.step()
    adam.step()
    assert weight.dtype is dtype and weight.item() == pytest.approx(0.98, abs=tolerance)
    assert adam.state_dict()["state"][0]["exp_avg_sq"].dtype is faltung.float32

    sgd = faltung.optim.SGD([weight], momentum=1)
    state = {0: {"step": 1, "momentum_buffer": faltung.full((1,), 64, dtype=dtype)}}
    sgd.load_state_dict({**sgd.state_dict(), "state": state})
    sgd.step()
    assert sgd.state_dict()["state"][0]["momentum_buffer"].item() == pytest.approx(64.001)


def test_an_optimizer_is_pickled_with_its_state():
    weight = faltung.zeros(1)
    weight.grad = faltung.ones(1)
    sgd = faltung.optim.SGD([weight], lr=1, momentum=0.5)
    sgd.step()
    weight, sgd = pickle.loads(pickle.dumps((weight, sgd)))
    weight.grad = faltung.ones(1)
    sgd.step()
    assert weight.item() == -2.5


@pytest.mark.parametrize("clip", ["clip_grad_norm_", "clip_grad_value_"])
def test_clipping(clip):
    def run(library):
        weights = [library.ones(size, requires_grad=True) for size in (3, 1, 2)]
        ((weights[0] * library.arange(3)).sum() - 4 * weights[1].sum()).backward()
        norm = getattr(library.nn.utils, clip)(weights, 1.5)
        return [float(norm or 0), *weights[0].grad.tolist(), *weights[1].grad.tolist()]

    assert run(faltung) == pytest.approx(run(torch))


def test_each_grad_has_its_own_memory():
    a, b, c = (faltung.ones(3, requires_grad=True) for _ in range(3))
    (((a + b) * faltung.arange(3)).sum() + c.sum()).backward()
    torch.from_dlpack(a.grad).zero_()
    assert b.grad.tolist() == [0, 1, 2] and c.grad.stride(0) == 1
    faltung.optim.SGD([b]).zero_grad(set_to_none=False)
    assert b.grad.tolist() == [0, 0, 0]
