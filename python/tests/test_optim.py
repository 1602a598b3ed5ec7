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
