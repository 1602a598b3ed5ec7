"""The reference implementations' side of the tests beside this file: `reference.py CASE FOLDER`."""

import json
import os
import sys
import wave
from pathlib import Path

import numpy as np
import skimage
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

PHOTOS = "astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png camera.png".split()
SAMPLES = Path(skimage.__file__).parent / "data"
STABLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


def resnets():
    saved = {}
    for depth in (18, 50):
        model = timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
        for photo in PHOTOS:
            Path(photo).write_bytes((SAMPLES / photo).read_bytes())
            x = prepare(Image.open(photo).convert("RGB"))[None]
            saved[f"{depth}.{photo}"] = {"input": x, "logits": model(x)}
    for depth in (34, 101, 152):
        state = timm.create_model(f"resnet{depth}").state_dict()
        saved[f"shapes{depth}"] = {name: torch.tensor(w.shape) for name, w in state.items()}
    torch.save(saved, "resnets.pt")


def published():
    saved = {}
    for name in ("mobilenetv3_small_100.lamb_in1k", "convnext_tiny.fb_in1k"):
        model = timm.create_model(name, pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
        x = torch.stack([prepare(Image.open(SAMPLES / photo).convert("RGB")) for photo in PHOTOS])
        saved[name] = {"input": x, "logits": model(x)}
    torch.save(saved, "logits.pt")


@torch.no_grad()
def architectures():
    """No weight is left at 0 or 1, and the norms' statistics fit the input."""
    for name in Path("names").read_text().split():
        with torch.device("meta"):
            size = sum(weight.numel() for weight in timm.create_model(name).parameters())
        if size > 30e6 and "FALTUNG_ALL_ARCHITECTURES" not in os.environ:
            continue
        model, x = timm.create_model(name, num_classes=7), torch.randn(4, 3, 97, 64)
        for weight in model.parameters():
            if weight.ndim == 1:
                weight.add_(torch.randn_like(weight), alpha=0.1)
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 0.9
        model(x)
        save_for_hf(model.eval(), name, safe_serialization=True)
        rounded, logits = model(x), model.double()(x.double())
        assert logits.std(0).mean() > 1e-3, f"{name} ignores its input"
        save_file({"x": x, "logits": logits, "rounded": rounded}, f"{name}/x.safetensors")


def random_speech_models():
    for name, variant in {"plain": {}, "stable": STABLE}.items():
        small_wav2vec2(**variant).save_pretrained(name)
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(name)
        Path(name, "vocab.json").write_text(json.dumps({"<pad>": 0}))


def onnx_runtime():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime

    paths = list(Path().glob("*.onnx"))
    assert len(paths) == 5
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        saved = load_file(path.with_suffix(".safetensors"))
        for batch in (1, 7):
            (got,) = session.run(["output"], {"input": saved[f"input{batch}"].numpy()})
            want = saved[f"output{batch}"].numpy()
            error = np.abs(got - want).max() / np.abs(want).max()
            print(f"{path} at batch {batch}: {error:.1e}")
            assert got.shape == want.shape and error < 1e-4


def variants():
    """Each folder has an input and timm's logits beside the model."""
    for number, (name, arguments) in enumerate(
        [
            ("resnet18", {}),
            ("resnet18", {"output_stride": 8, "global_pool": "max"}),
            ("resnet18", {"output_stride": 16, "global_pool": "catavgmax", "in_chans": 1}),
            ("resnet50", {"output_stride": 8, "global_pool": "avgmax", "in_chans": 4}),
            ("resnet18", {"num_classes": 0}),
        ]
    ):
        model = timm.create_model(name, zero_init_last=False, **{"num_classes": 5, **arguments})
        x = torch.randn(2, model.in_chans, 72, 56)
        labels = {"label_names": {0: "cat", 3: "dog"}} if model.num_classes else {}
        save_for_hf(model.eval(), str(number), labels, safe_serialization=True)
        logits = timm.create_model(f"local-dir:{number}", pretrained=True).eval()(x)
        save_file({"x": x, "logits": logits}, f"{number}/x.safetensors")


def formats():
    """Each picture has what Pillow makes of it beside it, as a `.npy` file."""
    photo = Image.open(SAMPLES / "chelsea.png").resize((90, 60))
    clear = photo.copy()
    clear.putalpha(Image.linear_gradient("L").resize(photo.size))
    for name, picture in {
        "colour.jpg": photo,
        "grey.jpg": photo.convert("L"),
        "cmyk.jpg": photo.convert("CMYK"),
        "palette.png": photo.convert("P"),
        "bits.png": photo.convert("1"),
        "alpha.png": clear,
        "grey alpha.png": clear.convert("LA"),
        "alpha.webp": clear,
        "colour.webp": photo,
        "colour.bmp": photo,
        "palette.bmp": photo.convert("P"),
        "bits.bmp": photo.convert("1"),
        "palette.gif": photo,
        "colour.ppm": photo,
        "grey.pgm": photo.convert("L"),
        "bits.pbm": photo.convert("1"),
    }.items():
        picture.save(name, quality=95)
    photo.save("progressive.JPEG", progressive=True)
    photo.convert("P").save("clear palette.png", transparency=0)
    photo.convert("P").save("clear palette.gif", transparency=0)
    for mode in ("1", "L", "RGB", "RGBA", "CMYK"):
        clear.convert(mode).save(f"{mode}.tif", compression="tiff_lzw")
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for extension in ("jpg", "png", "webp"):
            photo.save(f"turned{orientation}.{extension}", exif=exif)
    for path in list(Path().iterdir()):
        upright = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        np.save(f"{path}.npy", np.array(flat.convert("RGB")))
    grey = np.array(photo.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    np.save("deep.png.npy", np.stack([grey] * 3, -1))


def small_wav2vec2(**variant):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.Wav2Vec2Config(
        **sizes, **variant, num_hidden_layers=2, conv_dim=[8] * 7, initializer_range=0.3
    )
    return transformers.Wav2Vec2ForCTC(config).eval()


def speech():
    with wave.open(str(Path(__file__).parents[2] / "data/speech.wav")) as file:
        sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    name = "facebook/wav2vec2-base-960h"
    processor = transformers.AutoProcessor.from_pretrained(name)
    x = processor(sound, sampling_rate=16000, return_tensors="pt").input_values
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name).eval()
    logits = model(x).logits
    Path("text").write_text(processor.decode(logits[0].argmax(-1)))

    stable = small_wav2vec2(**STABLE)
    stable.save_pretrained("stable")
    processor.save_pretrained("stable")
    saved = {"sound": torch.tensor(sound), "input": x, "logits": logits}
    saved["exact"] = model.double()(x.double()).logits
    torch.save({**saved, "stable": stable(x).logits}, "speech.pt")


def training():
    """Repeats each of faltung's runs, and loads its result."""
    data = load_file("data.safetensors")
    for name, make in {
        "sgd": lambda groups: torch.optim.SGD(groups, 1e-2, 0.9, weight_decay=1e-3),
        "nesterov": lambda groups: torch.optim.SGD(groups, 1e-2, 0.9, nesterov=True),
        "adam": lambda groups: torch.optim.Adam(groups, 1e-3, weight_decay=1e-3),
        "adamw": lambda groups: torch.optim.AdamW(groups, 1e-3),
    }.items():
        model = timm.create_model("resnet18", num_classes=10).double()
        model.load_state_dict(load_file("start.safetensors"))
        body = [param for key, param in model.named_parameters() if not key.startswith("fc")]
        optimizer = make([{"params": body}, {"params": model.fc.parameters(), "weight_decay": 0}])
        optimizer.param_groups[1]["lr"] *= 2
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
        losses = []
        for x, labels in zip(data["x"], data["labels"]):
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(x), labels))
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 4.0)
            optimizer.step()
            schedule.step()
        error = (torch.stack(losses) - data[name]).abs().max().item()
        print(f"{name}: the losses differ by {error:.1e}")
        assert error < 1e-6
        expected = model.eval()(data["x"][0])
        model.load_state_dict(load_file(f"{name}.safetensors"))
        torch.testing.assert_close(model(data["x"][0]), expected, atol=1e-6, rtol=0)


def saved_classifier():
    model, saved = timm.create_model("local-dir:model", pretrained=True), load_file("x.safetensors")
    torch.testing.assert_close(model.eval()(saved["x"]), saved["logits"], atol=1e-4, rtol=0)
    assert model.pretrained_cfg["label_names"] == ["chat", "bär"]


def saved_variants():
    for folder in "0123":
        model = timm.create_model(f"local-dir:{folder}/again", pretrained=True).eval()
        saved = load_file(f"{folder}/x.safetensors")
        torch.testing.assert_close(model(saved["x"]), saved["logits"])


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
