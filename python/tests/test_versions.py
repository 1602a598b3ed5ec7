"""The files named version1 and version2 must load in every release. Never write them again."""

import pickle
from pathlib import Path

import pytest
import torch

import faltung


def test_a_stored_pickle_loads():
    tensor, layer = pickle.loads(Path(__file__).with_name("version1.pickle").read_bytes())
    assert (tensor.tolist(), tensor.dtype, tensor.requires_grad) == (
        [[1.5, -2]],
        faltung.half,
        True,
    )
    result = layer(torch.ones(2, 1, 2**20))
    assert (result == 3).all() and "faltung" in result.grad_fn.name()


def test_a_stored_module_and_its_checkpoint_load():
    # Each parameter was 1, before one step of SGD with gradients of 1 and a rate of 0.5.
    net = pickle.loads(Path(__file__).with_name("version2.pickle").read_bytes())
    assert net(faltung.ones(1, 1, 3)).item() == pytest.approx(1.75, abs=1e-4)

    saved = faltung.load(Path(__file__).with_name("version2.pt"))
    optimizer = faltung.optim.SGD(net.parameters(), lr=9)
    schedule = faltung.optim.lr_scheduler.StepLR(optimizer, 9)
    for part, name in [(net, "model"), (optimizer, "optimizer"), (schedule, "schedule")]:
        part.load_state_dict(saved[name])
    assert (saved["epoch"], saved["name"]) == (1, "é")
    for parameter in net.parameters():
        parameter.grad = faltung.zeros_like(parameter)
    optimizer.step()
    schedule.step()
    assert all((parameter == 0.25).all() for parameter in net.parameters())
    assert schedule.get_last_lr() == [pytest.approx(0.05)]
