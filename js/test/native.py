"""Write what the native library computes for the network of examples/network.ts."""

import gzip
import math
import sys
from pathlib import Path

import numpy as np

import faltung
import faltung.nn.functional as F

DATA = Path(__file__).parents[2] / "crates/faltung-cli/data"
LAYERS = {"conv1": (32, 1, 3, 3), "conv2": (64, 32, 3, 3), "hidden": (128, 3136), "fc": (10, 128)}


def read(name, header):
    data = gzip.decompress((DATA / f"train-{name}-ubyte.gz").read_bytes())
    return faltung.tensor(np.frombuffer(data, "uint8", offset=header))


def forward(x):
    for name in ("conv1", "conv2"):
        x = F.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1)
        x = F.max_pool2d(x, 2).relu()
    x = F.linear(x.flatten(1), weights["hidden.weight"], weights["hidden.bias"]).relu()
    return F.linear(x, weights["fc.weight"], weights["fc.bias"])


faltung.manual_seed(0)
weights = {}
for name, shape in LAYERS.items():
    weight = faltung.randn(shape) * math.prod(shape[1:]) ** -0.5
    weights[f"{name}.weight"] = weight.requires_grad_()
    weights[f"{name}.bias"] = faltung.zeros(shape[0], requires_grad=True)
pictures = (read("images-idx3", 16).reshape(-1, 1, 28, 28)[:64] / 255 - 0.29) / 0.35
labels = read("labels-idx1", 8)[:64].long()
results = {"scores": forward(pictures)}
F.cross_entropy(results["scores"], labels).backward()
results |= {f"grad {name}": weight.grad for name, weight in weights.items()}
optimizer = faltung.optim.AdamW(weights.values(), lr=1e-3)
optimizer.step()
results["loss after a step"] = F.cross_entropy(forward(pictures), labels)
faltung.save(results, sys.argv[1])
