import multiprocessing

import numpy as np
import pytest
from oracle import Input, agree, call, randn

import faltung


def pick(rng, choices, count=None):
    return rng.choice(choices, count).tolist() if count else int(rng.choice(choices))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_convolutions_on_views(rng, rank, transposed, dtype):
    accepted = 0
    for _ in range(60):
        groups = pick(rng, [1, 1, 1, 2, 3, 19])
        inputs, outputs = pick(rng, [1, 2, 3, 4] if groups > 3 else [1, 3, 8, 17, 40], 2)
        size = rng.integers(1, [80, 20, 9][rank - 1], rank).tolist()
        kernel = pick(rng, [1, 2, 3, 3, 3, 5], rank)
        options = {
            "stride": pick(rng, [1, 1, 2, 3], rank),
            "padding": pick(rng, [0, 1, 1, 2], rank),
            "dilation": pick(rng, [1, 1, 1, 2], rank),
            "groups": groups,
        }
        shape = (groups * outputs, inputs)
        if transposed:
            shape = (groups * inputs, outputs)
            options["output_padding"] = [int(rng.integers(s)) for s in options["stride"]]
            # PyTorch's kernels disagree on whether padding may leave an empty result.
            options["padding"] = [
                min(p, (k - 1) // 2 + (n > 2)) for p, k, n in zip(options["padding"], kernel, size)
            ]
        batch = [pick(rng, [1, 2, 3])] if rng.random() < 0.9 else []
        x = randn(rng, *batch, groups * inputs, *size, dtype=dtype)
        w = randn(rng, *shape, *kernel, dtype=dtype)
        bias = randn(rng, groups * outputs, dtype=dtype) if rng.random() < 0.5 else None
        accepted += call(f"F.conv{'_transpose' * transposed}{rank}d", x, w, bias, **options)
    assert accepted > 20


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", "full"])
@pytest.mark.parametrize("stride", [1, 2])
def test_padding_by_name(rng, padding, stride):
    x, w = randn(rng, 2, 3, 9, 8), randn(rng, 4, 3, 4, 3)
    accepted = call("F.conv2d", x, w, None, stride, padding, (1, 2))
    assert accepted == (padding == "valid" or (padding, stride) == ("same", 1))


def test_broadcast_operands(rng):
    def function(lib, x, w):
        return lib.nn.functional.conv2d(x.expand(2, 5, 6, 7), w.expand(4, 5, 3, 2), padding=1)

    assert agree(function, randn(rng, 1, 5, 1, 7), randn(rng, 4, 1, 3, 1))


def test_gradients_of_gradients(rng):
    def function(lib, x, w):
        y = lib.nn.functional.conv2d(x, w, stride=2, padding=1).square().sum()
        return lib.autograd.grad(y, [x, w], create_graph=True)

    x, w = randn(rng, 2, 3, 7, 8, dtype="float64"), randn(rng, 4, 3, 3, 3, dtype="float64")
    assert agree(function, x, w)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_pooling(rng, kind, rank):
    accepted = 0
    for _ in range(80):
        kernel = pick(rng, [1, 2, 3, 4], rank)
        options = {
            "stride": pick(rng, [1, 2, 3], rank),
            "padding": [int(rng.integers(k // 2 + 1)) for k in kernel],
            "ceil_mode": bool(rng.integers(2)),
        }
        if kind == "max":
            options["dilation"] = pick(rng, [1, 1, 2], rank)
        else:
            options["count_include_pad"] = bool(rng.integers(2))
        shape = [pick(rng, [1, 2]), pick(rng, [1, 5, 21]), *rng.integers(4, 10, rank)]
        elements = rng.choice([-np.inf, np.nan, *range(-20, 20)], shape).astype("float32")
        accepted += call(f"F.{kind}_pool{rank}d", Input(rng, elements), kernel, **options)
    assert accepted > 40


def convolve(_=None):
    faltung.manual_seed(0)
    x, w = faltung.randn(4, 16, 40, 40), faltung.randn(32, 16, 3, 3)
    return faltung.nn.functional.conv2d(x, w).numpy()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_gets_the_same_result():
    expected = convolve()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for result in pool.map_async(convolve, range(4)).get(timeout=60):
            np.testing.assert_array_equal(result, expected)


def test_the_direct_algorithm_keeps_small_integers_exact(rng):
    x, w = rng.integers(-9, 9, (2, 64, 20, 20)), rng.integers(-9, 9, (64, 64, 3, 3))
    x, w = faltung.tensor(x, faltung.float32), faltung.tensor(w, faltung.float32)
    F = faltung.nn.functional
    assert F.conv_algorithms(x, w)[0].startswith("winograd")
    exact = F.conv2d(x.double(), w.double()).numpy()
    np.testing.assert_array_equal(F.conv2d(x, w, direct=True).numpy(), exact)
