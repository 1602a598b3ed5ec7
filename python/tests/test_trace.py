"""Traced functions against themselves, in faltung and in ONNX Runtime, at other batch sizes."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest

import faltung as ft
import faltung.nn.functional as F
from faltung import nn


def check(function, tmp_path, *shapes, example=1, batches=(1, 4, 9), **options):
    """Each shape leaves out the batch. Gives the file."""
    ft.manual_seed(0)

    def inputs(batch):
        return [ft.randn(batch, *shape) for shape in shapes]

    traced = ft.jit.trace(function, inputs(example), **options)
    path = tmp_path / "traced.onnx"
    traced.save_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    for given in map(inputs, batches):
        feed = {port.name: x.numpy().copy() for port, x in zip(session.get_inputs(), given)}
        theirs, ours = session.run(None, feed), traced(*given)
        with ft.no_grad():
            expected = function(*given)
        for want, *results in zip(listed(expected), listed(ours), theirs, strict=True):
            for result in results:
                np.testing.assert_allclose(result, want.detach(), 1e-4, 2e-5, strict=True)
    return onnx.load(path)


def listed(result):
    return [result] if isinstance(result, ft.Tensor) else list(result)


def evaluating(module):
    for name, buffer in module.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
    return module.eval()


def written(x):
    y = x * 2
    y[:, 1:3] = x[:, :2].sigmoid()
    y[..., 0] += 1
    y[:, 0].mul_(x[:, 3])
    canvas = ft.zeros(len(x), 6, 5, 6)
    canvas[:, 1::2] = x[:, :3]
    return y, canvas


def in_place(x):
    y = x + 1
    view = y.flatten(1)
    y += x
    F.relu(y, inplace=True)
    return view, y.clone().zero_(), y.clone().copy_(x[:, :1])


class Doubled(ft.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


ft.manual_seed(0)
TOKEN, MATRIX, KERNEL = ft.randn(1, 1, 5, 6), ft.randn(6, 3), ft.randn(4, 4, 3, 3)
UNARY = """abs sign floor ceil round neg square exp expm1 sin cos tan atan tanh sigmoid erf relu sinh
    cosh asinh reciprocal isnan isfinite nan_to_num clone contiguous double long bool""".split()
ACTIVATIONS = "relu6 leaky_relu elu gelu silu mish hardswish hardsigmoid softplus softsign".split()
COMPARISONS = "eq ne lt le gt ge maximum minimum fmod remainder floor_divide".split()

# Each takes [batch, 4, 5, 6].
FUNCTIONS = {
    "unary": lambda x: [getattr(x.clamp(-1.4, 1.4), name)() for name in UNARY],
    "positive": lambda x: [f(x.abs() + 0.1) for f in (ft.log, ft.sqrt, ft.rsqrt, ft.log1p)],
    "spread of the whole batch": lambda x: [x / x.std(), x.var()],
    "halves and small numbers": lambda x: ((x.abs() + 1).half() * 1000 / 70000).float(),
    "uneven nearest": lambda x: F.interpolate(x[:, :1, :1, :2], size=(3, 82)),
    "padding beyond the kernel": lambda x: F.max_pool2d(x, 2, 2, 1, dilation=2, ceil_mode=True),
    "near zero": lambda x: [f(x * 1e-9) * 1e9 for f in (ft.expm1, ft.log1p)],
    "activations": lambda x: [getattr(F, name)(4 * x) for name in ACTIVATIONS],
    "activations with options": lambda x: [
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        F.prelu(x, TOKEN[0, 0, :4, 0]),
        F.glu(x, 1),
    ],
    "binary": lambda x: [getattr(x, name)(x.flip(1).abs() + 0.5) for name in COMPARISONS],
    "numbers": lambda x: [1 - x, 2 / (x.abs() + 1), x**2, x.abs() ** 1.7, 2**x, x.add(x, alpha=3)],
    "integers": lambda x: [
        f((9 * x).long(), divisor)
        for f in (ft.floor_divide, ft.remainder, ft.fmod, ft.bitwise_and, ft.add, ft.div)
        for divisor in (3, -2)
    ],
    "bytes": lambda x: [(x.abs() * 50).byte() + 200, (x.abs() * 50).byte().amax(1)],
    "logic": lambda x: [
        (x > 0) & (x < 1),
        ~(x > 0) | (x > 1),
        (x > 0) ^ (x > 1),
        (x > 0) < (x > 1),
    ],
    "choices": lambda x: [
        ft.where(x > 0, x, 0.5),
        x.masked_fill(x < 0, 7),
        x.tril(),
        x.clamp(min=0),
    ],
    "reductions": lambda x: [
        f(x, dim, keepdim=keep)
        for f in (ft.sum, ft.mean, ft.amax, ft.amin, ft.argmax, ft.argmin, ft.prod, ft.logsumexp)
        for dim, keep in ((0, False), (1, True), (-1, False))
    ],
    "statistics": lambda x: [x.var((2, 3)), x.std(1), x.norm(dim=1), F.normalize(x), x.max()],
    "counts": lambda x: [(x > 0).sum(1), (x > 0).any(2), (x > -2).all(), x.argmax()],
    "orders": lambda x: [*x.max(1), *x.topk(2, 2), *x.sort(3), x.cumsum(2), *x.sort(0, True)],
    "softmax": lambda x: [x.softmax(1), x.log_softmax(-1), x.softmax(0)],
    "shapes": lambda x: [
        x.view(len(x), -1),
        x.reshape(len(x) * 4, 30),
        x.permute(0, 2, 3, 1).flatten(0, 2),
        x.unsqueeze(1).expand(-1, 2, -1, -1, -1),
        x.repeat(2, 1, 1, 2),
        x.repeat_interleave(2, 1),
        x.roll(2, 2),
        x.diagonal(1, 2, 3),
        F.pixel_shuffle(x, 2),
        F.unfold(x, 3, padding=1),
    ],
    "parts": lambda x: [x[:, 1], x[..., ::2], x[:, -2:, 1:-1], *x.chunk(2, 1), *x.unbind(2)],
    "parts of the batch": lambda x: [x[0], x[-1], x[:3], x[1:], x[-3:], x.flip(0)],
    "indices": lambda x: [
        x[:, [3, 0]],
        x[:, [0, 1], [2, 3]],
        x.gather(1, x.argmax(1, keepdim=True)),
        MATRIX[x.argmax(3) - 3],
        F.embedding(x.argmax(3), MATRIX),
        F.one_hot(x.argmax(1), 4),
        x.scatter(1, x.argmin(1, keepdim=True), 5.0),
    ],
    "joins": lambda x: [ft.cat([TOKEN.expand(len(x), -1, -1, -1), x], 1), ft.stack([x, -x])],
    "batch sizes": lambda x: [
        x.sum(0) / len(x),
        x + ft.ones(len(x), 1, 1, 1),
        ft.zeros_like(x),
        (x.flatten(1) @ x.flatten(1).t())[:, :, None].expand(-1, -1, 2).reshape(len(x), 2, -1),
    ],
    "padding": lambda x: [
        F.pad(x, (1, 2, 0, 3), value=2),
        F.pad(x, (-1, 2)),
        *(F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")),
    ],
    "products": lambda x: [
        x @ MATRIX,
        x @ x.mT,
        x @ MATRIX[:, 0],
        ft.einsum("bchw,wk->bkh", x, MATRIX),
    ],
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "convolutions": lambda x: [
        F.conv2d(x, KERNEL, KERNEL[:, 0, 0, 0], stride=2, padding=1),
        F.conv2d(x, KERNEL[:, :2, :2], padding="same", dilation=(1, 2), groups=2),
        F.conv1d(x.flatten(2), KERNEL[:, :, 0], stride=4),
        F.conv3d(x[:, None], KERNEL[:, None]),
        F.conv_transpose2d(x, KERNEL, None, 2, 1, 1),
        F.conv_transpose2d(x, KERNEL[:, :1], None, 3, (0, 2), (2, 0), groups=4),
        F.conv_transpose2d(x, KERNEL, KERNEL[:, 0, 0, 0], 1, 0, 1, dilation=2),
    ],
    "pooling": lambda x: [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 2, ceil_mode=True),
        F.max_pool1d(x.flatten(2), 3, dilation=2),
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        *(f(x, size) for f in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for size in (1, 4)),
    ],
    "resizing": lambda x: [
        *(
            F.interpolate(x, mode=mode, **size)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
            for size in (
                {"scale_factor": 2},
                {"scale_factor": 3},
                {"scale_factor": 1.7},
                {"size": (3, 7)},
            )
        ),
        F.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        F.interpolate(x, (2, 3), mode="bilinear", antialias=True),
    ],
    "sampling": lambda x: [
        F.grid_sample(x, x[..., :2], mode, padding, align_corners=False)
        for mode in ("bilinear", "bicubic")
        for padding in ("zeros", "border")
    ],
    "spectra": lambda x: ft.stft(x.flatten(1), 16, 4, window=ft.hann_window(16)),
    "writes to views": written,
    "in place": in_place,
    "custom gradient": Doubled.apply,
    "input and constant as outputs": lambda x: [x, x, MATRIX],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("example", [1, 2])
def test_functions(name, example, tmp_path):
    check(FUNCTIONS[name], tmp_path, (4, 5, 6), example=example)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(6, 5, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0]


MODULES = {
    "batch norm": (
        lambda: nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        (4, 5, 6),
    ),
    "batch norm of vectors": (lambda: nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)), (4,)),
    "statistics of the batch": (lambda: nn.BatchNorm2d(4, track_running_stats=False), (4, 5, 6)),
    "instance norm": (lambda: nn.InstanceNorm2d(4, affine=True), (4, 5, 6)),
    "group norm": (lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.GroupNorm(4, 4)), (4, 5, 6)),
    "layer norm": (lambda: nn.Sequential(nn.LayerNorm(6), nn.LayerNorm([5, 6])), (4, 5, 6)),
    "dropout": (lambda: nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.Tanh()), (4, 5, 6)),
    "weight norm": (lambda: nn.utils.weight_norm(nn.ConvTranspose1d(4, 2, 4, 2, 1)), (4, 5)),
    "lstm": (lambda: Recurrent(nn.LSTM), (3, 6)),
    "gru": (lambda: Recurrent(nn.GRU), (3, 6)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (3, 8)),
}


@pytest.mark.parametrize("name", MODULES)
def test_modules(name, tmp_path):
    make, shape = MODULES[name]
    check(evaluating(make()), tmp_path, shape)


def test_the_file_has_the_names_the_open_batch_and_the_metadata(tmp_path):
    names = {"input_names": ["left", "Add_1"], "output_names": ["sum", "pairs"]}
    file = check(
        lambda a, b: (a + b, ft.cat([a, b])), tmp_path, (3,), (3,), properties={"é": "ü"}, **names
    )

    def shapes(ports):
        return {
            port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
            for port in ports
        }

    assert shapes(file.graph.input) == {"left": ["batch", 3], "Add_1": ["batch", 3]}
    assert shapes(file.graph.output) == {"sum": ["batch", 3], "pairs": ["pairs_dim_0", 3]}
    assert [(entry.key, entry.value) for entry in file.metadata_props] == [("é", "ü")]


def test_results_keep_their_structure():
    pair = collections.namedtuple("pair", "low high")
    traced = ft.jit.trace(lambda x: {"a": [x + 1, None], "b": pair(x - 1, (x * 2,))}, ft.ones(1))
    result = traced(input=ft.tensor([3.0]))
    assert result == {"a": [4, None], "b": (2, (6,))} and result["b"].low == 2


def test_an_input_without_a_batch_is_named_as_fixed():
    examples = ft.ones(2, 3), ft.ones(3)
    with pytest.raises(ValueError, match=r"sizes are \[2, 3\].*fixed"):
        ft.jit.trace(ft.mul, examples)
    traced = ft.jit.trace(ft.mul, examples, fixed_inputs=["input_1"])
    assert traced(ft.ones(4, 3), ft.arange(3.0)).sum() == 12
    with pytest.raises(ValueError, match=r"takes float \[batch, 3\], but got the shape \[4, 2\]"):
        traced(ft.ones(4, 2), ft.ones(3))


def test_the_weights_are_those_of_that_time():
    layer, x = nn.Linear(2, 2), ft.ones(1, 2)
    traced, before = ft.jit.trace(layer, x), layer(x).detach()
    layer.weight.data.add_(1)
    assert ft.allclose(traced(x), before) and not ft.allclose(layer(x), before)


def swallowing(x):
    try:
        return x * x.sum().item()
    except ValueError:
        return x


class Streaming(nn.Module):
    total = 0

    def forward(self, x):
        self.total = self.total + x.sum()
        return x + self.total


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x.sum().item(), "item: .* read on the host, so"),
        (lambda x: x if x.sum() > 0 else -x, "bool: .* read on the host"),
        (lambda x: ft.tensor(x.tolist()), "read on the host"),
        (lambda x: ft.from_numpy(np.from_dlpack(x)), "read on the host"),
        (lambda x: x[x > 0], "nonzero: .* read on the host"),
        (swallowing, "read on the host"),
        (lambda x: x.cumprod(1), "cumprod: .* nor save it as ONNX"),
        (lambda x: x.long() << 1, "ShiftLeft: faltung cannot save it"),
        (nn.Dropout(), r"dropout: .* eval\(\)"),
        (nn.BatchNorm1d(3), r"batch_norm: .* eval\(\)"),
        (lambda x: x * ft.full([3], 0.9999).bernoulli(), "random numbers"),
        (lambda x: ft.cat([part - part.mean(0) for part in x.split(8)]), "cuts at 8 a dimension"),
        (lambda x: x[:8][-1], "cuts at 8 a dimension"),
        (lambda x: x[ft.arange(len(x)), x.argmax(1)], "use gather"),
        (lambda x: x + ft.randn(3), "random numbers"),
        (lambda x: x + ft.randn_like(x), "random numbers"),
        (lambda x: x + ft.arange(len(x))[:, None], "made from the batch size"),
        (lambda x: x if len(x) > 3 else -x, r"batch sizes \[4, 2, 5\]"),
        (lambda x: x.view(4, 3, 1), "at a batch size of 2: .*view"),
        (Streaming(), "kept from an earlier call"),
        (ft.enable_grad()(nn.Linear(3, 3)), "cannot record gradients"),
    ],
)
def test_what_a_graph_cannot_hold_is_an_error(function, message):
    with pytest.raises(ValueError, match=message):
        ft.jit.trace(function, ft.randn(4, 3))


def test_a_read_on_the_host_is_raised_at_its_line():
    def function(x):
        return x * float(x.mean())

    with pytest.raises(ValueError) as raised:
        ft.jit.trace(function, ft.ones(1))
    assert "float(x.mean())" in str(raised.traceback[-1].statement)


def test_a_tensor_that_outlives_the_trace_is_an_ordinary_one():
    kept = []
    ft.jit.trace(lambda x: kept.append(x + 1) or repr(x) and x, ft.ones(1))
    assert kept[0].add_(1).tolist() == [3]


def test_code_can_tell_that_it_is_traced():
    traced = ft.jit.trace(lambda x: x + int(ft.jit.is_tracing()), ft.zeros(1))
    assert traced(ft.zeros(2)).tolist() == [1, 1] and not ft.jit.is_tracing()


def test_a_constant_in_numpys_memory_is_taken_as_it_was():
    def function(x):
        factor = ft.from_numpy(np.ones(1, "float32"))
        return x * factor + factor.mul_(2)

    assert ft.jit.trace(function, ft.ones(1))(ft.tensor([5.0])).tolist() == [7]


def test_an_index_out_of_range_stays_an_error():
    for function, stray in [(nn.Embedding(4, 2), -1), (lambda index: ft.arange(4.0)[index], -6)]:
        with pytest.raises(IndexError):
            ft.jit.trace(function, ft.tensor([1]))(ft.tensor([stray]))


def test_a_part_of_the_batch_may_be_empty():
    traced = ft.jit.trace(lambda x: F.interpolate(x[1:], scale_factor=2), ft.ones(1, 1, 2))
    assert traced(ft.ones(3, 1, 2)).shape == (2, 1, 4)


def test_a_larger_example_shows_where_a_slice_ends(tmp_path):
    check(lambda x: x[:8].sum(0), tmp_path, (3,), example=9, batches=(1, 8, 12))
