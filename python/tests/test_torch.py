import copy
import importlib
import io
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import faltung
from faltung.torch import accelerate, accelerated


@pytest.fixture(autouse=True)
def smallest(monkeypatch):
    """Has faltung take even the tiny layers of these tests, and gives the usual limit."""
    usual = faltung.torch._plan.MIN_PRODUCTS
    monkeypatch.setattr(faltung.torch._plan, "MIN_PRODUCTS", 0)
    monkeypatch.setattr(faltung.torch._eager, "_PLANS", {})
    return usual


@pytest.fixture
def passes(monkeypatch):
    """The name of each result that faltung computes."""
    names, convolve = [], faltung._native._convolve
    monkeypatch.setattr(
        faltung._native, "_convolve", lambda *args: names.append(args[1][0]) or convolve(*args)
    )
    return names


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        nn.ConvTranspose2d(8, 4, 4, 2, 1, groups=2, bias=False),
        nn.ReLU(inplace=True),
    )


def step(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.square().mean(), list(model.parameters()))


X = torch.randn(2, 3, 6, 5, generator=torch.manual_seed(0))


def draw(rng, shape, dtype):
    tensor = torch.tensor(rng.normal(size=shape), dtype=dtype)
    form = rng.integers(4)
    if form == 1:
        tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if form == 2:
        tensor = tensor.repeat_interleave(2, -1)[..., ::2]
    return tensor.requires_grad_()


def strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape) if size > 1]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_memory_formats_are_pytorchs(rng, passes, rank, transposed, dtype):
    convolve = getattr(F, f"conv_transpose{rank}d" if transposed else f"conv{rank}d")
    for _ in range(60):
        batch, groups, inputs, outputs = rng.integers(1, 4, 4).tolist()
        kernel, stride, dilation = rng.integers(1, 4, (3, rank)).tolist()
        options = dict(stride=stride, dilation=dilation, groups=groups)
        options["padding"] = rng.integers(0, 3, rank).tolist()
        if transposed:
            options["output_padding"] = rng.integers(0, stride).tolist()
        elif rng.random() < 0.3:
            options.update(stride=1, padding=str(rng.choice(["same", "valid"])))
        x = draw(rng, [batch, groups * inputs, *rng.integers(7, 11, rank)], dtype)
        x = x[0] if rng.random() < 0.15 else x
        channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
        leaves = [x, draw(rng, channels + kernel, dtype)]
        if rng.random() < 0.5:
            leaves.append(torch.randn(groups * outputs, dtype=dtype, requires_grad=True))

        want = convolve(*leaves, **options)
        with accelerated():
            got = convolve(*leaves, **options)
        upstream = draw(rng, want.shape, dtype).detach()
        gots, wants = ([y, *torch.autograd.grad(y, leaves, upstream)] for y in (got, want))
        tolerance = 1e-3 if dtype == torch.float32 else 1e-10
        assert_close(gots, wants, atol=tolerance, rtol=0)
        assert list(map(strides, gots[:2])) == list(map(strides, wants[:2])), options
    assert len(passes) == 180


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_double_backward(convolve):
    shapes = [(2, 2, 4, 5), (2, 2, 2, 3), (2,)]
    leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    with accelerated():
        assert torch.autograd.gradgradcheck(lambda *a: convolve(*a, stride=2, padding=1), leaves)


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_operator_passes_pytorchs_checks(channels_last):
    x, w, b = (torch.randn(s, requires_grad=True) for s in [(2, 3, 5, 5), (4, 3, 3, 3), (4,)])
    arguments = x, w, b, "output", [2, 4, 3, 3], channels_last, [1, 1], [0, 0], [1, 1], 1
    results = torch.library.opcheck(torch.ops.faltung.convolve.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "convert",
    [
        accelerate,
        copy.deepcopy,
        saved_and_loaded,
        torch.fx.symbolic_trace,
        lambda model: torch.compile(model, fullgraph=True),
        lambda model: torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager"),
    ],
)
def test_a_model_stays_accelerated(passes, convert):
    plain, model = network(), network()
    parameters = list(model.parameters())
    assert accelerate(model) is model and repr(model) == repr(plain)
    assert all(a is b for a, b in zip(parameters, model.parameters()))
    assert_close(model.state_dict(), plain.state_dict())
    assert_close(step(convert(model), X), step(plain, X))
    assert sorted(passes) == ["input", "output", "output", "weight", "weight"]


def test_a_compiled_function_in_a_block(passes):
    weight = torch.randn(4, 3, 3, 3)
    with accelerated():
        got = torch.compile(lambda x: F.conv2d(x, weight), fullgraph=True, backend="aot_eager")(X)
    assert_close(got, F.conv2d(X, weight))
    assert passes == ["output"]


def test_compiling_is_told_from_exporting_as_in_pytorch_2_10(passes, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)
    monkeypatch.setattr(torch.compiler, "_is_exporting_flag", False, raising=False)
    layer = accelerate(nn.Conv2d(3, 4, 3))
    torch.compile(layer, fullgraph=True, backend="aot_eager")(X)
    assert passes == ["output"]
    monkeypatch.setattr(torch.compiler, "_is_exporting_flag", True)
    layer(X)
    assert passes == ["output"]


def test_the_import_names_the_least_version_of_pytorch(monkeypatch):
    monkeypatch.delattr(torch.compiler, "is_exporting")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.7 or later"):
        importlib.reload(faltung.torch)


def test_a_pickle_loads_in_a_new_process():
    load = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).forward.__module__)"
    data = pickle.dumps(accelerate(nn.Conv1d(1, 1, 1)))
    assert b"faltung" in subprocess.check_output([sys.executable, "-c", load], input=data)


def test_training_sees_each_change_of_the_weights_and_runs_hooks():
    models, calls = [network(), accelerate(network())], []
    models[1][0].register_forward_hook(lambda *_: calls.append("forward"))
    models[1][3].weight.register_hook(lambda _: calls.append("backward"))
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            model(X).square().mean().backward()
            optimizer.step()
    assert calls == ["forward", "backward"] * 3
    with torch.inference_mode():
        for _ in range(2):
            assert_close(models[1](X), models[0](X))
            for model in models:
                model[3].weight.data.neg_()


def test_a_weight_that_changes_before_backward_is_noticed():
    layer = accelerate(nn.Conv2d(3, 2, 1))
    y = layer(X.clone().requires_grad_())
    with torch.no_grad():
        layer.weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


class Doubled(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, weight=2 * self.weight, bias=self.bias)


def test_derived_lazy_and_parametrized_layers(passes):
    normalised = parametrizations.orthogonal(nn.Conv2d(2, 2, 1))
    model = accelerate(nn.Sequential(Doubled(3, 4, 1), nn.LazyConv2d(2, 1), normalised))
    y = model(X)
    assert_close(copy.deepcopy(model)(X), y)
    parametrize.remove_parametrizations(normalised, "weight")
    assert_close(pickle.loads(pickle.dumps(model))(X), y)
    assert len(passes) == 9


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "run",
    [
        lambda model: model.bfloat16()(X.bfloat16()),
        lambda model: model.to("meta")(X.to("meta")).shape,
        lambda model: model(X[:0]),
        lambda model: torch.autocast("cpu")(model)(X),
        lambda model: torch.func.vmap(model)(X),
        lambda model: torch.func.jvp(model, (X,), (X,)),
        lambda model: torch.export.export(model, (X,)).module()(X),
    ],
)
def test_the_rest_runs_in_pytorch(passes, run):
    layer = nn.Conv2d(3, 4, 3)
    assert_close(run(accelerate(copy.deepcopy(layer))), run(layer), atol=0, rtol=0)
    assert not passes


@pytest.mark.parametrize(
    "call",
    [
        lambda w: F.conv2d(X[:, :2], w),
        lambda w: F.conv2d(X[..., :2], w),
        lambda w: F.conv2d(X.double(), w),
        lambda w: F.conv2d(X, w, torch.ones(5)),
        lambda w: F.conv2d(X, w, stride=0),
        lambda w: F.conv2d(X, w, stride=[1, 1, 1]),
        lambda w: F.conv2d(X, w, padding=-1),
        lambda w: F.conv2d(X, w, padding="same", stride=2),
        lambda w: F.conv1d(X, w),
        lambda w: F.conv_transpose2d(X, w, output_padding=1),
        lambda w: F.conv_transpose2d(X, w, padding=9),
    ],
)
def test_errors_are_pytorchs(call):
    with pytest.raises(RuntimeError) as plain:
        call(torch.ones(3, 3, 3, 3))
    with accelerated(), pytest.raises(RuntimeError) as ours:
        call(torch.ones(3, 3, 3, 3))
    assert str(ours.value) == str(plain.value)


def test_it_starts_no_threads_and_is_imported_on_demand():
    program = """
import os, sys, faltung
assert "torch" not in sys.modules
block = faltung.torch.accelerated()
import torch
torch.set_num_threads(2)
with block:
    torch.conv2d(torch.ones(8, 64, 32, 32), torch.ones(64, 64, 3, 3))
if os.path.exists(tasks := "/proc/self/task"):
    assert all(open(f"{tasks}/{task}/comm").read() != "faltung\\n" for task in os.listdir(tasks))
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_restore_undoes_it():
    normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(2, 2, 1))
    model = faltung.torch.accelerate(torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), normed))
    run = lambda: repr(model(torch.ones(1, 2, 3)).grad_fn)  # noqa: E731
    assert "faltung" in run()
    assert type(faltung.torch.restore(model)[0]) is torch.nn.Conv1d and "faltung" not in run()
    assert "faltung" in faltung.torch.accelerated()(run)()


def test_tiny_layers_stay_in_pytorch(passes, smallest, monkeypatch):
    monkeypatch.setattr(faltung.torch._plan, "MIN_PRODUCTS", smallest)
    layer = accelerate(nn.Conv2d(64, 64, 3))
    assert_close(layer(x := torch.randn(1, 64, 3, 3)), F.conv2d(x, layer.weight, layer.bias))
    assert passes == []
    layer(torch.randn(1, 64, 16, 16))
    assert passes == ["output"]


def test_both_profilers_show_it():
    model = accelerate(network())
    with faltung.Profiler() as ours:
        step(model, X)
    assert all(f"convolve: {name}" in str(ours) for name in ("output", "input", "weight"))
    with torch.profiler.profile() as theirs:
        step(model, X)
    assert [event.name for event in theirs.events()].count("faltung::convolve") >= 5
