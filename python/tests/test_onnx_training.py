"""Fine-tuning from an ONNX file alone."""

import copy

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
import torchvision
from torch.nn.utils import fuse_conv_bn_eval

import faltung
import faltung.nn.functional as F
import faltung.onnx

PICTURES = np.random.default_rng(0).standard_normal((4, 3, 64, 64), "float32")
LABELS = np.array([3, 1, 4, 1])


def distance(ours, theirs):
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=10)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                # The exporter would merge weights that are equal.
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.normal_(0, 0.2)
                layer.momentum = None
        network(torch.randn(8, 3, 64, 64))
    return network.eval()


def folded(network):
    """A copy whose convolutions have taken in the batch norms after them."""
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(children, children[1:]):
            if isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, torch.nn.Identity())
    return network.requires_grad_()


@pytest.mark.parametrize("has_norms", [True, False], ids=["batch-norms", "default-export"])
def test_a_resnet_is_fine_tuned_as_in_pytorch(resnet, has_norms, tmp_path):
    path, x = tmp_path / "resnet.onnx", torch.from_numpy(PICTURES)
    settings = {"optimize": False, "external_data": False} if has_norms else {}
    torch.onnx.export(resnet, (x,), path, verbose=False, **settings)
    graph = onnx.load(path, load_external_data=False).graph
    assert any(node.op_type == "BatchNormalization" for node in graph.node) == has_norms
    assert path.with_suffix(".onnx.data").exists() != has_norms

    model, twin = faltung.onnx.load(path), copy.deepcopy(resnet) if has_norms else folded(resnet)
    # The exporter names a bias that it made after the convolution's weight.
    ours = {name.replace("weight_bias", "bias"): own for name, own in model.named_parameters()}
    theirs = dict(twin.named_parameters())
    assert ours.keys() == theirs.keys()

    optimizers = [
        library.optim.SGD(own.parameters(), lr=1e-4, momentum=0.9)
        for library, own in ((faltung, model), (torch, twin))
    ]
    losses = []
    for step in range(3):
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss = F.cross_entropy(model(faltung.from_numpy(PICTURES)), faltung.from_numpy(LABELS))
        expected = torch.nn.functional.cross_entropy(twin(x), torch.from_numpy(LABELS))
        loss.backward()
        expected.backward()
        assert loss.item() == pytest.approx(expected.item(), rel=2e-3)
        if step == 0:
            errors = [distance(ours[name].grad.numpy(), theirs[name].grad.numpy()) for name in ours]
            print(f"gradients differ by at most {max(errors):.1e}")
            assert max(errors) < 1e-4
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]

    (tmp_path / "out").mkdir()
    saved = tmp_path / "out/tuned.onnx"
    model.save_onnx(saved)
    onnx.checker.check_model(saved, full_check=True)
    with faltung.no_grad():
        logits = model(PICTURES).numpy()
    for library in (onnxruntime, faltung.onnx):
        (again,) = library.InferenceSession(saved).run(None, {"x": PICTURES})
        assert distance(again, logits) < 1e-4


@pytest.fixture
def small():
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        small (float[n, 2] x, float[n, 2] self) => (float[n, 2] y, float[n, 2] z)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] scale = {2, 3}, float[2] bias = {1, -1},
         float[2] mean = {0, 1}, float[2] variance = {1, 4}> {
            y = MatMul(x, w)
            normal = BatchNormalization<epsilon = 0.0>(y, scale, bias, mean, variance)
            z = Add(normal, self)
        }""")
    return faltung.onnx.load(source.SerializeToString())


def results(model):
    return [own.detach().numpy().tolist() for own in model([[1, 1]], [[10, 20]])]


def test_inputs_are_given_by_position_or_by_name(small):
    x, other = faltung.ones(1, 2, requires_grad=True), np.array([[10, 20]], "float32")
    for outputs in (small(x, other), small(x, self=other), small(self=other, x=x)):
        assert type(outputs) is tuple
        assert [own.detach().numpy().tolist() for own in outputs] == [[[4, 6]], [[19, 26.5]]]
    assert faltung.autograd.grad(outputs[0].sum(), x)[0].numpy().tolist() == [[3, 7]]
    for error, message, call in [
        (TypeError, "but it got 3", lambda: small(x, x, x)),
        (TypeError, "'x' is given twice", lambda: small(x, x=x)),
        (TypeError, "no input 'y'", lambda: small(x, y=x)),
        (ValueError, "self", lambda: small(x)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_statistics_and_frozen_weights_are_not_trained(small):
    parameters = dict(small.named_parameters())
    assert parameters.keys() == {"w", "scale", "bias"}
    parameters["w"].requires_grad_(False)
    before, optimizer = small.state_dict(), faltung.optim.AdamW(small.parameters())
    small([[1, 1]], [[0, 0]])[1].sum().backward()
    optimizer.step()
    changed = {name: (own != before[name]).any().item() for name, own in small.state_dict().items()}
    assert changed == {"w": False, "scale": True, "bias": True}


def test_a_state_dict_goes_in_whole_or_not_at_all(small, tmp_path):
    parameters, first, expected = list(small.parameters()), small.state_dict(), results(small)
    doubled = {name: own * 2 for name, own in first.items()}
    for wrong, message in [
        (doubled | {"bias": faltung.ones(3)}, "bias has the shape"),
        (doubled | {"more": faltung.ones(3)}, "more is not in the module"),
        ({"w": doubled["w"]}, "scale is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            small.load_state_dict(wrong)
        assert results(small) == expected

    small.load_state_dict(doubled)
    small.save_onnx(tmp_path / "doubled.onnx")
    for model in (small, faltung.onnx.load(tmp_path / "doubled.onnx")):
        assert results(model) == [[[8, 12]], [[44, 51]]]
    small.load_state_dict(first)
    assert results(small) == expected
    for own, before in zip(small.parameters(), parameters):
        assert own is before and own.requires_grad and own.is_leaf
