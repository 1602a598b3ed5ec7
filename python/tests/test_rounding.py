"""Programs that use a convolution as a tool get what a plain sum gives, with default settings."""

import numpy as np
import pytest
import torch

import faltung

F = faltung.nn.functional


def corner(*size):
    values = np.zeros((1, 1, *size), "float32")
    values[(..., *(slice(n // 2) for n in size))] = 1
    return values


def test_a_registration_loss(rng):
    volumes = np.zeros((2, 1, 1, 48, 48, 48), "float32")
    volumes[..., 12:36, 12:36, 12:36] = rng.uniform(0, 255, (2, 1, 1, 24, 24, 24))

    def loss(lib):
        a, b = map(lib.tensor, volumes)
        sums = [
            lib.nn.functional.conv3d(x, lib.ones(1, 1, 9, 9, 9), padding=4)
            for x in (a, b, a * a, b * b, a * b)
        ]
        cross = sums[4] - sums[0] * sums[1] / 729
        var_a, var_b = (sums[2 + i] - sums[i] * sums[i] / 729 for i in range(2))
        return (cross * cross / (var_a * var_b + 1e-5)).mean().item()

    assert loss(faltung) == pytest.approx(loss(torch), rel=1e-3)


def test_box_sums_are_exact_in_every_pass():
    assert F.conv1d(faltung.tensor(corner(16000)), faltung.ones(1, 1, 400)).min() == 0
    x, w = faltung.tensor(corner(128, 128)), faltung.ones(1, 1, 21, 21)
    assert (F.conv2d(x, w, padding=10) > 0).sum() == 5476
    assert (F.conv_transpose2d(x, w, padding=10) > 0).sum() == 5476
    assert (F.conv_general_dilated(x, w, 1, "SAME") > 0).sum() == 5476
    opposite = x.flip(2, 3)
    assert (faltung.nn.grad.conv2d_weight(x, w.shape, opposite, padding=10) > 0).sum() == 100


def test_box_sums_are_exact_under_accelerate():
    layer = torch.nn.Conv2d(1, 1, 21, padding=10, bias=False)
    torch.nn.init.ones_(layer.weight)
    x = torch.tensor(corner(128, 128))
    want = layer(x)
    assert torch.equal(faltung.torch.accelerate(layer)(x), want)


@pytest.mark.parametrize("fill", [-1e9, 1e20, -3e36])
@pytest.mark.parametrize("weight", [faltung.ones, faltung.randn])
def test_a_fill_value_stays_in_its_windows(fill, weight):
    x, w = np.ones((1, 16, 30, 30), "float32"), weight(16, 16, 3, 3)
    before = F.conv2d(faltung.tensor(x), w).numpy()
    x[0, 3, 10, 10] = fill
    changed = np.abs(F.conv2d(faltung.tensor(x), w).numpy() - before) > 1e-2
    assert changed[0, :, 8:11, 8:11].all() and changed.sum() == 16 * 9


def test_masked_taps_hide_their_inputs(rng):
    x, w = (rng.standard_normal(shape, "float32") for shape in [(1, 16, 30, 30), (16, 16, 3, 3)])
    w.reshape(16, 16, 9)[..., 4:] = 0
    before = F.conv2d(faltung.tensor(x), faltung.tensor(w), padding=1)
    x[..., 13, 14:] *= 1e6
    x[..., 14:, :] *= 1e6
    after = F.conv2d(faltung.tensor(x), faltung.tensor(w), padding=1)
    assert (before == after).flatten(2)[..., : 13 * 30 + 15].all()


def test_a_loud_sample_leaves_a_quiet_one_alone():
    x, w = faltung.randn(2, 1, 4096), faltung.randn(1, 1, 256)
    louder = x * faltung.tensor([1e6, 1.0]).reshape(2, 1, 1)
    assert (F.conv1d(x, w)[1] == F.conv1d(louder, w)[1]).all()


@pytest.mark.parametrize("channels", [1, 2, 6, 16, 64])
def test_padding_is_left_out_of_the_sum(channels):
    w = np.ones((channels, channels, 3, 3), "float32")
    w[..., 0, 0] = -np.inf
    y = F.conv2d(faltung.ones(1, channels, 20, 20), faltung.tensor(w), padding=1)
    assert (y[0, :, 0, 0] == 4 * channels).all() and (y[0, :, 1:, 1:] == -np.inf).all()


@pytest.mark.parametrize("lib", [faltung, torch])
@pytest.mark.parametrize("reach", ["none", "scope", "task", "process"])
def test_the_switch_keeps_small_integers_exact(rng, lib, reach):
    shapes = [(4, 64, 20, 20), (64, 64, 3, 3), (4, 64, 18, 18)]
    x, w, g = (lib.tensor(rng.integers(-9, 9, shape)).float() for shape in shapes)

    def forward():
        with faltung.torch.accelerated():
            return lib.nn.functional.conv2d(x.requires_grad_(), w.requires_grad_())

    if reach == "scope":
        y = faltung.direct_conv(forward)()
    elif reach == "task":
        with faltung.direct_conv():
            y = faltung.spawn(forward).result()
    else:
        faltung.set_direct_conv(reach == "process")
        y = forward()
        faltung.set_direct_conv(False)
    for result in (y, *lib.autograd.grad(y, [x, w], g)):
        assert bool((result == result.round()).all()) == (reach != "none")
