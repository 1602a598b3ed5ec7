"""`torch.compile(backend="faltung")` against eager PyTorch, on small programs."""

import copy
import gc
import importlib
import re
import subprocess
import sys
import weakref

import pytest
import timm.layers
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import faltung
from faltung.torch import accelerate, report

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def parts():
    """The number of parts in each graph."""
    assert "gone back" not in report(), report()
    return [int(count) for count in re.findall(r"in (\d+) part", report())]


class Net(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        self.conv, self.other = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 1, bias=False)
        self.norm, self.linear = nn.BatchNorm2d(16), nn.Linear(16, 16)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def picture(*shape):
    return torch.randn(shape or (2, 3, 8, 6))


def leaves(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def step(model, x):
    torch.manual_seed(1)
    outputs = leaves(model(x))
    tracked = [y for y in outputs if y.requires_grad]
    torch.autograd.backward(tracked, [torch.randn(y.shape, dtype=y.dtype) for y in tracked])
    return outputs


def strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape) if size > 1]


def check(model, *inputs, **options):
    """Outputs, accumulated gradients and buffers agree after each input, as do the strides."""
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="faltung", **options)
    for x in inputs or (picture(), picture()):
        xs = [x.clone().requires_grad_() for _ in range(2)]
        sides = [
            [*step(run, own), own.grad, *(p.grad for p in run.parameters()), *run.buffers()]
            for run, own in zip((compiled, model), xs)
        ]
        for got, want in zip(*sides, strict=True):
            assert (got is None) == (want is None)
            if want is not None:
                assert_close(got, want, rtol=1e-3, atol=2e-4 * max(1, want.abs().max().item()))
                assert (strides(got), got.requires_grad) == (strides(want), want.requires_grad)


def block(net, x):
    x = net.conv(x)
    y = net.norm(net.other(x))
    y += x
    return y.relu_()


def squeeze_and_excite(net, x):
    x = F.silu(net.norm(net.conv(x)), inplace=True)
    gate = net.linear(x.mean((2, 3))).sigmoid().view(x.size(0), -1, 1, 1)
    return x * gate.expand_as(x)


def attention(net, x):
    tokens = F.layer_norm(net.conv(x).flatten(2).transpose(1, 2), [16])
    q, k = net.linear(tokens).unflatten(-1, (2, 8)).unbind(2)
    scores = (q @ k.transpose(-1, -2) * 0.5).softmax(-1)
    return F.gelu(torch.bmm(scores, tokens) + F.scaled_dot_product_attention(q, k, tokens))[:, 0]


def stochastic_depth(net, x):
    x = net.conv(x)
    x = torchvision.ops.stochastic_depth(x, 0.25, "row")
    keep = x.new_empty((x.shape[0], 1, 1, 1)).bernoulli_(0.5).div_(0.5)
    return x + F.dropout2d(F.dropout(net.other(x), 0.3, inplace=True), 0.2) * keep


def relu_as_a_statement(net, x):
    y = net.conv(x)
    y.relu_()
    return net.other(y)


WHOLE = [
    block,
    squeeze_and_excite,
    attention,
    stochastic_depth,
    relu_as_a_statement,
    lambda net, x: F.max_pool2d(F.relu6(net.conv(x)), 3, 2, 1, ceil_mode=True),
    lambda net, x: F.leaky_relu(F.instance_norm(net.conv(x)), 0.1),
    lambda net, x: F.gelu(F.group_norm(net.conv(x), 4, net.norm.weight), approximate="tanh"),
    lambda net, x: F.hardswish(net.norm(y := net.conv(x)) + y),
    lambda net, x: F.conv2d(F.pad(net.conv(x), (0, 1, 2, 0)), net.other.weight, stride=2),
    lambda net, x: F.conv2d(x, net.conv.weight[..., :2], padding="same", dilation=(2, 1)),
    lambda net, x: F.conv_transpose2d(net.conv(x), net.conv.weight, None, 2, 1, 1),
    lambda net, x: torch.cat([F.interpolate(net.conv(x), scale_factor=2.0)] * 2, 1).chunk(2, 2),
    lambda net, x: (2 - net.conv(x)[..., 1:-1:2, None, 0] / 3, net.conv(x).detach()),
    lambda net, x: net.other(net.other(net.conv(x))),
    lambda net, x: F.adaptive_avg_pool2d(net.conv(x[0]), 1).clone().float(),
]


@pytest.mark.parametrize("function", WHOLE)
def test_a_network_is_one_part(function):
    check(Net(function), fullgraph=True)
    assert parts() == [1], report()


@pytest.mark.parametrize("function", WHOLE[:4])
@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_change_without_compiling_again(function, dynamic):
    sizes = [(2, 3, 8, 6), (5, 3, 10, 7), (3, 3, 9, 12), (4, 3, 5, 5)]
    check(Net(function), *(picture(*size) for size in sizes), dynamic=dynamic)
    assert parts() == [1] * (1 if dynamic else 2), report()


def view_and_base(net, x):
    base = net.conv(x)
    view = base[:, :4]
    view.mul_(2)
    return net.other(base), view


def written_after_its_view(net, x):
    base = net.conv(x)
    view = base.flatten(2)
    base += 1
    return view.sin()


def assigned(net, x):
    y = net.conv(x)
    y[:, 0] = 0
    return net.other(y)


def input_changed_later(net, x):
    term = torch.ones(16, 1, 1)
    y = net.conv(x) + term
    term.mul_(3)
    return y + term


def partly_without_gradients(net, x):
    y = net.conv(x)
    with torch.no_grad():
        z = net.other(y)
    return net.other(y) * z


def under_autocast(net, x):
    y = net.conv(x.round() / 4)
    with torch.autocast("cpu"):
        z = F.linear(y.new_ones(2), y.new_ones(3, 2))
    return y * 2, z


def broken(net, x):
    x = block(net, x)
    torch._dynamo.graph_break()
    return net.other(x) if x.sum() > 0 else x


@pytest.mark.parametrize(
    "function",
    [
        view_and_base,
        written_after_its_view,
        assigned,
        input_changed_later,
        partly_without_gradients,
        under_autocast,
        broken,
        lambda net, x: net.conv(x) + torch.ones(16, 1).unsqueeze_(2),
        lambda net, x: checkpoint(lambda x: F.dropout(block(net, x)) * 2, x, use_reentrant=False),
        lambda net, x: net.norm(net.other(net.norm(net.conv(x)))),
        lambda net, x: net.norm(net.conv(x)) * net.norm.running_var[:, None, None],
        lambda net, x: net.other(torch.special.expit(net.conv(x))),
        lambda net, x: net.other(F.dropout(net.conv(x)) * torch.rand(16, 1, 1)),
        lambda net, x: net.conv(x).max(1),
        lambda net, x: (y := net.conv(x))[y > 0].sum(),
    ],
)
def test_pytorch_runs_the_rest(function):
    check(Net(function))
    assert sum(parts()) > 0


def test_outputs_share_memory_as_in_pytorch():
    net = Net(lambda net, x: (y := net.conv(x).relu(), y.transpose(2, 3), y.clone()))
    base, view, clone = torch.compile(net, backend="faltung")(picture())
    before = clone.detach().clone()
    base.detach().fill_(7)
    assert (view == 7).all() and clone.equal(before)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.eval(),
        lambda net: net.double(),
        lambda net: net.conv.requires_grad_(False),
        lambda net: net.to(memory_format=torch.channels_last),
        lambda net: setattr(net.norm, "momentum", None),
        lambda net: setattr(net, "norm", nn.InstanceNorm2d(16, track_running_stats=True)),
        lambda net: setattr(net, "norm", nn.BatchNorm2d(16, affine=False).eval()),
        lambda net: setattr(
            net, "norm", timm.layers.BatchNormAct2d(16, 1e-5, None, act_layer=nn.SiLU)
        ),
        lambda net: nn.utils.parametrizations.weight_norm(net.other),
        accelerate,
    ],
)
def test_variants_of_a_block(change):
    change(net := Net(block))
    check(net, *(picture().to(net.linear.weight.dtype) for _ in range(3)), fullgraph=True)
    assert parts()[0] > 0


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_cumulative_average_stays_right_under_other_back_ends(backend):
    importlib.import_module("faltung.torch._backend")
    norm = nn.BatchNorm2d(3, momentum=None)
    twin = copy.deepcopy(norm)
    compiled = torch.compile(nn.Sequential(twin), backend=backend, fullgraph=True)
    for x in (picture(), picture() + 1):
        assert_close(step(compiled, x), step(norm, x))
        assert_close(twin.state_dict(), norm.state_dict())


def test_other_dtypes_and_devices_are_reported():
    net = Net(block).bfloat16()
    x = picture().bfloat16()
    assert_close(torch.compile(copy.deepcopy(net), backend="faltung")(x), net(x))
    assert torch.compile(Net(block).to("meta"), backend="faltung")(picture().to("meta")).is_meta
    assert parts() == [0, 0]
    assert "since it has a tensor of torch.bfloat16: 2 conv2d" in report()
    assert "since it has a tensor on meta" in report()


def test_the_report_names_graph_breaks():
    assert report().startswith("No graph has reached faltung")
    torch.compile(Net(broken), backend="faltung")(picture())
    assert re.search(r"faltung: 2 conv2d, 1 batch_norm.*break.*test_torch_compile", report(), re.S)


@pytest.mark.parametrize("freezing", [False, True])
def test_inference_sees_new_weights_and_other_instances(freezing):
    nets = [Net(squeeze_and_excite).eval() for _ in range(2)]
    compiled = [torch.compile(n, backend="faltung", options={"freezing": freezing}) for n in nets]
    x = picture()
    with torch.no_grad():
        for _ in range(2):
            for net, own in zip(nets, compiled):
                assert_close(own(x), net(x))
                net.norm.running_mean.add_(1)
                (net.conv.weight if freezing else net.conv.weight.data).mul_(0.5)
    assert parts() == [1]


def test_frozen_weights_follow_a_fused_optimizer_and_only_their_own(monkeypatch):
    module, builds = importlib.import_module("faltung.torch._backend.part"), []
    monkeypatch.setattr(
        module, "build", lambda *a, own=module.build: builds.append(a[2]) or own(*a)
    )
    nets, x = [Net(block).eval(), Net(block)], picture()
    compiled = [torch.compile(net, backend="faltung", options={"freezing": True}) for net in nets]
    optimizer = torch.optim.AdamW(nets[1].parameters(), 0.1, fused=True)
    for _ in range(3):
        step(compiled[1].train(), x)
        optimizer.step()
        with torch.no_grad():
            assert_close([own.eval()(x) for own in compiled], [net(x) for net in nets])
    assert sum(map(bool, builds)) == 1 + 3


@pytest.mark.parametrize(
    "move", [lambda w: setattr(w, "data", w.data.clone()), lambda w: w.share_memory_()]
)
def test_a_weight_may_move_before_the_backward_pass(move):
    layer, x = nn.Linear(600, 600), torch.randn(2, 600, requires_grad=True)
    y = torch.compile(layer, backend="faltung")(x)
    move(layer.weight)
    litter = [torch.full((600, 600), torch.nan) for _ in range(4)]
    assert_close(*(torch.autograd.grad(own.sum(), x) for own in (y, layer(x))))
    del litter


def test_a_checkpoint_around_it_keeps_no_activations():
    net, x = Net(stochastic_depth), picture().requires_grad_()
    runs = (torch.compile(net, backend="faltung"), net)
    ys = [checkpoint(run, x, use_reentrant=False) for run in runs if torch.manual_seed(0)]
    assert ys[0].grad_fn.tape is None
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in ys), atol=1e-4, rtol=1e-4)


def test_freezing_folds_the_norm_and_spares_training():
    net = Net(block)
    check(net, options={"freezing": True})
    compiled = torch.compile(net.eval(), backend="faltung", options={"freezing": True})
    with torch.inference_mode():
        assert_close(compiled(x := picture()), net(x))
        with faltung.Profiler() as profile:
            compiled(x)
    assert "conv2d" in str(profile) and "norm" not in str(profile)


def test_second_derivatives_retained_graphs_and_batched_gradients():
    def results(net):
        x = picture().requires_grad_()
        y = net(x)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        second = torch.autograd.grad(slope.square().sum(), net.conv.weight, retain_graph=True)
        again = [torch.autograd.grad(y.sum(), x, retain_graph=True) for _ in range(2)]
        batch = torch.randn(3, *y.shape).double()
        return (
            second,
            again,
            torch.autograd.grad(y, x, batch, is_grads_batched=True),
            [*net.buffers()],
        )

    net = Net(lambda net, x: squeeze_and_excite(net, x.double())).double()
    twin = torch.compile(copy.deepcopy(net), backend="faltung")
    assert_close(*(results(own) for own in (twin, net) if torch.manual_seed(0)))


def test_misuse_raises_pytorchs_errors():
    compiled = torch.compile(net := Net(block), backend="faltung")
    loss = compiled(picture()).sum()
    with torch.no_grad():
        net.other.weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    (loss := compiled(picture()).sum()).backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    with pytest.raises(Exception, match=r"only the option \"freezing\", but got \['freeze'\]"):
        torch.compile(Net(attention), backend="faltung", options={"freeze": True})(picture())


def test_a_part_that_faltung_refuses_runs_in_pytorch(monkeypatch):
    def refuse(*_):
        raise ValueError("some rule")

    monkeypatch.setattr(importlib.import_module("faltung.torch._backend.part"), "build", refuse)
    check(Net(block))
    assert "gone back to PyTorch, since faltung refused it: some rule" in report()


def test_an_input_is_freed_by_the_backward_pass():
    x = picture()
    watch, loss = weakref.ref(x), torch.compile(Net(block), backend="faltung")(x).sum()
    del x
    loss.backward()
    gc.collect()
    assert watch() is None


def test_older_versions_of_pytorch_are_refused(monkeypatch):
    module = importlib.import_module("faltung.torch._backend")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.10 or later, but this is 2\.9\.1"):
        importlib.reload(module)


DISTRIBUTED = """
import copy, os, sys, torch
from torch import distributed, nn

rank = int(sys.argv[1])
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(0)

class Net(nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = layer(x).flatten(2).view(x.size(0), -1, *x.shape[2:])
        return x

net = Net(*(m for _ in range(3) for m in (nn.Conv2d(192, 192, 3, 1, 1), nn.BatchNorm2d(192), nn.SiLU())))
plain, ours = (nn.parallel.DistributedDataParallel(copy.deepcopy(net), bucket_cap_mb=1) for _ in "ab")
compiled = torch.compile(ours, backend="faltung")
torch.manual_seed(rank)
for size in (9, 10, 11):
    x = torch.randn(2, 192, size, size)
    for model in (plain, compiled):
        model(x).square().mean().backward()
state = lambda model: [*(p.grad for p in model.parameters()), *model.buffers()]
torch.testing.assert_close(state(ours), state(plain))
report = sys.modules["faltung"].torch.report()
assert "conv2d" in report and "gone back" not in report, report
assert all(open(f"/proc/self/task/{n}/comm").read() != "faltung\\n" for n in os.listdir("/proc/self/task"))
distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_distributed_data_parallel_without_an_import_or_threads_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", DISTRIBUTED]
    ranks = [subprocess.Popen([*command, str(rank), tmp_path / "store"]) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
