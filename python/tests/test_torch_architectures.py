"""Published architectures with random weights train alike under the back end and in eager PyTorch."""

import copy
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from faltung.torch import report


def vision(name, *shape, **options):
    def make():
        from torchvision.models import get_model

        return get_model(name, weights=None, **options), [torch.randn(shape or (4, 3, 64, 64))]

    return make


def detector(name, size, **options):
    def make():
        model, (pictures,) = vision(name, 2, 3, size, size, weights_backbone=None, **options)()
        boxes = torch.tensor([[4.0, 8, 40, 50], [20, 10, 60, 30]])
        return model, [
            list(pictures.sigmoid()),
            [{"boxes": boxes, "labels": torch.tensor([1, 2])}] * 2,
        ]

    return make


def from_timm(name, size=64, **options):
    def make():
        import timm

        return timm.create_model(name, num_classes=10, **options), [torch.randn(4, 3, size, size)]

    return make


def from_transformers(name, example, head="Model", **options):
    def make():
        import transformers

        config = getattr(transformers, f"{name}Config")(**options)
        return getattr(transformers, name + head)(config), [example()]

    return make


SMALL = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=128)
SPEECH = dict(SMALL, conv_dim=[32] * 7, mask_time_prob=0.0, layerdrop=0.0)
QUICK = {
    "resnet18": vision("resnet18"),
    "mobilenet_v3_small": vision("mobilenet_v3_small"),
    "squeezenet1_1": vision("squeezenet1_1"),
    "convnext_atto": from_timm("convnext_atto", drop_path_rate=0.2),
    "wav2vec2": from_transformers("Wav2Vec2", lambda: torch.randn(2, 4000), **SPEECH),
}
SLOW = {
    **{name: vision(name) for name in "alexnet vgg11_bn resnext50_32x4d densenet121".split()},
    **{name: vision(name) for name in "mobilenet_v2 mnasnet0_5 shufflenet_v2_x0_5".split()},
    **{name: vision(name) for name in "efficientnet_b0 regnet_y_400mf convnext_tiny".split()},
    "googlenet": vision("googlenet", init_weights=False),
    "lraspp": vision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "deeplabv3": vision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "r2plus1d_18": vision("r2plus1d_18", 2, 3, 8, 32, 32),
    "mc3_18": vision("mc3_18", 2, 3, 4, 32, 32),
    "ssdlite": detector("ssdlite320_mobilenet_v3_large", 96, num_classes=3),
    "fcos": detector("fcos_resnet50_fpn", 96, num_classes=3, min_size=96, max_size=96),
    **{name: from_timm(name) for name in "cs3darknet_focus_s ghostnet_050 repvgg_a0".split()},
    **{
        name: from_timm(name) for name in "tf_efficientnet_lite0 poolformer_s12 nf_resnet26".split()
    },
    **{name: from_timm(name) for name in "convnextv2_atto mobilevit_xxs edgenext_xx_small".split()},
    "vit_tiny": from_timm("vit_tiny_patch16_224", img_size=64, depth=3),
    "swin_tiny": from_timm("swin_tiny_patch4_window7_224", img_size=64, depths=(2, 2, 1, 1)),
    "bert": from_transformers("Bert", lambda: torch.randint(99, (2, 12)), **SMALL),
    "gpt2": from_transformers(
        "GPT2", lambda: torch.randint(99, (2, 12)), n_embd=64, n_layer=2, n_head=4, use_cache=False
    ),
    "hubert": from_transformers("Hubert", lambda: torch.randn(2, 4000), **SPEECH),
    "segformer": from_transformers(
        "Segformer",
        lambda: torch.randn(2, 3, 64, 64),
        "ForSemanticSegmentation",
        drop_path_rate=0.0,
    ),
}


def train(model, inputs, steps):
    """The outputs, the gradients and the buffers of the last step, each as one vector."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    torch.manual_seed(1)
    for _ in range(steps):
        optimizer.zero_grad()
        outputs = [y for y in tree_leaves(model(*inputs)) if isinstance(y, torch.Tensor)]
        weights = (torch.arange(y.numel()).sin().view(y.shape) + 0.5 for y in outputs)
        sum((y * weight).mean() for y, weight in zip(outputs, weights)).backward()
        optimizer.step()
    grads = [p.grad for p in model.parameters() if p.grad is not None]
    groups = outputs, grads, [torch.ones(1), *model.buffers()]
    return [torch.cat([x.detach().double().flatten() for x in group]) for group in groups]


def distances(gots, wants):
    return [((got - want).norm() / want.norm()).item() for got, want in zip(gots, wants)]


def widened(x):
    return x.double() if x.is_floating_point() else x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_three_steps_agree(name):
    torch.compiler.reset()
    torch.manual_seed(0)
    model, inputs = (QUICK | SLOW)[name]()
    model.train()
    wide = tree_map_only(torch.Tensor, widened, inputs)
    got = train(torch.compile(copy.deepcopy(model).double(), backend="faltung"), wide, 3)
    assert max(distances(got, train(copy.deepcopy(model).double(), wide, 3))) < 1e-8

    # In float32, one ReLU that rounding flips moves the gradients of a deep network by percents, in
    # PyTorch too, and further steps amplify that. So all start the third step from the same weights,
    # and the yardstick is how far PyTorch's own float32 is from its float64.
    torch.compiler.reset()
    compiled = torch.compile(model, backend="faltung")
    train(compiled, inputs, 2)
    exact = train(copy.deepcopy(model).double(), wide, 1)
    rounded = train(copy.deepcopy(model), inputs, 1)
    ours = distances(train(compiled, inputs, 1), exact)
    for own, yardstick, floor in zip(ours, distances(rounded, exact), [1e-3, 0.1, 1e-4]):
        assert own <= max(3 * yardstick, floor)
    assert re.search(r"faltung: .*(conv|linear|addmm)", report()), report()
    assert "gone back" not in report(), report()
