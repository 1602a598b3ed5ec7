"""Scans, determinants, scatters, einsum and attention."""

import itertools

import numpy as np
import pytest
from oracle import DTYPES, SHAPES, Input, call, randn, small


@pytest.mark.parametrize("name", ["cumprod", "logcumsumexp"])
def test_running_totals(rng, name):
    for shape, dim in itertools.product(SHAPES, [0, -1]):
        assert call(name, randn(rng, *shape, dtype="float64"), dim)
    assert call(name, randn(rng, 5, 9), 1) and not call(name, randn(rng, 5), 1)
    assert call(name, Input(rng, rng.integers(0, 4, (9, 6)), "float64"), 1)


def test_running_totals_of_other_values(rng):
    for dtype in DTYPES:
        assert call("cumprod", small(rng, (2, 4), dtype), 1)
    extremes = [[-np.inf, -np.inf, 1, 900], [0, np.inf, np.inf, 1], [0, np.nan, 1, 2]]
    assert call("logcumsumexp", Input(rng, extremes), 1, gradients=False)


def test_det(rng):
    for shape in [(1, 1), (2, 2), (3, 2, 4, 4), (9, 9), (0, 3, 3), (2, 0, 0)]:
        assert call("det", randn(rng, *shape, dtype="float64"))
    assert call("det", randn(rng, 5, 3, 3))
    assert call("det", Input(rng, [[[1.0, 2], [2, 4]], [[0, 0], [0, 0]]]), gradients=False)
    assert not call("det", randn(rng, 2, 3)) and not call("det", small(rng, (2, 2), "int64"))


def test_scatter(rng):
    x = randn(rng, 4, 5, 3)
    for shape in [(4, 5, 3), (2, 3, 1), (4, 0, 3)]:
        index = Input(rng, rng.random(shape).argsort(1))
        assert call("scatter", x, -2, index, randn(rng, *shape))
        assert call("scatter", x, 1, index, 2.5) and call("scatter", x, 1, index, value=1)
    for dtype in DTYPES:
        target, source = small(rng, (4,), dtype), small(rng, (2,), dtype)
        assert call("scatter", target, 0, Input(rng, [3, 1]), source)
    assert call("scatter", randn(rng), 0, Input(rng, 0), randn(rng))
    for index in [[4], [-1], [[0]], [0, 1, 2]]:
        assert not call("scatter", randn(rng, 4), 0, Input(rng, index), randn(rng, 2))


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce(rng, reduce, include_self):
    def agrees(x, dim, shape, source, **keywords):
        index = Input(rng, rng.integers(0, 4, shape))
        keywords["include_self"] = include_self
        return call("scatter_reduce", x, dim, index, source, reduce, **keywords)

    x = randn(rng, 4, 5, 3, dtype="float64")
    for dim, shape in [(0, (19, 5, 3)), (-2, (2, 3, 1)), (1, (4, 1, 3)), (1, (4, 0, 3))]:
        assert agrees(x, dim, shape, randn(rng, *shape, dtype="float64"))
    for dtype in ["int32", "int64", "float32"]:
        x, source = (Input(rng, rng.integers(-2, 3, (6, n)), dtype) for n in [5, 7])
        # PyTorch lets an element that is left out share the gradient of a tie.
        gradients = include_self or reduce not in ("amax", "amin")
        assert agrees(x, 1, (6, 7), source, gradients=gradients)
    special = Input(rng, rng.choice([np.nan, np.inf, -np.inf, 1, 2, 3], (9, 6)))
    assert agrees(randn(rng, 9, 4, dtype="float64"), 1, (9, 6), special, gradients=False)


EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    " b i j , b j k -> k b i ": [(5, 2, 3), (5, 3, 4)],
    "ji": [(2, 3)],
    "aB,Bc,A": [(2, 3), (3, 4), (5,)],
    "ii": [(3, 3)],
    "ijiji->ji": [(3, 2, 3, 2, 3)],
    "i,j": [(2,), (3,)],
    "i,i": [(4,), (4,)],
    ",i->": [(), (3,)],
    "ij,ij->ij": [(1, 3), (2, 1)],
    "ij,jk": [(2, 1), (3, 4)],
    "...ij,...jk": [(5, 1, 2, 3), (4, 3, 2)],
    "i...j,j->...i": [(2, 3, 4, 5), (5,)],
    "...i->i": [(2, 3, 4)],
    "i->...i": [(2,)],
    "bn,anm,bm->ba": [(2, 5), (3, 5, 4), (2, 4)],
    "ab,cd,bc,da->": [(2, 3), (4, 5), (3, 4), (5, 2)],
    "ij,jk->ki": [(2, 0), (0, 3)],
    "ii->i": [(0, 0)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(rng, equation):
    shapes = EQUATIONS[equation]
    assert call("einsum", equation, *(randn(rng, *shape) for shape in shapes))
    assert call("einsum", equation, *(small(rng, shape, "int64") for shape in shapes))


def test_bad_equations(rng):
    for equation in ["ij", "ij,kj", "ii,jk", "ijk,jk", "ij,jk->ii", "ij,jk->z", "i.,jk", "ij,j1"]:
        assert not call("einsum", equation, randn(rng, 2, 3), randn(rng, 3, 4))


def test_attention(rng):
    name = "F.scaled_dot_product_attention"
    inputs = randn(rng, 2, 4, 3, 8), randn(rng, 2, 4, 5, 8), randn(rng, 2, 4, 5, 6)
    assert call(name, *inputs) and call(name, *inputs, is_causal=True, scale=0.7)
    assert call(name, *inputs, randn(rng, 4, 1, 5)) and not call(name, *inputs, randn(rng, 5, 3))
    seen = rng.random((3, 5)) < 0.6
    seen[1] = False
    assert call(name, *inputs, Input(rng, seen))
    shared = randn(rng, 2, 2, 5, 8), randn(rng, 2, 2, 5, 6)
    assert call(name, inputs[0], *shared, enable_gqa=True) and not call(name, inputs[0], *shared)
    assert call(name, randn(rng, 3, 8), randn(rng, 5, 8), randn(rng, 5, 1))
    assert call(name, *inputs, dropout_p=1.0)
