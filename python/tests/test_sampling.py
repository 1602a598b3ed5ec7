"""Reading images between their pixels, and torchvision's operations on boxes."""

import itertools

import numpy as np
import pytest
import torch
import torchvision
from oracle import Input, agree, call, randn


def vision(name, *arguments, **keywords):
    """`call` for a function of `torchvision.ops`."""

    def function(lib, *arguments):
        module = torchvision.ops if lib is torch else lib.nn.functional
        return getattr(module, name)(*arguments, **keywords)

    function.__name__ = f"{name} {keywords}"
    return agree(function, *arguments)


def boxes(rng, count, size):
    corners = rng.uniform(-0.2 * size, size, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0, size, (count, 2))])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(rng, mode, padding):
    sizes = [(4, 7), (1, 3)] + [(3, 4, 2)] * (mode != "bicubic")
    for size, align, dtype in itertools.product(sizes, [False, True], ["float32", "float64"]):
        x = randn(rng, 2, 3, *size, dtype=dtype)
        grid = Input(rng, 1.5 * rng.standard_normal((2, *size[::-1], len(size))), dtype)
        assert call("F.grid_sample", x, grid, mode, padding, align)


def test_bad_grids(rng):
    x = randn(rng, 2, 3, 4, 4)
    for shape in [(1, 2, 2, 2), (2, 2, 2, 3), (2, 2, 2)]:
        assert not call("F.grid_sample", x, randn(rng, *shape), align_corners=False)
    assert not call("F.grid_sample", x, randn(rng, 2, 2, 2, 2), "area", align_corners=False)


def test_affine_grid(rng):
    for align in [False, True]:
        assert call("F.affine_grid", randn(rng, 2, 2, 3), [2, 1, 4, 5], align)
        assert call("F.affine_grid", randn(rng, 2, 3, 4), [2, 1, 3, 4, 2], align)
        assert not call("F.affine_grid", randn(rng, 2, 2, 3), [2, 1, 3, 4, 2], align)
    assert call("F.affine_grid", randn(rng, 1, 2, 3), [1, 1, 1, 5], False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_deform_conv2d(rng, dtype):
    def draw(*shape):
        return randn(rng, *shape, dtype=dtype)

    x, options = draw(2, 6, 7, 6), {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    for groups, offset_groups in [(1, 1), (2, 3), (6, 2)]:
        offset, mask = draw(2, offset_groups * 12, 4, 4), draw(2, offset_groups * 6, 4, 4)
        weight = draw(6, 6 // groups, 3, 2)
        assert vision("deform_conv2d", x, offset, weight, **options)
        assert vision("deform_conv2d", x, offset, weight, draw(6), *options.values(), mask)
    assert not vision("deform_conv2d", x, draw(2, 12, 3, 3), draw(6, 6, 3, 2), **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_roi_align(rng, dtype):
    x = randn(rng, 2, 3, 9, 11, dtype=dtype)
    rows = np.hstack([rng.integers(0, 2, (12, 1)), boxes(rng, 12, 20)])
    rows[0, 3:] = rows[0, 1:3]
    for size, ratio, aligned in itertools.product([(2, 3), 5], [-1, 2], [False, True]):
        assert vision("roi_align", x, Input(rng, rows, dtype), size, 0.5, ratio, aligned)
    assert vision("roi_align", x, Input(rng, rows[:0], dtype), 2)
    assert vision("roi_align", x, Input(rng, [[0, 0, 0, 70, 30]], dtype), 1, 0.1)


def test_roi_align_with_boxes_for_each_image(rng):
    def function(lib, x, *each):
        module = torchvision.ops if lib is torch else lib.nn.functional
        return module.roi_align(x, list(each), 2)

    each = [Input(rng, boxes(rng, count, 9), "float32") for count in [3, 0, 2]]
    assert agree(function, randn(rng, 3, 2, 9, 9), *each)


def test_nms(rng):
    for count, threshold, dtype in itertools.product(
        [0, 200], [0, 0.2, 0.5], ["float32", "float64"]
    ):
        scores = Input(rng, rng.integers(0, 50, count), dtype)
        assert vision("nms", Input(rng, boxes(rng, count, 9).round(), dtype), scores, threshold)
    assert not vision("nms", randn(rng, 3, 4), randn(rng, 2), 0.5)
