import itertools

import numpy as np
import pytest
import torch
from oracle import FLOATS, Input, agree, assert_same, call, randn, small, values

import faltung

BATCHES = [(4, 6), (3, 6, 5), (2, 6, 9, 11), (2, 6, 3, 4, 5), (0, 6, 4), (1, 6, 1), (3, 300, 7)]


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("training", [False, True])
def test_normalisation_with_running_statistics(rng, name, training):
    def function(lib, x, mean, var, weight, bias):
        mean, var = mean.detach().clone(), var.detach().square()
        normalise = getattr(lib.nn.functional, name)
        return normalise(x, mean, var, weight, bias, training, 0.3, 1e-3), mean, var

    for shape, dtype in itertools.product(BATCHES, ["float32", "float64"]):
        if name == "batch_norm" or (len(shape) > 2 and shape[0]):
            vectors = [randn(rng, shape[1], dtype=dtype) for _ in range(4)]
            agree(function, randn(rng, *shape, dtype=dtype), *vectors)
    x = randn(rng, 3, 6, 5)
    assert call(f"F.{name}", x, None, None, None, None, training) == training
    assert not call(f"F.{name}", x, None, None, randn(rng, 5), None, True)


def test_group_and_layer_norm(rng):
    for shape, groups in itertools.product(BATCHES[:4] + BATCHES[6:], [1, 2, 4]):
        call("F.group_norm", randn(rng, *shape), groups, randn(rng, shape[1]), randn(rng, shape[1]))
    for shape, count in itertools.product([*BATCHES, (200, 5000)], [1, 2]):
        last = shape[-count:]
        assert call("F.layer_norm", randn(rng, *shape), last, randn(rng, *last), randn(rng, *last))
    for dtype in ["int32", *FLOATS]:
        x = small(rng, (3, 4, 20), dtype)
        assert call("F.layer_norm", x, [20]) == call("F.group_norm", x, 2) == (dtype != "int32")
    assert not call("F.layer_norm", randn(rng, 3, 4), [3])
    assert call("F.layer_norm", Input(rng, [[1, np.nan, 2], [1, 2, np.inf], [1, 2, 4]]), [3])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(5,), (7, 5), (2, 5, 3, 4), (0, 5)])
def test_losses(rng, shape, reduction):
    def over_classes(lib, name, options, x, target, weight):
        weight = None if weight is None else weight.detach()
        return getattr(lib.nn.functional, name)(x, target, weight, reduction=reduction, **options)

    def binary(lib, x, target, weight):
        options = {"pos_weight": weight.detach() * 2, "reduction": reduction}
        return lib.nn.functional.binary_cross_entropy_with_logits(
            x * 20, target, weight.detach(), **options
        )

    x, chances = randn(rng, *shape), Input(rng, rng.random(shape), "float32")
    labels = Input(rng, rng.choice([0, 1, 4, -100][: len(shape) + 2], shape[:-1][:1] + shape[2:]))
    for weight in [None, Input(rng, rng.random(5), "float32")]:
        assert agree(over_classes, "nll_loss", {}, x, labels, weight)
        for target, smoothing in itertools.product([labels, chances], [0.0, 0.2]):
            assert agree(
                over_classes, "cross_entropy", {"label_smoothing": smoothing}, x, target, weight
            )
    assert agree(binary, x, chances, Input(rng, rng.random(shape[-1]), "float32"))
    assert call("F.mse_loss", x, chances, reduction=reduction)
    assert call("F.l1_loss", x, chances, reduction=reduction)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_adaptive_pooling_and_unpooling(rng, rank):
    def there_and_back(lib, x, kernel, stride):
        F = lib.nn.functional
        y, at = getattr(F, f"max_pool{rank}d")(x, kernel, stride, return_indices=True)
        unpool = getattr(F, f"max_unpool{rank}d")
        return at, unpool(y, at, kernel, stride), unpool(y, at, kernel, stride, 0, x.shape[2:])

    for _ in range(12):
        shape, size = (2, 3, *rng.integers(3, 9, rank)), rng.integers(1, 10, rank).tolist()
        assert call(f"F.adaptive_avg_pool{rank}d", randn(rng, *shape), size)
        assert call(f"F.adaptive_max_pool{rank}d", small(rng, shape[1:], "float32"), size, True)
    assert call(f"F.adaptive_avg_pool{rank}d", randn(rng, *shape), 1)
    assert agree(there_and_back, randn(rng, 2, 3, *[7] * rank), 3, 2)
    assert rank == 1 or call(f"F.avg_pool{rank}d", randn(rng, *shape), 2, divisor_override=3)


MODES = [(mode, rank) for mode in ["nearest", "nearest-exact", "area"] for rank in [1, 2, 3]]
MODES += [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]


@pytest.mark.parametrize(("mode", "rank"), MODES)
def test_interpolation(rng, mode, rank):
    for _ in range(40):
        options = {"size": rng.integers(1, 14, rank).tolist()}
        if rng.random() < 0.5:
            options = {"scale_factor": rng.choice([0.5, 0.7, 1.1, 1.6, 2, 2.2, 3], rank).tolist()}
        if "linear" in mode or "cubic" in mode:
            options["align_corners"] = rng.random() < 0.3
            options["antialias"] = rank == 2 and rng.random() < 0.5
        x = randn(rng, 2, 3, *rng.integers(2, 10, rank))
        # Where a factor rounds to the same or twice the size, PyTorch's backward pass may resample
        # by another matrix than its forward pass.
        is_adjoint = not {1.1, 2.2} & set(options.get("scale_factor", []))
        assert call("F.interpolate", x, mode=mode, gradients=is_adjoint, **options)
    assert not call("F.interpolate", x, mode=mode) and not call("F.interpolate", x, 0, mode=mode)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_pixel_on_an_edge(rng, mode, dtype):
    """PyTorch has one kernel for small pictures, and another for all else."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("PyTorch's choice depends on its compiler's fused multiply-add")
    for size, rest in itertools.product([2, 4, 6, 14, 26], [(), (1,), (130,), (1, 1)]):
        x = Input(rng, np.arange(size).reshape(1, 1, size, *[1] * len(rest)), dtype)
        for to in (22, 41, 44, 46, 47, 74, 82, 94, 110):
            assert call("F.interpolate", x, (to, *rest), mode=mode, gradients=False)
        for factor in (1.1, 1.2, 2.2, 20.5):
            assert call("F.interpolate", x, None, (factor, *rest), mode=mode, gradients=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lanczos_and_inter_area(rng, dtype):
    for _ in range(40):
        options = {"size": rng.integers(1, 14, 2).tolist()}
        if rng.random() < 0.5:
            options = {"scale_factor": rng.choice([0.5, 0.7, 1.6, 2, 3], 2).tolist()}
        x = randn(rng, 2, 3, *rng.integers(2, 12, 2), dtype=dtype)
        assert call("F.interpolate", x, mode="lanczos", antialias=True, **options)
        got, want = (
            lib.nn.functional.interpolate(x.make(lib).detach(), mode="inter-area", **options)
            for lib in (faltung, torch)
        )
        assert_same(got, want, 1e-5)
    assert not call("F.interpolate", x, 4, mode="lanczos")
    assert not call("F.interpolate", x, 4, mode="lanczos", antialias=True, align_corners=True)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [*itertools.product(["bilinear", "bicubic"], [False, True]), ("lanczos", True)],
)
def test_resized_bytes_are_within_one_level(rng, mode, antialias):
    cases = [(np.array([[[[0, 255, 0, 255], [255, 0, 255, 0]]]]), [4, 8])]
    for _ in range(30):
        pixels = 255 * rng.integers(0, 2, (1, 3, *rng.integers(2, 20, 2)))
        cases.append((pixels, rng.integers(2, 30, 2).tolist()))
    for pixels, size in cases:
        x, options = Input(rng, pixels, "uint8"), {"mode": mode, "antialias": antialias}
        got, want = (
            values(lib.nn.functional.interpolate(x.make(lib), size, **options)).astype(int)
            for lib in (faltung, torch)
        )
        assert np.abs(got - want).max() <= 1 and np.mean(got != want) < 0.01


def parts(lib, spectrum):
    return torch.view_as_real(spectrum) if lib is torch else spectrum


def whole(lib, spectrum):
    return torch.view_as_complex(spectrum.contiguous()) if lib is torch else spectrum


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_fourier_transforms(rng, norm):
    def forward(lib, x, n, dim):
        return parts(lib, lib.fft.rfft(x, n, dim, norm))

    def inverse(lib, x, n, dim):
        return lib.fft.irfft(whole(lib, x), n, dim, norm)

    for length, n, dim in itertools.product([1, 2, 7, 12, 97], [None, 5, 16, 0], [0, -1]):
        agree(forward, randn(rng, length, 3, length), n, dim)
        agree(inverse, randn(rng, length, 3, length, 2, dtype="float64"), n, dim)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("n_fft", "hop", "width"), [(16, 4, 16), (15, 5, 15), (16, 3, 11)])
def test_short_time_transforms(rng, n_fft, hop, width, center):
    def forward(lib, x, window, normalized):
        options = {"normalized": normalized, "return_complex": lib is torch}
        return parts(lib, lib.stft(x, n_fft, hop, width, window, center, **options))

    def inverse(lib, x, window, length):
        return lib.istft(whole(lib, x), n_fft, hop, width, window, center, length=length)

    window = Input(rng, rng.random(width) + 0.5, "float32")
    assert agree(forward, randn(rng, 2, 70), window, False)
    assert agree(forward, randn(rng, 70), window, True)
    for length in [None, 20]:
        assert agree(inverse, randn(rng, 2, n_fft // 2 + 1, 9, 2), window, length) == (
            center or width == n_fft
        )


def test_gradients_as_operations(rng):
    x, w, g = randn(rng, 2, 4, 8, 7), randn(rng, 6, 2, 3, 3), randn(rng, 2, 6, 4, 4)
    assert call("nn.grad.conv2d_input", (2, 4, 8, 7), w, g, 2, 1, 1, 2)
    assert call("nn.grad.conv2d_weight", x, (6, 2, 3, 3), g, 2, 1, 1, 2)
    assert not call("nn.grad.conv2d_input", (2, 4, 18, 7), w, g, 2, 1, 1, 2)

    F, G, x = faltung.nn.functional, faltung.nn.grad, x.make(faltung)
    (y, at), table, ids = (
        F.max_pool2d(x, 3, 2, return_indices=True),
        x[0, 0],
        faltung.tensor([1, 1]),
    )
    mean, rows = F.avg_pool2d(x, 3, 2, 1), F.embedding(ids, table)
    for result, source, gradient in [
        (y, x, G.max_pool_input((8, 7), y, at)),
        (mean, x, G.avg_pool_input((8, 7), mean, 3, 2, 1)),
        (rows, table, G.embedding_weight(ids, 8, rows)),
    ]:
        assert gradient.tolist() == faltung.autograd.grad(result, source, result)[0].tolist()
