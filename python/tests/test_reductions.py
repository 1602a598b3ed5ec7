import itertools

import numpy as np
import pytest
from oracle import DTYPES, SHAPES, Input, agree, call, randn, small

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")
SEVERAL = ["sum", "mean", "amax", "amin", "var", "std", "logsumexp", "any", "all"]
SINGLE = ["prod", "max", "min", "argmax", "argmin"]
ODD = [[1, np.nan, 3, np.nan], [4, 4, -np.inf, 0], [-np.inf] * 4, [np.inf, 0, 0, 2], [2, 2, 2, 2]]


@pytest.mark.parametrize("name", SEVERAL + SINGLE)
def test_reductions(rng, name):
    dims = [0, -1, 1, 3] + [(0, 2), (0, 1, 2), (1, -2)] * (name in SEVERAL)
    for shape in SHAPES + [(300, 5, 40), (2, 1500, 1)] * (name != "prod"):
        for dim, keepdim in itertools.product(dims, [False, True]):
            call(name, small(rng, shape, "float32"), dim=dim, keepdim=keepdim)
        if name != "logsumexp":
            call(name, small(rng, shape, "float64"))
    for dtype in DTYPES[name.startswith("arg") :]:
        call(name, small(rng, (3, 4), dtype), 1)
    assert call(name, Input(rng, ODD), 1, gradients=name not in ("prod", "var", "std"))


def test_edges_of_statistics(rng):
    assert call("max", Input(rng, ODD)) and call("min", Input(rng, ODD[1:]))
    assert call("mean", randn(rng, 2, 3), axis=0, keepdims=True)
    assert call("prod", Input(rng, [[0.0, 2, 3], [0, 0, 3]]), 1)
    assert call("std", Input(rng, ODD[-1], "float32"))
    assert call("var", randn(rng, 4, 5), 1, correction=2) and call("std", randn(rng, 5), 0, False)
    far = rng.standard_normal((5000, 3)) + 1e4
    far[0] = 0
    assert call("var", Input(rng, far, "float32"), 0, gradients=False)
    assert agree(lambda lib, x: x.sum(0, dtype=lib.float64), small(rng, (3, 2), "int32"))


@pytest.mark.parametrize("p", [2, 1, 0, 3, 0.5, -1, np.inf, -np.inf])
def test_norms(rng, p):
    for dim in [None, 1, (0, 2)]:
        assert call("norm", randn(rng, 3, 4, 5), p, dim, gradients=p != 0)
    assert call("norm", Input(rng, [[0.0, 0], [0, 2]]), p, 1, gradients=p > 0)
    assert call("F.normalize", randn(rng, 3, 4), p, gradients=p != 0)


def test_running_sums(rng):
    for shape, dim in itertools.product([*SHAPES, (40, 300)], [0, -1, 1]):
        call("cumsum", randn(rng, *shape), dim)
    for dtype in DTYPES:
        assert call("cumsum", small(rng, (3, 4), dtype), 1)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting(rng, descending):
    ties = [small(rng, shape, dtype) for shape in SHAPES for dtype in DTYPES]
    for x, dim in itertools.product(
        [*ties, Input(rng, ODD), Input(rng, [0.0, -0.0, 0.0])], [0, -1]
    ):
        assert call("sort", x, dim=dim, descending=descending, stable=True)
        assert call("argsort", x, dim=dim, descending=descending, stable=True)
    for k in [0, 1, 7, 50, 51]:
        assert call("topk", randn(rng, 3, 50, 2), k, 1, descending) == (k <= 50)


def test_products(rng):
    shapes = [(), (5,), (5, 5), (70, 5), (5, 33), (3, 5, 5), (2, 1, 5, 5), (0, 5), (5, 0)]
    assert sum(call("matmul", randn(rng, *a), randn(rng, *b)) for a in shapes for b in shapes) == 37
    for dtype in DTYPES[1:]:
        assert call("matmul", small(rng, (2, 3, 4), dtype), small(rng, (4, 5), dtype))
    assert call("matmul", randn(rng, 130, 600), randn(rng, 600, 90))
    assert call("F.linear", randn(rng, 2, 7, 30), randn(rng, 20, 30), randn(rng, 20))
