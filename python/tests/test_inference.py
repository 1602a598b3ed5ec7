"""What makes whole networks fast must not change their results."""

import json
import math

import numpy as np
import pytest
import torch

import faltung
import faltung.nn.functional as F


@pytest.mark.parametrize("name", ["relu", "relu6"])
@pytest.mark.parametrize("inplace", [False, True])
def test_masks_pass_gradients_as_pytorch_does_at_the_edges(name, inplace):
    values = [-math.inf, -1, -0.0, 0, 1, 6, 7, math.inf, math.nan] * 9

    def run(lib):
        x = lib.tensor(values, requires_grad=True)
        y = getattr(lib.nn.functional, name)(x * 1, inplace=inplace)
        (grad,) = lib.autograd.grad(y, x, lib.tensor(values[::-1]))
        return y.detach().numpy(), grad.numpy()

    ours, theirs = run(faltung), run(torch)
    np.testing.assert_array_equal(ours[0], theirs[0])
    # PyTorch's own kernels disagree on whether NaN passes the gradient of relu6.
    known = ~np.isnan(values) | (name == "relu")
    np.testing.assert_array_equal(ours[1][known], theirs[1][known])


def test_a_change_in_place_leaves_saved_values_alone():
    def run(lib):
        x = lib.tensor([-1.0, 2.0, 3.0], requires_grad=True)
        y = x * 2
        square = y * y
        y = y.clone() if lib is torch else y
        y += x
        lib.nn.functional.relu(y, inplace=True)
        return lib.autograd.grad((square + y).sum(), x)[0].numpy()

    np.testing.assert_array_equal(run(faltung), run(torch))


def test_a_weight_that_changes_is_packed_again():
    x, w = faltung.randn(1, 32, 12, 12), faltung.randn(32, 32, 3, 3)
    before = F.conv2d(x, w).numpy()
    w.mul_(2)
    np.testing.assert_array_equal(F.conv2d(x, w).numpy(), 2 * before)
    halves = [F.conv2d(x, w[start : start + 16]).numpy() for start in (0, 16)]
    np.testing.assert_allclose(np.concatenate(halves, 1), 2 * before, atol=2e-3)


def test_a_tall_linear_layer_is_pytorchs():
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in [(3, 200, 7), (5, 7), (5,)]]

    def run(lib):
        leaves = [lib.from_numpy(array).requires_grad_(True) for array in arrays]
        y = lib.nn.functional.linear(*leaves)
        return [y.detach(), *lib.autograd.grad(y.sin().sum(), leaves)]

    for ours, theirs in zip(run(faltung), run(torch)):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-10)


def test_the_profiler_lists_operations_with_their_algorithms(tmp_path):
    x, w = faltung.randn(2, 64, 16, 16), faltung.randn(64, 64, 3, 3, requires_grad=True)
    with faltung.Profiler() as profiler:
        F.conv2d(x, w).relu().sum().backward()
    x.tanh()
    profiler.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = {event["name"]: event for event in events if event["ph"] == "X"}
    assert spans["conv2d"]["args"]["bytes"] == 2 * 64 * 14 * 14 * 4
    assert "relu backward" in spans and "tanh" not in spans
    assert f"conv2d: {spans['conv2d']['args']['algorithm']}" in str(profiler)
