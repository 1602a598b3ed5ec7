#!/usr/bin/env python3
"""Train a small convolutional network on Fashion-MNIST, with nothing but faltung and NumPy."""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np

import faltung
import faltung.nn.functional as F
from faltung import Tensor

BUILT_IN = Path(__file__).resolve().parents[2] / "crates/faltung-cli/data"
LAYERS = {
    "conv1": (32, 1, 3, 3),
    "conv2": (64, 32, 3, 3),
    "hidden": (128, 64 * 7 * 7),
    "fc": (10, 128),
}


def read(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), "uint8", offset=header)
        for name, header in [
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        ]
    )
    pictures = faltung.from_numpy(pixels).reshape(-1, 1, 28, 28) / 255
    return (pictures - 0.29) / 0.35, faltung.from_numpy(labels).long()


def initial_weights() -> dict[str, Tensor]:
    weights = {}
    for name, shape in LAYERS.items():
        weight = faltung.randn(shape) * math.prod(shape[1:]) ** -0.5
        weights[f"{name}.weight"] = weight.requires_grad_()
        weights[f"{name}.bias"] = faltung.zeros(shape[0], requires_grad=True)
    return weights


def forward(weights: dict[str, Tensor], x: Tensor) -> Tensor:
    for name in ("conv1", "conv2"):
        x = F.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1)
        x = F.max_pool2d(x, 2).relu()
    x = F.linear(x.flatten(1), weights["hidden.weight"], weights["hidden.bias"]).relu()
    return F.linear(x, weights["fc.weight"], weights["fc.bias"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, default=BUILT_IN, help="a folder of IDX files"
    )
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", type=Path, help="a safetensors file for the weights")
    args = parser.parse_args()
    (pictures, labels), (test_pictures, test_labels) = (
        read(args.data, "train"),
        read(args.data, "t10k"),
    )

    faltung.manual_seed(0)
    weights = initial_weights()
    optimizer = faltung.optim.AdamW(weights.values(), lr=1e-3)

    for epoch in range(args.epochs):
        for batch in faltung.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            F.cross_entropy(forward(weights, pictures[batch]), labels[batch]).backward()
            optimizer.step()
        with faltung.no_grad():
            is_right = forward(weights, test_pictures).argmax(1) == test_labels
        print(
            f"epoch {epoch + 1}: {is_right.float().mean().item():.1%} of the test pictures are right"
        )
    if args.out:
        faltung.save(weights, args.out)


if __name__ == "__main__":
    main()
