import itertools

import numpy as np
import pytest
from oracle import Input, agree, call, randn

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def small(rng, shape, dtype):
    return Input(rng, rng.integers(0 if dtype == "bool" else 1, 5, shape), dtype)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge"])
def test_promotion(rng, name):
    for first, second in itertools.product(DTYPES, DTYPES):
        for shape in [(3,), ()]:
            call(name, small(rng, (2, 1), first), small(rng, shape, second))
    for dtype, number in itertools.product(DTYPES, [True, 3, 2.5]):
        call(name, small(rng, (4,), dtype), number)


@pytest.mark.parametrize("name", ["neg", "square", "sqrt", "exp", "log", "relu"])
def test_functions_of_one_element(rng, name):
    special = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]
    for dtype in DTYPES:
        call(name, small(rng, (2, 3), dtype))
    assert call(name, randn(rng, 3, 700))
    assert call(name, Input(rng, special, "float32"))


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "argmax", "argmin"])
def test_reductions(rng, name):
    dims = [0, -1, 1, 3] + ([None] if "arg" in name else [(0, 2), (0, 1, 2), (1, -2)])
    for shape in [(), (3, 0, 2), (2, 3, 4), (300, 5, 40), (2, 1500, 1)]:
        for dim, keepdim in itertools.product(dims, [False, True]):
            call(name, small(rng, shape, "float32"), dim, keepdim)
    assert call(name, Input(rng, [[1, np.nan, 3, np.nan], [4, 4, -np.inf, 0]]), 1)


def test_products(rng):
    shapes = [(), (5,), (5, 5), (70, 5), (5, 33), (3, 5, 5), (2, 1, 5, 5), (0, 5), (5, 0)]
    assert sum(call("matmul", randn(rng, *a), randn(rng, *b)) for a in shapes for b in shapes) == 37
    assert call("matmul", randn(rng, 130, 600), randn(rng, 600, 90))
    assert call("F.linear", randn(rng, 2, 7, 30), randn(rng, 20, 30), randn(rng, 20))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("shape", [(5,), (7, 5), (2, 5, 3, 4)])
def test_cross_entropy(rng, shape, smoothing, reduction):
    def function(lib, x, target, weight):
        weight = None if weight is None else weight.detach()
        options = {"reduction": reduction, "label_smoothing": smoothing}
        return lib.nn.functional.cross_entropy(x, target, weight, **options)

    labels = rng.choice([0, 1, 4, -100][: len(shape) + 2], shape[:-1][:1] + shape[2:])
    for target in [Input(rng, labels), Input(rng, rng.random(shape), "float32")]:
        for weight in [None, Input(rng, rng.random(5), "float32")]:
            assert agree(function, randn(rng, *shape), target, weight)


def test_operators_and_views(rng):
    def function(lib, a, b):
        c = (2 - a * b) / (3 + b * b) @ -a.transpose(0, 1) + 1 / (1.5 + lib.ones(2))
        c += 1
        c *= c.sum(0, keepdim=True).detach()
        return c.unsqueeze(0).permute(2, 0, 1).reshape(-1, 2).flatten(), a > b

    assert agree(function, randn(rng, 2, 3), randn(rng, 3))
