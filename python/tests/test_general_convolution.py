"""`conv_general_dilated` against JAX."""

import jax
import numpy as np
import pytest

import faltung
import faltung.nn.functional as F

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


def shuffled(rng, letters):
    return "".join(rng.permutation(list(letters)))


def random_case(rng, rank):
    axes, groups = "DHW"[-rank:], int(rng.choice([1, 2, 3]))
    features, batches = (groups, 1) if rng.random() < 0.6 else (1, groups)
    specs = tuple(shuffled(rng, letters + axes) for letters in ["NC", "OI", "NC"])
    lhs = {"N": 2 * batches, "C": 2 * features, **dict(zip(axes, rng.integers(7, 11, rank)))}
    rhs = {"O": 3 * groups, "I": 2, **dict(zip(axes, rng.integers(1, 4, rank)))}
    strides, gaps, dilation = (
        rng.choice(of, rank).tolist() for of in ([1, 1, 2, 3], [1, 2, 4], [1, 2])
    )
    padding = [tuple(pair) for pair in rng.integers(-1, 5, (rank, 2)).tolist()]
    if rng.random() < 0.3:
        padding, gaps = str(rng.choice(["SAME", "VALID"])), None
    operands = (
        rng.standard_normal([sizes[x] for x in spec]) for sizes, spec in zip([lhs, rhs], specs)
    )
    return *operands, (strides, padding, gaps, dilation, specs, features, batches)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_values_and_gradients(rng, rank):
    for _ in range(25):
        x, w, options = random_case(rng, rank)
        want, backward = jax.vjp(
            lambda x, w, o=options: jax.lax.conv_general_dilated(x, w, *o), x, w
        )
        upstream = rng.standard_normal(want.shape)
        operands = [faltung.tensor(operand, requires_grad=True) for operand in (x, w)]
        got = F.conv_general_dilated(*operands, *options)
        results = [got.detach(), *faltung.autograd.grad(got, operands, faltung.tensor(upstream))]
        for got, expected in zip(results, [want, *backward(upstream)]):
            np.testing.assert_allclose(
                got.numpy(), expected, atol=1e-11, err_msg=str(options), strict=True
            )


def test_inserted_zeros_are_not_multiplied():
    x, w = faltung.ones(1, 1, 3), faltung.tensor([[[np.inf, 1.0]]])
    for stride in [1, 3]:
        y = F.conv_general_dilated(x, w, [stride], "VALID", [2])
        assert y.tolist() == [[[np.inf, 1, np.inf, 1][::stride]]]


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ('"NCX" must have the letters', {"dimension_numbers": ("NCX", "OIW", "NCW")}),
        ("batch_groups must divide", {"batch_group_count": 2}),
        ("input dilation must be positive", {"lhs_dilation": [0]}),
    ],
)
def test_errors(message, options):
    with pytest.raises(ValueError, match=message):
        F.conv_general_dilated(
            faltung.ones(3, 2, 5), faltung.ones(4, 2, 3), [1], "VALID", **options
        )
