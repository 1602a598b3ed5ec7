import itertools

import numpy as np
import pytest
from oracle import DTYPES, SHAPES, Input, agree, call, randn, small

import faltung

CALLS = {
    "reshape": [((-1,),), ((2, -1),), ((0, -1),), ((),)],
    "flatten": [(), (1,), (1, 0), (0, -2)],
    "squeeze": [(), (0,), (-1,), (5,)],
    "unsqueeze": [(0,), (-1,), (4,)],
    "transpose": [(0, -1), (1, 2)],
    "permute": [((2, 0, 1),), ((),), ((0, 0, 1),)],
    "narrow": [(0, 1, 1), (-1, -2, 2), (0, 2, 0), (0, 1, 9)],
    "select": [(0, -1), (-1, 1), (0, 9)],
    "flip": [((0,),), ((0, -1),)],
    "roll": [(2,), (-4, 0), ((1, 7), (0, -1)), ((1, 2), 0)],
    "split": [(2,), (3, -1), ([1, 1],), (0,)],
    "chunk": [(2,), (3, -1), (9,), (0,)],
    "unbind": [(), (-1,)],
    "tril": [(), (-1,)],
    "triu": [(), (2,)],
    "clone": [()],
    "nonzero": [()],
}


@pytest.mark.parametrize("name", CALLS)
def test_shapes(rng, name):
    cases = itertools.product([*SHAPES, (2, 1, 4)], CALLS[name], ["float32", "uint8"])
    assert sum(call(name, small(rng, shape, dtype), *rest) for shape, rest, dtype in cases)


def test_methods(rng):
    x = randn(rng, 3, 1, 4)
    assert agree(lambda _, x: (x.repeat(2, 1, 3, 2), x.expand(2, -1, 5, 4), x.contiguous()), x)
    assert not agree(lambda _, x: x.repeat(2), x) and not agree(lambda _, x: x.expand(4, 1, 4), x)
    assert call("F.pixel_shuffle", randn(rng, 2, 12, 3, 2), 2)
    assert not call("F.pixel_shuffle", randn(rng, 2, 6, 3, 2), 2)


@pytest.mark.parametrize("name", ["cat", "stack"])
def test_joining(rng, name):
    def join(lib, dim, *tensors):
        return getattr(lib, name)(tensors, dim)

    shapes = [(), (0,), (2,), (2, 3), (4, 3), (2, 0)]
    for a, b, dim in itertools.product(shapes, shapes, [0, -1, 2]):
        if (a, b) != ((0,), (0,)):
            agree(
                join,
                dim,
                randn(rng, *a),
                randn(rng, *b, dtype="float64"),
                gradients=(0,) not in (a, b),
            )
    assert agree(join, 1, small(rng, (2, 3, 4), "bool"), small(rng, (2, 3, 4), "int32"))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(rng, mode):
    for pad in [(1, 2, 3, 0), (0, 0, 0, 0), (-1, 2, 1, -1), (4, 0, 0, 0), (6, 0, 0, 0), (1, 2, 3)]:
        call("F.pad", randn(rng, 2, 3, 4, 5), pad, mode)
    assert call("F.pad", small(rng, (1, 2, 4), "float32"), (1, 1), mode, 2.0) == (
        mode == "constant"
    )


def test_results_without_any_of_the_input_stay_tracked(rng):
    def joined(lib, empty, shape):
        return lib.cat([lib.ones(shape), empty]), lib.cat([empty.detach(), empty])

    for shape, pad in [((3,), (2, -3)), ((3,), (-3, 0)), ((0,), (1, 1)), ((2, 3), (1, -3, -2, 1))]:
        assert call("F.pad", randn(rng, *shape), pad)
    assert agree(joined, randn(rng, 0), (2,)) and agree(joined, randn(rng, 0), (2, 3))


KEYS = [
    1,
    (-1, slice(1, None, 2)),
    (..., None, slice(-9, 9)),
    (slice(3, 1),),
    ([2, 0, -1],),
    (slice(None), [[0], [3]], [1, 4]),
    ([0, 1], slice(None), [4, -5]),
    (1, ..., [1, 1]),
    (np.array([True, False, True]), None),
    (slice(None), np.arange(20).reshape(4, 5) % 3 == 0),
    ([],),
    3,
    ([0, 3],),
    (0, 0, 0, 0),
    slice(None, None, -1),
    (np.array([True, False]),),
]


def test_indexing(rng):
    accepted = [agree(lambda _, x, key: x[key], randn(rng, 3, 4, 5), key) for key in KEYS]
    assert accepted == [True] * 11 + [False] * 5
    assert call("slice_scatter", randn(rng, 3, 7), randn(rng, 3, 2), 1, -5, 6, 2)
    assert not call("slice_scatter", randn(rng, 3, 7), randn(rng, 3, 1), 1, 0, 2)


def test_assignment(rng):
    def assign(_, x, key, value):
        y = x * 1
        y[key] = value
        return y

    x = randn(rng, 3, 4, 5)
    for key in [*KEYS, (), (1, slice(None, None, 2), -1), (..., None, slice(1, 3)), (slice(2, 1),)]:
        agree(assign, x, key, 7)
    for key, shape in [
        ((1, slice(1, None, 2)), (1, 2, 5)),
        ((..., 2), (4,)),
        (([2, 0], slice(None), [1, 4]), (2, 4)),
        (np.array([True, False, True]), (4, 1)),
    ]:
        assert agree(assign, x, key, randn(rng, *shape))
    assert not agree(assign, x, 0, randn(rng, 2))


def test_gathering_and_scattering(rng):
    x = randn(rng, 4, 5, 3)
    for dim, shape in itertools.product(
        [0, -2], [(4, 5, 3), (2, 3, 1), (4, 0, 3), (9, 5, 3), (4, 5)]
    ):
        index = Input(rng, rng.integers(0, 4, shape))
        call("gather", x, dim, index)
        call("scatter_add", x, dim, index, randn(rng, *shape))
    for values in [[2, 0, 2], [], 1, [0, 5], [-1]]:
        index = Input(rng, np.array(values, "int64"))
        call("index_select", x, 1, index)
        call("index_add", x, 1, index, randn(rng, 4, np.size(values), 3), alpha=2)
    for dtype in DTYPES:
        assert call(
            "masked_select", small(rng, (3, 1), dtype), Input(rng, rng.random((3, 4)) < 0.5)
        )
        assert call("gather", small(rng, (3, 2), dtype), 0, Input(rng, [[2, 1]]))
    assert call("gather", randn(rng), 0, Input(rng, 0))
    for classes in [-1, 7, 2]:
        assert call("F.one_hot", Input(rng, [[0, 4], [2, 2]]), classes) == (classes != 2)


def test_embedding(rng):
    ids = Input(rng, rng.integers(0, 6, (3, 7)))
    for dtype, padding_idx in itertools.product(DTYPES[4:], [None, 2, -1]):
        assert call("F.embedding", ids, small(rng, (6, 4), dtype), padding_idx)
    with pytest.raises(IndexError, match="embedding: the index 6 is out of range"):
        faltung.nn.functional.embedding(faltung.tensor([6]), faltung.ones(6, 4))


def test_creation(rng):
    for arguments in [
        (5,),
        (0,),
        (2, 11, 3),
        (5, -1, -2),
        (0, 1, 0.1),
        (1.5, 4),
        (0, 5, 0),
        (5, 0),
    ]:
        call("arange", *arguments)
    for arguments in [(0, 1, 7), (3, -2, 1), (0, 1, 0), (0, 1, -1)]:
        call("linspace", *arguments)
    assert call("eye", 3) and call("eye", 2, 4) and call("zeros", 2, 0) and call("ones", (3,))
    assert all(call("full", (2,), value) for value in [True, 3, 2.5])
    assert all(call("hann_window", n, periodic) for n in [0, 1, 6] for periodic in [False, True])
    for dtype in DTYPES:
        x = small(rng, (2, 3), dtype)
        assert call("zeros_like", x) and call("ones_like", x) and call("full_like", x, 1)
    for indexing in ["ij", "xy"]:
        assert call("meshgrid", randn(rng, 2), randn(rng, 3), randn(rng), indexing=indexing)


def test_random_numbers():
    def draw():
        generator = faltung.Generator().manual_seed(1)
        return [
            faltung.rand(3, generator=generator).tolist(),
            faltung.randint(10, (4,), generator=generator).tolist(),
            faltung.randperm(5, generator=generator).tolist(),
        ]

    assert draw() == draw() and sorted(draw()[2]) == list(range(5))
    faltung.manual_seed(0)
    weights = faltung.tensor([1.0, 0.0, 3.0])
    repeated = weights.multinomial(20_000, True).numpy()
    firsts, seconds = weights.expand(20_000, 3).multinomial(2).numpy().T
    for drawn in (repeated, firsts, 2 - seconds):
        np.testing.assert_allclose(np.bincount(drawn) / 20_000, [0.25, 0, 0.75], atol=0.012)
    kept = faltung.nn.functional.dropout(faltung.ones(100_000), 0.2).numpy()
    assert set(kept) == {0, 1.25} and abs(kept.mean() - 1) < 0.007
