"""Published model code trains alike on faltung and on PyTorch, with only its imports changed."""

import builtins
import importlib
import importlib.util
import subprocess
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import faltung

PACKAGES = """denoiser==0.1.5 easyocr==1.7.2 efficientnet-pytorch==0.7.1 facenet-pytorch==2.6.0
pretrainedmodels==0.7.4 pytorch-pretrained-vit==0.0.7 pytorch-tcn==1.2.3
pytorchcv==0.0.74 resnest==0.0.5 torchaudio==2.11.1 torchgan==0.1.0 unet==0.8.1
vocos==0.1.0""".split()
# What the models import only to download weights, or to describe how pictures are prepared.
UNUSED = ("torch.hub", "torch.utils.model_zoo", "requests", "scipy", "torchvision.transforms")
UNUSED += ("torchvision.utils", "torchvision.models._api", "torchvision.models._utils")


@pytest.fixture(scope="module")
def folder():
    path = Path.home() / ".cache/faltung-projects" / str(sum("".join(PACKAGES).encode()))
    if not (path / "complete").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*install, "--target", path, *PACKAGES], check=True)
        (path / "complete").touch()
    return path


class Project:
    """Loads a package's files as they are, with `library` wherever they import `torch`."""

    def __init__(self, root, name, library):
        self.root, self.top, self.library = root, name.partition(".")[0], library.__name__
        # The packages around the model are left empty, since they import whole applications.
        self.empty = {name.rsplit(".", count)[0] for count in range(1, name.count(".") + 1)}
        self.modules = {}
        self.model = self.load(name)

    def load(self, name):
        if name.startswith(UNUSED) or (
            name.startswith("torchvision") and self.top != "torchvision"
        ):
            return MagicMock(**{"__version__": "1.0", "WeightsEnum": object})
        if name.partition(".")[0] == "torch":
            return importlib.import_module(self.library + name.removeprefix("torch"))
        if name.partition(".")[0] != self.top:
            return importlib.import_module(name)
        if name not in self.modules:
            path = self.root / name.replace(".", "/")
            module = self.modules[name] = types.ModuleType(name)
            module.__package__ = name if path.is_dir() else name.rpartition(".")[0]
            module.__builtins__ = {**vars(builtins), "__import__": self.statement}
            file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            if name not in self.empty:
                exec(compile(file.read_bytes(), file, "exec"), vars(module))
        return self.modules[name]

    def statement(self, name, globals=None, locals=None, fromlist=(), level=0):
        name = importlib.util.resolve_name("." * level + name, (globals or {}).get("__package__"))
        module = self.load(name)
        if isinstance(module, MagicMock) and not fromlist:
            return MagicMock(__version__="1.0")
        if not fromlist:
            return self.load(name.partition(".")[0])
        unused = {own: MagicMock() for own in fromlist if f"{name}.{own}" in UNUSED}
        if unused:
            return types.SimpleNamespace(**vars(module) | unused)
        for own in fromlist:
            if own != "*" and not hasattr(module, own):
                setattr(module, own, self.load(f"{name}.{own}"))
        return module


def ctc(lib, scores):
    logs, targets = scores.log_softmax(2).permute(1, 0, 2), lib.tensor([[1, 2, 2], [4, 3, 0]])
    return lib.nn.CTCLoss()(logs, targets, [len(logs)] * 2, [3, 2])


# The module, the model, and the shapes of its inputs.
PICTURES = [(2, 3, 32, 32)]
MODELS = {
    "torchvision.models.resnet": (lambda m: m.ResNet(m.Bottleneck, [1, 1, 1, 1]), PICTURES),
    "torchvision.models.densenet": (lambda m: m.DenseNet(8, (2, 2), 16), PICTURES),
    "efficientnet_pytorch.model": (
        lambda m: m.EfficientNet.from_name("efficientnet-b0", image_size=64, drop_connect_rate=0),
        [(2, 3, 64, 64)],
    ),
    "pretrainedmodels.models.senet": (
        lambda m: m.SENet(m.SEResNetBottleneck, [1, 1, 1, 1], 1, 16, None, 64, False, 1, 0),
        [(2, 3, 208, 208)],
    ),
    "pytorchcv.models.shufflenetv2": (lambda m: m.shufflenetv2_wd2(), [(2, 3, 224, 224)]),
    "facenet_pytorch.models.inception_resnet_v1": (
        lambda m: m.InceptionResnetV1(),
        [(3, 3, 80, 80)],
    ),
    "resnest.torch.resnet": (
        lambda m: m.ResNet(m.Bottleneck, [1] * 4, 2, avd=True),
        [(3, 3, 32, 32)],
    ),
    "unet.unet": (
        lambda m: m.UNet3D(
            out_channels_first_layer=4, num_encoding_blocks=3, normalization="instance", padding=1
        ),
        [(1, 1, 8, 8, 8)],
    ),
    "torchgan.models.dcgan": (lambda m: m.DCGANGenerator(16, step_channels=8), [(4, 16)]),
    "torchaudio.models.wavernn": (
        lambda m: m.WaveRNN([2, 2], 16, 4, 1, 8, 8, 3, 6, 8, 8),
        [(2, 1, 16), (2, 1, 6, 6)],
    ),
    "torchaudio.models.conv_tasnet": (lambda m: m.ConvTasNet(2, 4, 8, 3, 8, 8, 2, 2), [(2, 1, 99)]),
    "vocos.models": (lambda m: m.VocosResNetBackbone(6, 8, 2), [(2, 6, 30)]),
    "denoiser.demucs": (lambda m: m.Demucs(hidden=4, depth=2, causal=False), [(2, 1, 90)]),
    "pytorch_tcn.tcn": (lambda m: m.TCN(3, [4, 8], causal=False), [(2, 3, 20)]),
    "easyocr.model.model": (lambda m: m.Model(1, 32, 16, 5), [(2, 1, 32, 48), (1,)]),
    "pytorch_pretrained_vit.transformer": (lambda m: m.Transformer(2, 16, 2, 32, 0), [(2, 5, 16)]),
    "torchvision.models.vision_transformer": (
        lambda m: m.VisionTransformer(32, 8, 2, 2, 16, 32),
        PICTURES,
    ),
}


def train(lib, model, inputs, name):
    for module in model.double().train().modules():
        module.training &= "Dropout" not in type(module).__name__
    optimizer = lib.optim.SGD(model.parameters(), 1e-3, 0.9)
    for _ in range(3):
        optimizer.zero_grad()
        y = model(*map(lib.tensor, inputs))
        (ctc(lib, y) if "easyocr" in name else (y - 0.5).square().mean()).backward()
        optimizer.step()
    grads = {
        f"{key}.grad": own.grad for key, own in model.named_parameters() if own.grad is not None
    }
    return {
        key: own.detach().numpy() for key, own in {"y": y, **grads, **model.state_dict()}.items()
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_three_steps_agree(rng, folder, name):
    if name.startswith("torchvision"):
        folder = Path(importlib.util.find_spec("torchvision").origin).parents[1]
    make, shapes = MODELS[name]
    theirs, ours = (make(Project(folder, name, lib).model) for lib in (torch, faltung))
    assert isinstance(ours, faltung.nn.Module)
    ours.load_state_dict(
        {key: faltung.from_dlpack(own) for key, own in theirs.state_dict().items()}
    )
    inputs = [rng.normal(size=shape) for shape in shapes]
    got, want = train(faltung, ours, inputs, name), train(torch, theirs, inputs, name)
    assert list(got) == list(want)
    for key in want:
        scale = max(np.abs(want[key]).max(), 1e-3)
        np.testing.assert_allclose(got[key], want[key], 0, 1e-5 * scale, err_msg=key, strict=True)
