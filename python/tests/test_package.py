import inspect

import numpy as np
import pytest

import faltung
import faltung.nn.functional as F


def test_in_place_changes_the_one_object():
    x = faltung.ones(2, 3)
    same, copy = x, x.clone()
    assert x.mul_(3) is x and x.cpu() is x
    assert same.sum().item() == 18 and copy.sum().item() == 6


@pytest.mark.parametrize(
    "view", [lambda x: x.permute(1, 0), lambda x: x.detach().reshape(6), lambda x: x.view(6)]
)
def test_in_place_shows_in_a_view(view):
    x = faltung.ones(2, 3)
    other = view(x)
    x.mul_(2)
    other.add_(1)
    assert x.sum().item() == other.sum().item() == 18


def test_a_leaf_changes_only_without_gradients_and_stays_a_leaf():
    x = faltung.ones(2, requires_grad=True)
    for change in (lambda: x.mul_(2), lambda: F.relu(x, inplace=True)):
        with pytest.raises(ValueError, match="no_grad"):
            change()
    with faltung.no_grad():
        x.mul_(3)
    assert faltung.autograd.grad((x * x).sum(), x)[0].numpy().tolist() == [6, 6]


X, W = faltung.ones(1, 2, 5), faltung.ones(3, 2, 3)


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (ValueError, "conv1d: the stride must be positive", lambda: F.conv1d(X, W, stride=0)),
        (ValueError, "conv1d: padding must be .* not negative", lambda: F.conv1d(X, W, padding=-1)),
        (ValueError, "overflows", lambda: F.conv1d(X, W, padding=2**70)),
        (TypeError, "conv1d: weight must be a tensor", lambda: F.conv1d(X, W.numpy())),
        (TypeError, "conv1d: weight is missing", lambda: F.conv1d(X)),
        (TypeError, "conv1d: it has no parameter strides", lambda: F.conv1d(X, W, strides=1)),
        (TypeError, "ndarray'>; faltung.from_dlpack converts it", lambda: F.conv1d(X.numpy(), W)),
        (TypeError, "the input is f32, but the weight is f64", lambda: F.conv1d(X, W.double())),
        (TypeError, "unsupported operand", lambda: X + "1"),
        (TypeError, "complex128", lambda: faltung.from_numpy(np.zeros(1, complex))),
        (TypeError, "add: other must be a tensor", lambda: X + np.ones(5)),
        (TypeError, "mul: input must be a tensor", lambda: np.ones(5) * X),
        (TypeError, "bool cannot be subtracted", lambda: (X > 0).sub(X > 0, alpha=2)),
        (ValueError, "u8 cannot hold 300", lambda: faltung.full([2], 300, dtype=faltung.uint8)),
        (ValueError, "from 0 to 255", lambda: faltung.tensor([300], dtype=faltung.uint8)),
        (ValueError, "f16 cannot hold", lambda: X.half().masked_fill(X > 0, -1e9)),
        (ValueError, "holds only the numbers", lambda: faltung.tensor([np.nan], faltung.int64)),
        (IndexError, "index 1 is out of range", lambda: X.__setitem__(1, 1)),
        (IndexError, "sum: dimension 3 is out of range", lambda: X.sum(3)),
        (IndexError, f"dimension {-(2**63)} is out", lambda: faltung.fft.irfft(X, dim=-(2**63))),
        (MemoryError, "ones: cannot allocate", lambda: faltung.ones(2**55)),
    ],
)
def test_errors_are_ordinary(error, message, action):
    with pytest.raises(error, match=message):
        action()


def test_functions_describe_themselves():
    assert str(inspect.signature(F.linear)) == "(input, weight, bias=None)"
    assert faltung.sum.__doc__ == "The sum over `dim`, or over all elements."


def test_no_grad_in_all_its_forms():
    @faltung.no_grad()
    def generate():
        yield faltung.is_grad_enabled()

    mode = faltung.no_grad()
    with mode, mode:
        assert not faltung.is_grad_enabled()
    assert [(inside, faltung.is_grad_enabled()) for inside in generate()] == [(False, True)]
    assert not faltung.no_grad(faltung.is_grad_enabled)()
