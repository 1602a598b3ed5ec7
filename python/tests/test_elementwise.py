import itertools

import numpy as np
import pytest
from oracle import DTYPES, SHAPES, SPECIAL, Input, agree, call, randn, small

BINARY = "add sub mul div pow fmod remainder floor_divide eq ne lt le gt ge".split()
OF_TENSORS = "maximum minimum logical_and logical_or logical_xor".split()
UNARY = """neg abs sign square sqrt rsqrt reciprocal exp log log1p sin cos tan tanh sigmoid erf
    floor ceil round nan_to_num isnan isfinite logical_not relu F.relu6 F.leaky_relu F.elu F.gelu
    F.silu F.hardswish F.hardsigmoid F.mish F.softplus asin acos atan sinh cosh asinh acosh atanh
    expm1""".split()


@pytest.mark.parametrize("name", BINARY + OF_TENSORS)
def test_promotion(rng, name):
    for first, second, shape in itertools.product(DTYPES, DTYPES, [(3,), ()]):
        # PyTorch has no gradient for these two.
        gradients = name != "floor_divide" and (name, second) != ("pow", "bool")
        call(name, small(rng, (2, 1), first), small(rng, shape, second), gradients=gradients)
    for dtype, number in itertools.product(DTYPES[1:], [3, 2.5] * (name in BINARY)):
        call(name, small(rng, (4,), dtype), number, gradients="floor" not in name)


@pytest.mark.parametrize("name", BINARY + OF_TENSORS)
def test_pairs_of_special_values(rng, name):
    a, b = (Input(rng, x, "float64") for x in np.meshgrid(SPECIAL, SPECIAL))
    assert call(name, a, b, gradients=name not in ("floor_divide", "pow", "fmod", "remainder"))
    assert call(name, randn(rng, 70, 1, 33), randn(rng, 5, 33), gradients="floor" not in name)
    assert not call(name, randn(rng, 2), randn(rng, 3))


def test_powers_at_zero(rng):
    base, exponent = (Input(rng, x) for x in np.meshgrid([0.0, 2.0], [0.0, 1.0, 2.5, -1.0]))
    assert call("pow", base, exponent)
    for number in [0, 1, 2, 3, 0.5, -0.5, -1, -2]:
        assert call("pow", base, number)
    assert call("pow", 2, exponent)


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide", "pow"])
def test_integers_with_signs_and_zeros(rng, name):
    a, b = (Input(rng, x) for x in np.meshgrid([-7, -1, 0, 1, 7, 2**62], [-3, -1, 1, 2, 65]))
    assert call(name, a, b)
    assert call(name, a, Input(rng, [0])) == (name == "pow")
    assert call("div", a, b, rounding_mode="trunc")
    assert not call("pow", a, -1)


@pytest.mark.parametrize("name", ["and", "or", "xor", "left_shift", "right_shift"])
def test_bits(rng, name):
    name = f"bitwise_{name}"
    for first, second in itertools.product([*DTYPES[:4], "float32"], DTYPES[:4]):
        call(name, small(rng, (5, 1), first), small(rng, (4,), second))
        call(name, small(rng, (5,), first), 3)
        call("bitwise_not", small(rng, (5,), first))
    pairs = np.meshgrid([-128, -7, 0, 1, 201], [-1, 0, 1, 7, 8, 31, 32, 63, 64])
    for dtype in DTYPES[1:4]:
        assert call(name, *(Input(rng, x.astype(dtype)) for x in pairs))


def test_operators_on_bits(rng):
    def function(lib, a, b):
        return (a & b | 8) ^ ~a, a << b, 100 >> b

    assert agree(function, small(rng, (2, 3), "int32"), small(rng, (3,), "int64"))


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_element(rng, name):
    # PyTorch's slope of hardsigmoid is a sixth in float32, whatever the dtype.
    exact = {dtype: (name, dtype) != ("F.hardsigmoid", "float64") for dtype in DTYPES}
    for dtype in DTYPES:
        call(name, small(rng, (2, 3), dtype), gradients=exact[dtype])
    for shape in SHAPES:
        assert call(name, randn(rng, *shape))
    for dtype in ["float32", "float64"]:
        assert call(
            name,
            Input(rng, [0.0, -0.0, 0.5, 1.5, 2.5, 3, -3, 6, 30, -30, 1e-20], dtype),
            gradients=exact[dtype],
        )
        # What PyTorch's GELU makes of infinity, and its gradients make of NaN, depends on the kernel.
        assert call(
            name, Input(rng, SPECIAL[: 5 if "gelu" in name else None], dtype), gradients=False
        )


def test_options_of_activations(rng):
    x = randn(rng, 4, 6, 5)
    assert call("F.gelu", x, approximate="tanh") and not call("F.gelu", x, approximate="fast")
    assert call("F.leaky_relu", x, -0.3) and call("F.elu", x, 0.4) and call("F.softplus", x, 3, 2)
    assert call("F.glu", x, 1) and not call("F.glu", x)
    assert call("F.prelu", x, randn(rng, 6)) and call("F.prelu", x, randn(rng, 1))
    assert not call("F.prelu", x, randn(rng, 5))
    assert call("round", x, decimals=1)
    assert call("nan_to_num", Input(rng, SPECIAL), 1.0, 2.0, 3.0)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(rng, name):
    for shape, dim in itertools.product([*SHAPES, (5, 3000)], [0, -1, 1]):
        call(name, randn(rng, *shape), dim)
    for dtype in DTYPES:
        call(name, small(rng, (3, 20), dtype), 1)
    assert call(name, Input(rng, rng.choice([-np.inf, np.nan, *range(30)], (9, 20)), "float32"), 1)


def test_limits_and_masks(rng):
    x, low, high = (small(rng, shape, "float32") for shape in [(6, 5), (5,), (6, 1)])
    for limits in [(low, high), (low, None), (None, high), (2, 3), (3, 2.5), (None, 2)]:
        assert call("clamp", x, *limits)
    assert call("clamp", small(rng, (5,), "int32"), 1.5, 3) and not call("clamp", x)
    assert call("clamp", Input(rng, SPECIAL), -1, 1)
    mask = Input(rng, rng.random(5) < 0.5)
    for dtype in DTYPES:
        assert call("masked_fill", small(rng, (2, 5), dtype), mask, 1)
        assert call("where", mask, small(rng, (2, 1), dtype), low)
    assert not call("where", low, x, x) and not call("masked_fill", x, mask, low)


def test_casts(rng):
    for source, target in itertools.product(DTYPES, DTYPES):
        assert agree(
            lambda lib, x, to: x.to(getattr(lib, to)), small(rng, (19, 35), source), target
        )


def test_operators(rng):
    def function(lib, a, b):
        c = (2 - a * b) / (3 + b**2) @ -abs(a).T + 1 / (1.5 + 2 ** lib.ones(2)) % 0.2
        c += 1
        c *= c.sum(0, keepdim=True).detach()
        return c, (a > b) & ~(a < 0) | (b == b) ^ True

    assert agree(function, randn(rng, 2, 3), randn(rng, 3))
