"""PyTorch's and NumPy's side of the tests beside this file: `reference.py CASE FOLDER`."""

import argparse
import collections
import os
import sys
import warnings

import numpy as np
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import parametrizations


def record(name, layer, *shapes, call=None):
    """Saves a layer, its inputs, and what a step of training and then evaluation give."""
    layer, call = layer.double(), call or (lambda layer, *inputs: layer(*inputs))
    with torch.no_grad():
        for param in layer.parameters():
            param.add_(0.1 * torch.randn_like(param))
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    before = {key: value.clone() for key, value in layer.state_dict().items()}
    output = call(layer, *inputs)
    output.sin().sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.1).step()
    saved = {"before": before, "inputs": inputs, "training": output, "after": layer.state_dict()}
    torch.save({**saved, "evaluation": call(layer.eval(), *inputs)}, f"{name}.pt")


def joined(*tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def layers():
    record("reflect", nn.Conv1d(4, 6, 4, 1, "same", 2, 2, padding_mode="reflect"), (2, 4, 11))
    record("circular", nn.Conv2d(2, 3, 3, 2, (1, 2), padding_mode="circular"), (2, 2, 5, 6))
    record("replicate", nn.Conv3d(2, 3, 2, 1, 1, padding_mode="replicate"), (2, 3, 4, 5))
    record("transposed", nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), (2, 4, 5, 3))
    record("batch", nn.BatchNorm1d(3, eps=1e-3, momentum=None), (5, 3))
    record("instance", nn.InstanceNorm2d(3, affine=True, track_running_stats=True), (2, 3, 4, 5))
    record("group", nn.GroupNorm(2, 4), (3, 4, 5))
    stages = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    record("sequential", nn.Sequential(*stages, nn.LayerNorm(16), nn.Linear(16, 3)), (3, 2, 6, 6))
    record("weight_norm", parametrizations.weight_norm(nn.Conv1d(2, 3, 4), dim=2), (2, 2, 6))
    record("spectral", parametrizations.spectral_norm(nn.ConvTranspose1d(2, 3, 2)), (2, 2, 6))
    record("old_weight_norm", nn.utils.weight_norm(nn.Linear(4, 3)), (2, 4))
    record("old_spectral", nn.utils.spectral_norm(nn.Linear(4, 3)), (2, 4))

    def lstm(layer, x, hidden, cell):
        output, state = layer(x, (hidden, cell))
        return joined(output, *state)

    stack = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
    record("lstm", stack, (2, 5, 3), (4, 2, 4), (4, 2, 4), call=lstm)
    record("gru", nn.GRU(3, 4, 2), (5, 3), call=lambda layer, x: joined(*layer(x)))

    def masked(layer, query, key, value, mask):
        return layer(query, key, value, key_padding_mask=mask, need_weights=False)[0]

    attention = nn.MultiheadAttention(6, 2, kdim=3, vdim=5, batch_first=True)
    record("attention", attention, (2, 4, 6), (2, 7, 3), (2, 7, 5), (2, 7), call=masked)
    later = torch.ones(4, 4, dtype=torch.bool).triu(1)
    causal = nn.MultiheadAttention(6, 3)
    record("causal", causal, (4, 2, 6), call=lambda own, x: own(x, x, x, attn_mask=later)[0])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def files():
    """Each `same.*` holds the values in `expected.safetensors` that have its names."""
    base = torch.arange(24.0).reshape(2, 3, 4)
    kinds = "float16 float32 float64 uint8 int8 int16 int32 int64 bool".split()
    plain = {kind: (base - 9 * (kind != "uint8")).to(getattr(torch, kind)) for kind in kinds}
    plain |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "é ü/ß": base[1, :, 1::2]}
    plain |= {"permuted": base.permute(2, 1, 0), "expanded": base[0, 0].expand(2, 4)}
    wide = {kind: (base * 2000).to(getattr(torch, kind)) for kind in ("uint16", "uint32", "uint64")}
    tensors = {**plain, "bfloat16": base.bfloat16()}
    dense = {name: value.contiguous().clone() for name, value in (tensors | wide).items()}
    save_file({name: value.double() for name, value in dense.items()}, "expected.safetensors")

    save_file(dense, "same.safetensors")
    os.mkdir("same.sharded")
    save_torch_state_dict(dense, "same.sharded", max_shard_size=300)
    torch.save(tensors | wide, "same.pt")
    torch.save(collections.OrderedDict(tensors), "same.protocol5.bin", pickle_protocol=5)
    torch.save(tensors, "same.legacy.pth", _use_new_zipfile_serialization=False)
    arrays = {name: value.numpy() for name, value in (plain | wide).items()}
    np.savez("same.npz", **arrays)
    swapped = {name: a.astype(a.dtype.newbyteorder(), order="F") for name, a in arrays.items()}
    np.savez_compressed("same.swapped.npz", **swapped)

    model = nn.Linear(2, 3)
    nested = {"epoch": 3, "note": "text", "args": argparse.Namespace(lr=0.5), "trap": Trap()}
    nested |= {"model": {f"module.{name}": param for name, param in model.named_parameters()}}
    torch.save({**nested, "list": [base, {7: -(2**40)}]}, "nested.pt")
    torch.save(model, "whole.pt")
    torch.save({"ema": model}, "whole.legacy.pt", _use_new_zipfile_serialization=False)
    np.save("objects.npy", np.array([{}], dtype=object))


def read_back():
    expected = load_file("expected.safetensors")
    arrays = {name: torch.from_numpy(array) for name, array in np.load("ours.npz").items()}
    for ours in (load_file("ours.safetensors"), arrays):
        assert ours.keys() == expected.keys()
        assert all(torch.equal(ours[name].double(), expected[name]) for name in ours)
    assert np.array_equal(np.load("ours.npy"), expected["permuted"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.chdir(sys.argv[2])
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
