"""Layers and the functions behind them, against PyTorch. Each case is code for both libraries."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import faltung
from faltung import nn

SEQUENCE, PICTURE, VOLUME = "x(2, 4, 9)", "x(2, 4, 6, 8)", "x(2, 4, 4, 5, 6)"
BY_RANK = """Conv{}d(4, 6, 3, 2, 1, groups=2); Conv{}d(4, 2, 2, padding="same", padding_mode="reflect")
ConvTranspose{}d(4, 2, 3, 2, 1, 1, bias=False); BatchNorm{}d(4, momentum=None); InstanceNorm{}d(4)
InstanceNorm{}d(4, affine=True, track_running_stats=True); MaxPool{}d(3, 2, 1); AvgPool{}d(2)
AdaptiveAvgPool{}d(3); AdaptiveMaxPool{}d(2); ZeroPad{}d(1); ConstantPad{}d(2, 0.5)
ReflectionPad{}d(1); ReplicationPad{}d(2); CircularPad{}d(1); Dropout{}d(1.0)"""
ON_PICTURES = """Identity(3); Linear(8, 3); Flatten(); Unflatten(1, (2, 2)); LayerNorm([6, 8]); RMSNorm(8)
GroupNorm(2, 4); LocalResponseNorm(2, 0.5); Upsample(scale_factor=2); UpsamplingBilinear2d((3, 9))
UpsamplingNearest2d(5); PixelShuffle(2); PixelUnshuffle(2); Unfold((2, 3), 2, 2, (1, 2)); ReLU(True)
ReLU6(); SiLU(True); Mish(); SELU(); Hardswish(); Hardsigmoid(); LeakyReLU(0.2, True); ELU(); CELU(0.5)
Hardtanh(); Threshold(0.1, 2.0); Sigmoid(); Tanh(); LogSigmoid(); Softsign(); GELU("tanh"); GLU()
Softplus(); Softmax(1); LogSoftmax(); PReLU(4); Dropout(0.0); BatchNorm2d(4, track_running_stats=False)
Sequential(nn.Conv2d(4, 2, 1), nn.Sequential(nn.ReLU())); utils.weight_norm(nn.Conv2d(4, 2, 3))
utils.spectral_norm(nn.ConvTranspose2d(4, 2, 3)); utils.parametrizations.weight_norm(nn.Linear(8, 3))
utils.parametrizations.spectral_norm(nn.Conv2d(4, 2, 3))"""
PACKED = "nn.utils.rnn.pack_padded_sequence(x(5, 3, 4), [2, 5, 3], enforce_sorted=False)"
PADDING = "T.tensor([[False] * 5, [False] * 3 + [True] * 2])"
CAUSAL = "nn.Transformer.generate_square_subsequent_mask(5, dtype=T.float64)"
LABELS = "T.tensor([[1, 2, 2], [3, 1, 0], [2, 2, 2]])"


def split(text):
    return [own.strip() for own in text.replace("\n", ";").split(";")]


LAYERS = [
    *(
        (layer.replace("{}", str(rank)), data)
        for rank, data in enumerate([SEQUENCE, PICTURE, VOLUME], 1)
        for layer in split(BY_RANK)
    ),
    *((layer, PICTURE) for layer in split(ON_PICTURES)),
    ("Fold((4, 5), 2, padding=1, stride=2)", "x(2, 8, 9)"),
    ("Embedding(5, 3, padding_idx=-1)", "T.tensor([[4, 1], [1, 0]])"),
    ("CosineSimilarity()", "x(3, 4), x(1, 4)"),
    ("RNN(4, 3, 2, 'relu', bias=False)", "x(5, 4)"),
    ("GRU(4, 3, batch_first=True, bidirectional=True)", "x(2, 5, 4), x(2, 2, 3)"),
    ("LSTM(4, 3, 2, bidirectional=True)", "x(5, 2, 4)"),
    ("LSTM(4, 3, bidirectional=True)", f"{PACKED}, (x(2, 3, 3), x(2, 3, 3))"),
    *((f"{kind}Cell(4, 3)", "x(2, 4)") for kind in ("RNN", "GRU", "LSTM")),
    ("MultiheadAttention(8, 2, kdim=3, vdim=4)", f"x(4, 2, 8), x(5, 2, 3), x(5, 2, 4), {PADDING}"),
    ("MultiheadAttention(8, 2, batch_first=True)", "*[x(2, 5, 8)] * 3, None, False, x(4, 5, 5)"),
    ("MultiheadAttention(8, 4, bias=False)", "x(4, 8), *[x(5, 8)] * 2, None, True, None, False"),
    (
        "TransformerEncoderLayer(8, 2, 6, 0.0, 'gelu', norm_first=True)",
        f"x(5, 2, 8), None, {PADDING}",
    ),
    (
        "Transformer(8, 2, 2, 1, 6, 0.0, batch_first=True)",
        f"x(2, 4, 8), x(2, 5, 8), None, {CAUSAL}",
    ),
    *(
        (loss, "x(3, 4), x(3, 4)")
        for loss in split("L1Loss(); MSELoss(reduction='sum'); HuberLoss()")
    ),
    ("SmoothL1Loss(beta=0.5)", "x(3, 4), x(3, 4)"),
    ("KLDivLoss(reduction='batchmean')", "x(3, 4), x(3, 4).softmax(1)"),
    ("KLDivLoss(log_target=True)", "x(3, 4), x(3, 4)"),
    ("BCELoss(T.ones(4) * 2)", "x(3, 4).sigmoid(), x(3, 4).sigmoid()"),
    ("BCEWithLogitsLoss(pos_weight=T.ones(4) * 2)", "x(3, 4), x(3, 4).sigmoid()"),
    ("CrossEntropyLoss(T.ones(4) * 2, label_smoothing=0.1)", "x(3, 4), T.tensor([0, 3, -100])"),
    ("NLLLoss()", "x(3, 4), T.tensor([0, 3, 1])"),
    ("TripletMarginLoss()", "x(3, 4), x(3, 4), x(3, 4)"),
    ("CTCLoss(zero_infinity=True)", f"x(6, 3, 4).log_softmax(2), {LABELS}, [6, 3, 4], [3, 0, 3]"),
    *(
        (
            f"CTCLoss(0, '{reduction}', True)",
            f"x(3, 4).log_softmax(1), T.tensor({labels}), [3], [3]",
        )
        for reduction in ("none", "mean", "sum")
        for labels in ([1, 2, 3], [1, 1, 1])
    ),
    (
        "CTCLoss(3, 'none')",
        "x(5, 2, 4).log_softmax(2), T.tensor([0, 1, 2]), *T.tensor([[5, 4], [2, 1]])",
    ),
]
EXPRESSIONS = """T.bmm(x(2, 3, 4), x(2, 4, 5)); x(3, 4).mm(x(4, 2)); x(3, 4).mv(x(4)); x(4).dot(x(4))
x(3).outer(x(2)); T.addmm(x(2), x(3, 4), x(4, 2), beta=2, alpha=3); x(2, 3, 2).baddbmm(x(2, 3, 4), x(2, 4, 2))
x(3).addcmul_(x(3), x(3), value=2); x(3).addcdiv(x(3), x(3)); x(3).lerp(x(3), 0.3); x(9).clamp_min_(0)
x(5).abs().log2(); x(5).abs().log10(); (x(9) * 3).trunc(); T.atan2(x(40), x(40)); x(4, 5).median(1)
x(4, 5).median(); x(6, 2).diff(2, 0); T.cdist(x(3, 2), x(4, 2)); x(2, 3, 4).movedim((0, 1), (2, 0))
x(2, 3).tile(2); x(3, 5).diagonal(1); x(2, 5, 3).diagonal(-1, 1, 2); x(3).diag(-1); x(3, 3).trace()
T.hstack([x(2), x(3)]); T.vstack([x(2), x(3, 2)]); T.broadcast_tensors(x(2, 1), x(3)); x(2, 7).unfold(1, 3, 2)
x(2, 3).repeat_interleave(2, 1); x(2, 2).repeat_interleave(T.tensor([1, 0, 2, 1])); x(2, 3).mT
T.tensor([1, 3, 1]).bincount(minlength=5); T.std_mean(x(3, 4), 1); T.var_mean(x(3)); x(2, 3).rot90(-1)
x(3, 3).t().fill_diagonal_(2); x(6).view(T.tensor(2), -1); T.zeros(T.tensor(2), dtype=bool)
T.bernoulli(T.tensor([0.0, 1.0])); x(3).multiply(2).absolute()
x(3).unsqueeze_(0).t_(); x(4).masked_fill_(x(4) > 0, 2); x(4).exp_() + 1; T.concat([x(1), x(2)]).clip(0)
x(3, 2).index_copy_(0, T.tensor([2]), x(1, 2)); x(3).type_as(T.ones(1)); x(3).new_full([2], 4) + x(2)
T.tensor([3, 1, 3]).unique(return_inverse=True, return_counts=True); x(3).isclose(x(3), atol=1)
T.tensor([T.inf, T.nan, 1]).isinf(); T.Tensor([1, 2]); T.LongTensor([[1]]); T.Tensor(2, 3).zero_()
T.tensor([getattr(T.finfo(d), n) for d in (T.half, T.bfloat16, T.float) for n in ("eps", "max", "tiny")])"""


def evaluate(lib, code, layer=None):
    """The results of the code or of a layer on it, and the gradients of all that `x` has drawn."""
    rng, leaves = np.random.default_rng(0), []

    def x(*shape):
        leaves.append(lib.tensor(rng.normal(size=shape), requires_grad=True))
        return leaves[-1] * 1

    values = eval(f"({code},)", {"T": lib, "nn": lib.nn, "x": x})
    results = [y for y in tree_leaves(values if layer is None else layer(*values)) if y is not None]
    tracked = [
        (y * lib.tensor(rng.normal(size=tuple(y.shape)))).sum() for y in results if y.requires_grad
    ]
    if tracked:
        sum(tracked).backward()
    if layer is not None:
        leaves += layer.parameters()
        results += layer.state_dict().values()
    return [*results, *(leaf.grad for leaf in leaves if leaf.grad is not None)]


def assert_same(ours, theirs):
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            got.detach().numpy(), want.detach().numpy(), 1e-7, 1e-9, strict=True
        )


@pytest.mark.parametrize("code", split(EXPRESSIONS))
def test_a_function_is_pytorchs(code):
    assert_same(evaluate(faltung, code), evaluate(torch, code))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("code", "inputs"), LAYERS)
def test_a_layer_is_pytorchs(code, inputs):
    ours, theirs = (eval(f"nn.{code}", {"T": lib, "nn": lib.nn}) for lib in (faltung, torch))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(
        {key: faltung.from_dlpack(own) for key, own in theirs.state_dict().items()}
    )
    ours, theirs = pickle.loads(pickle.dumps(copy.deepcopy(ours))).double(), theirs.double()
    for mode in (True, False):
        assert_same(
            evaluate(faltung, inputs, ours.train(mode)), evaluate(torch, inputs, theirs.train(mode))
        )


@pytest.mark.parametrize(
    "code",
    [
        *split(
            "nn.Conv2d(50, 60, 3); nn.ConvTranspose1d(40, 900, 3); nn.Linear(30, 900); nn.GRU(90, 300)"
        ),
        *split("nn.Embedding(90, 90); nn.MultiheadAttention(90, 2); nn.BatchNorm1d(3); nn.PReLU()"),
        *(
            f"nn.ParameterList([nn.init.{call}])".replace("W", "T.empty(90, 40, 3)")
            for call in split("""xavier_uniform_(W, 2); xavier_normal_(W); kaiming_uniform_(W, 0.5)
                kaiming_normal_(W, mode='fan_out', nonlinearity='relu'); trunc_normal_(W, 1, 2, 0, 3)
                orthogonal_(W, 3); uniform_(W, 2, 5); normal_(W, 2, 5); constant_(W, 3)""")
        ),
    ],
)
def test_weights_start_with_pytorchs_distribution(code):
    for lib in (faltung, torch):
        lib.manual_seed(0)
    layers = [eval(code, {"T": lib, "nn": lib.nn}) for lib in (faltung, torch)]
    for pair in zip(*(layer.parameters() for layer in layers), strict=True):
        got, want = (np.quantile(own.detach().numpy(), [0.05, 0.3, 0.5, 0.7, 0.95]) for own in pair)
        tolerance = 5 * np.ptp(want) / pair[0].numel() ** 0.5
        np.testing.assert_allclose(got, want, 0, tolerance)


def hooks(lib):
    calls, layer = [], lib.nn.Linear(2, 2)
    layer.load_state_dict({"weight": lib.eye(2) * 3, "bias": lib.ones(2)})
    layer.register_forward_pre_hook(lambda _, args: args[0] * 2)
    layer.register_forward_hook(lambda _, args, output: calls.append(output) or output + 1)
    layer.register_full_backward_hook(
        lambda _, of_input, of_output: calls.extend(of_input + of_output)
    )
    layer.register_forward_hook(lambda *_: 1 / 0).remove()
    layer.weight.register_hook(lambda grad: grad * 10)
    x = lib.ones(1, 2, requires_grad=True)
    y = layer(x)
    loss = y.square().sum()
    # These come after the tensor's use.
    y.retain_grad()
    y.register_hook(calls.append)
    loss.backward()
    return [*calls, x.grad, y.grad, layer.weight.grad]


def test_hooks_are_pytorchs():
    assert_same(hooks(faltung), hooks(torch))


def containers(lib):
    nn = lib.nn
    net, shared = nn.Module(), nn.Linear(1, 1)
    net.list = nn.ModuleList([shared, shared, nn.ReLU()]) + [nn.Tanh()]
    net.list.insert(1, nn.BatchNorm1d(1))
    del net.list[-2]
    net.dict = nn.ModuleDict(
        {"b": shared, "a": nn.Sequential(nn.ReLU(), nn.Linear(1, 2), nn.Tanh())[1:]}
    )
    text = repr(net)
    net.numbers = nn.ParameterList([lib.ones(1)]).append(lib.ones(2))
    net.named = nn.ParameterDict({"p": lib.ones(1)})
    net.register_buffer("mask", lib.ones(1), persistent=False)
    net.mask, shared.bias = lib.zeros(2), None
    members = net.named_modules(), net.named_children(), net.named_parameters(), net.named_buffers()
    return text, list(net.state_dict()), [[name for name, _ in own] for own in members]


def test_members_are_named_and_printed_as_in_pytorch():
    assert containers(faltung) == containers(torch)


def test_a_copy_keeps_tied_weights_and_a_conversion_keeps_the_optimizers():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    net[1].weight = net[0].weight
    twin = copy.deepcopy(net)
    assert twin[0].weight is twin[1].weight is not net[0].weight
    optimizer = faltung.optim.SGD(net.parameters(), 1)
    net.to("cpu", faltung.float64)(faltung.randn(3, 2).double()).sum().backward()
    optimizer.step()
    assert net[2].bias.tolist() == [-3, -3] and net[2].num_batches_tracked.dtype is faltung.int64


def test_a_state_that_does_not_fit_changes_nothing():
    layer = nn.Linear(2, 1)
    before = layer.bias.item()
    with pytest.raises(
        RuntimeError, match=r"(?s)Unexpected key.*'extra'.*size mismatch for weight"
    ):
        layer.load_state_dict({"bias": faltung.ones(1), "weight": faltung.ones(2), "extra": 1})
    assert layer.bias.item() == before
    assert layer.load_state_dict({"extra": 1}, strict=False) == (["weight", "bias"], ["extra"])


@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("as_hook", [False, True])
def test_removing_a_norm_keeps_the_function(kind, as_hook):
    layer = getattr(nn.utils if as_hook else nn.utils.parametrizations, kind)(
        nn.Linear(3, 2)
    ).eval()
    before = layer(x := faltung.ones(3))
    remove = (
        getattr(nn.utils, f"remove_{kind}")
        if as_hook
        else nn.utils.parametrize.remove_parametrizations
    )
    assert remove(layer, "weight")(x).equal(before) and set(layer.state_dict()) == {
        "weight",
        "bias",
    }


@pytest.mark.parametrize(
    "name", ["faltung.svd", "nn.Bilinear", "nn.functional.rrelu", "faltung.ones(1).qr"]
)
def test_a_missing_name_says_so(name):
    with pytest.raises(AttributeError, match=r"If PyTorch has torch\..*docs/python.md"):
        eval(name)


def test_a_star_import_hides_no_more_of_pythons_names():
    names = {}
    exec("from faltung import *", names)
    assert faltung.float is faltung.float32 and not {"float", "int"} & names.keys()
