"""The pickle in version1.pickle must load in every release. Never write it again."""

import pickle
from pathlib import Path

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
