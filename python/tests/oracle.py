"""Runs the same code on faltung and PyTorch, and compares all that comes out."""

import os

import numpy as np
import pytest
import torch

import faltung

DEVICE = os.environ.get("FALTUNG_TEST_DEVICE", "cpu")
TOLERANCES = {"float64": 1e-11, "float32": 3e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
FLOATS = list(TOLERANCES)[::-1]
DTYPES = ["bool", "uint8", "int32", "int64", *FLOATS]
SHAPES = [(), (3,), (3, 0, 2), (2, 3, 4), (4, 35)]
SPECIAL = [0.0, -0.0, 1.0, -2.5, 4.0, np.inf, -np.inf, np.nan]
ERRORS = (ValueError, TypeError, IndexError)


def dtype_name(tensor):
    return str(tensor.dtype).partition(".")[2]


def values(tensor):
    tensor = tensor.detach().cpu()
    return (tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy()


class Input:
    """An array that faltung gets as a view in a random memory order.

    PyTorch gets it in row-major order, since some of its kernels fail on others.
    """

    def __init__(self, rng, array, dtype=None):
        self.array, self.order = np.asarray(array), rng.permutation(np.ndim(array)).tolist()
        self.dtype = dtype or self.array.dtype.name

    def __repr__(self):
        return f"{self.dtype}{list(self.array.shape)}"

    def make(self, lib):
        order = self.order if lib is faltung else sorted(self.order)
        stored = lib.from_numpy(np.array(self.array.transpose(order), order="C"))
        stored = stored.to(getattr(lib, self.dtype)).to(DEVICE if lib is faltung else "cpu")
        view = stored.permute(np.argsort(order).tolist())
        return view.requires_grad_(view.dtype.is_floating_point)


def randn(rng, *shape, dtype="float32"):
    return Input(rng, rng.standard_normal(shape), dtype)


def small(rng, shape, dtype):
    """Small whole numbers, so with many ties."""
    return Input(
        rng, rng.integers(0, 2, shape) if dtype == "bool" else rng.integers(1, 5, shape), dtype
    )


def assert_same(got, want, tolerance=None):
    assert (tuple(got.shape), dtype_name(got)) == (tuple(want.shape), dtype_name(want))
    tolerance = TOLERANCES.get(dtype_name(want), 0) if tolerance is None else tolerance
    got, want = values(got), values(want)
    finite = want[np.isfinite(want)].astype("float64")
    finite = finite[np.abs(finite) < 1e30]  # what stands in for infinity sets no scale
    scale = max(1, np.sqrt(np.mean(finite**2))) if finite.size else 1
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def run(lib, function, inputs, gradients):
    """The outputs, and the gradient of each tracked input."""
    arguments = [x.make(lib) if isinstance(x, Input) else x for x in inputs]
    outputs = function(lib, *arguments)
    outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    leaves = [x for x in arguments if getattr(x, "requires_grad", False)]
    tracked = [y for y in outputs if y.requires_grad]
    if not tracked or not gradients:
        return outputs
    rng = np.random.default_rng(0)
    upstream = [randn(rng, *y.shape, dtype=dtype_name(y)).make(lib).detach() for y in tracked]
    grads = lib.autograd.grad(tracked, leaves, upstream, allow_unused=True)
    return outputs + [lib.zeros_like(x) if g is None else g for x, g in zip(leaves, grads)]


def compare(function, *inputs, gradients=True):
    """`function(lib, *inputs)` gives the same results and gradients, or both refuse it.

    Returns whether it was accepted.
    """
    try:
        expected = run(torch, function, inputs, gradients)
    except (RuntimeError, *ERRORS):
        with pytest.raises(ERRORS):
            run(faltung, function, inputs, gradients)
        return False
    results = run(faltung, function, inputs, gradients)
    assert len(results) == len(expected)
    loosest = max(TOLERANCES.get(dtype_name(x), 0) for x in expected) if expected else 0
    for got, want in zip(results, expected):
        assert_same(got, want, loosest if want.dtype.is_floating_point else 0)
    return True


def agree(function, *inputs, gradients=True):
    """`compare`, with the case named if it fails."""
    try:
        return compare(function, *inputs, gradients=gradients)
    except (Exception, pytest.fail.Exception) as error:
        raise AssertionError(f"{function.__name__} on {inputs}: {error}") from error


def call(name, *arguments, gradients=True, **keywords):
    """`agree` on the function with this dotted name, in which `F` is `nn.functional`."""

    def function(lib, *arguments):
        for part in name.replace("F.", "nn.functional.").split("."):
            lib = getattr(lib, part)
        return lib(*arguments, **keywords)

    function.__name__ = f"{name} {keywords}"
    return agree(function, *arguments, gradients=gradients)
