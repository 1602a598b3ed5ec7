"""The shortcuts that operations take when no gradient is needed, and on large or thin inputs."""

import itertools

import numpy as np
import pytest
from oracle import DTYPES, SPECIAL, Input, agree, call, randn, small, values

import faltung


def untracked(name, *arguments, **keywords):
    """`call` under `no_grad`."""

    def function(lib, *arguments):
        with lib.no_grad():
            home = lib.nn.functional if name.startswith("F.") else lib
            return getattr(home, name.removeprefix("F."))(*arguments, **keywords)

    function.__name__ = f"{name} {keywords}"
    return agree(function, *arguments)


def with_nans(rng, *shape):
    return Input(rng, np.where(rng.random(shape) < 0.002, np.nan, rng.random(shape)), "float32")


@pytest.mark.parametrize("exponent", [2, 3, 1, -1, 0.5, -0.5, 1.7, 0])
def test_powers_by_a_tensor(rng, exponent):
    for bases in [Input(rng, SPECIAL, "float32"), randn(rng, 70, 50)]:
        assert untracked("pow", bases, Input(rng, exponent, "float32"))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(rng, mode):
    for shape, ends in [
        ((1, 1, 44000), (3, 700)),
        ((2, 3, 5), (4, 0)),
        ((2, 3, 5), (6, 0)),
        ((2, 3, 5), (2, -1)),
        ((2, 5, 70, 60), (1, 2, 3, 0)),
        ((1, 3, 4, 5, 6), (0, 0, 1, 2, 3, 1)),
    ]:
        untracked("F.pad", randn(rng, *shape), ends, mode)


def test_pooling(rng):
    for shape in [(2, 3, 40, 100), (1, 37, 9, 11)]:
        for window in [(2,), (2, 1), (3, 2, 1), (3, 3, 1, 2, True), ((2, 11), 11)]:
            assert untracked("F.max_pool2d", with_nans(rng, *shape), *window)
        for size in [1, 5, (16, 3), 17]:
            assert untracked("F.adaptive_max_pool2d", with_nans(rng, *shape), size)
    for length in [1279, 1280, 1283]:
        assert untracked("F.adaptive_avg_pool1d", randn(rng, 2, 3, length), 5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_sampling(rng, padding):
    for shape, points in [((2, 3, 7, 9), (2, 70, 50, 2)), ((2, 37, 3, 4, 5), (2, 4, 5, 6, 3))]:
        for dtype, corners in itertools.product(["float32", "float64"], [False, True]):
            image, grid = randn(rng, *shape, dtype=dtype), randn(rng, *points, dtype=dtype)
            assert untracked("F.grid_sample", image, grid, "bilinear", padding, corners)


def test_sampling_at_odd_points_agrees_with_the_tracked_result():
    image = faltung.tensor([[[[1.0, 2.0], [3.0, np.nan]]]], requires_grad=True)
    grid = faltung.tensor([[[[x, y] for x in [*SPECIAL, 1e30]] for y in [*SPECIAL, -1e30]]])
    results = [faltung.nn.functional.grid_sample(x, grid) for x in [image, image.detach()]]
    np.testing.assert_array_equal(*map(values, results))


def test_reductions_along_short_and_long_lines(rng):
    for shape, dim in itertools.product([(21, 7), (21, 8), (9, 129), (3, 1024), (2500, 3)], [0, 1]):
        near_one = Input(rng, 1 + rng.standard_normal(shape) / 100, "float32")
        assert untracked("prod", near_one, dim) and untracked("norm", near_one, 2, dim)
        assert untracked("prod", Input(rng, rng.choice([-1, 1], shape)), dim)
        for name in ["amax", "amin", "argmax", "argmin"]:
            assert untracked(name, with_nans(rng, *shape), dim)
            assert untracked(name, small(rng, shape, "float32"), dim)


def test_the_few_largest_of_many(rng):
    for k, length in itertools.product([1, 2, 30], [30, 77, 3000]):
        assert call("topk", Input(rng, rng.permutation(3 * length).reshape(3, -1)), k)
        assert call("topk", Input(rng, np.arange(length)), k)
        ties = faltung.zeros(length).topk(k)[1]
        assert ties.tolist() == list(range(k))


@pytest.mark.parametrize("reduce", ["amax", "amin", "prod"])
def test_scattered_extremes_and_products(rng, reduce):
    for dtype, dim, keeps in itertools.product(DTYPES[1:], [0, 1], [False, True]):
        target, source = small(rng, (9, 4), dtype), small(rng, (4, 3), dtype)
        index = Input(rng, rng.integers(0, 4, (4, 3)))
        assert untracked("scatter_reduce", target, dim, index, source, reduce, include_self=keeps)


def test_long_ranges_and_masks(rng):
    for length in [4096, 4097, 50001]:
        assert call("arange", -7, 3 * length - 7, 3) and call("linspace", -1, 2, length)
        assert call("arange", 0.5, length / 4, 0.25)
    for shape in [(), (5,), (3, 0), (40, 1), (4, 5, 300)]:
        assert call("nonzero", small(rng, shape, "bool"))
    masks = [small(rng, (70, 50), "bool"), small(rng, (50,), "bool")]
    for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "eq", "ne", "logical_or"]:
        assert call(name, *masks)
    for name, diagonal in itertools.product(["tril", "triu"], [-50, -2, 0, 3, 70]):
        assert call(name, randn(rng, 2, 40, 60), diagonal)
    for dtype in ["float16", "float32", "float64"]:
        assert untracked("nan_to_num", Input(rng, SPECIAL, dtype), 1.0, 2.0)


def test_integer_products_are_exact_beyond_what_floats_hold(rng):
    for dtype, limit in [("int32", 1 << 20), ("int64", 1 << 23), ("int64", 1 << 30)]:
        a, b = (Input(rng, rng.integers(-limit, limit, (20, 20)), dtype) for _ in range(2))
        assert call("matmul", a, b)


@pytest.mark.parametrize("shape", [(4, 64, 32, 32), (2, 24, 5, 6, 7), (3, 40, 2)])
def test_group_norm_with_the_channels_last(rng, shape):
    x = randn(rng, *shape)
    x.order = [0, *range(2, len(shape)), 1]
    assert call("F.group_norm", x, 8, randn(rng, shape[1]), randn(rng, shape[1]))
    x.array = np.full(shape, 3.7)
    assert not values(faltung.nn.functional.group_norm(x.make(faltung).cpu(), 8)).any()
