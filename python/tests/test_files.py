"""Files of other libraries that hold more than tensors."""

import argparse
import collections
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import faltung

W = torch.tensor([1.0, 2.0])
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


class Node:
    """Knows its parent, as the nodes of an OmegaConf configuration do."""

    def __init__(self, parent=None, depth=3):
        self.parent, self.depth = parent, depth
        self.content = {key: Node(self, depth - 1) for key in "abc"[:depth]}


def save_legacy(value, path):
    torch.save(value, path, _use_new_zipfile_serialization=False)


def save_npz(tensors, path):
    with open(path, "wb") as file:
        np.savez(file, **{name: tensor.numpy() for name, tensor in tensors.items()})


def loaded(path):
    """The values that load, and the warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        state = faltung.load(path)
    assert all(own.filename == __file__ and str(path) in str(own.message) for own in caught)
    return {name: x.tolist() for name, x in state.items()}, "".join(str(x.message) for x in caught)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [torch.save, save_legacy])
@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("complex64", lambda: W.cfloat()),
        ("complex128", lambda: torch.nn.Parameter(W.cdouble())),
        ("float8_e4m3fn", lambda: W.to(torch.float8_e4m3fn)),
        ("sparse", lambda: W.to_sparse()),
        ("sparse", lambda: torch.eye(2).to_sparse_csr()),
        ("quantised", lambda: torch.quantize_per_tensor(W, 0.1, 0, torch.qint32)),
        ("meta", lambda: W.to("meta")),
        ("beyond int64", lambda: torch.tensor([2**63], dtype=torch.uint64)),
        ("beyond 64 bits", lambda: 2**70),
        ("text", lambda: "resnet"),
        ("bytes", lambda: b"\xff"),
        ("numpy.ndarray", lambda: np.ones(2)),
        ("torch.float16", lambda: torch.float16),
        ("pickled module", torch.nn.MSELoss),
        ("pickled module", lambda: torch.nn.Linear(2, 3)),
        ("Node", Node),
        ("Node", lambda: Node().content["b"]),
    ],
)
def test_pytorch_files_load_without(tmp_path, save, kind, make):
    save({"a": W, "odd": make(), "z": W + 2, "epoch": 3, "best": None}, tmp_path / "x.pth")
    state, warning = loaded(tmp_path / "x.pth")
    assert state == {"a": [1, 2], "z": [3, 4], "epoch": 3}
    assert "represent: odd (" in warning and kind in warning and "best" not in warning


def test_cycles_hide_no_tensor_and_no_option(tmp_path):
    holder = argparse.Namespace(w=W)
    holder.me = holder
    saved = {"holder": holder, "args": argparse.Namespace(lr=0.5, config=Node())}
    saved["self"] = saved
    torch.save(saved, tmp_path / "x.pt")
    state, warning = loaded(tmp_path / "x.pt")
    assert state == {"holder.w": [1, 2], "args.lr": 0.5}
    assert "holder.me, self (a container inside itself)" in warning and "args.config (" in warning


@pytest.mark.parametrize("protocol", [2, 5])
def test_subclasses_of_dict_and_list_keep_their_keys(tmp_path, protocol):
    saved = {
        "state": collections.defaultdict(dict, {0: {"w": W}}),
        "many": collections.defaultdict(int, {5: 1, 7: 2}),
        "none": collections.defaultdict(int),
        "queue": collections.deque([W, 4]),
    }
    torch.save(saved, tmp_path / "x.pt", pickle_protocol=protocol)
    expected = {"state.0.w": [1, 2], "many.5": 1, "many.7": 2, "queue.0": [1, 2], "queue.1": 4}
    assert loaded(tmp_path / "x.pt") == (expected, "")


def test_numpy_files_load_without_text_objects_and_records(tmp_path):
    odd = {"names": ["cat"], "objects": [{}], "rope": [1j], "table": np.zeros(1, "u1, f4")}
    np.savez_compressed(tmp_path / "x.npz", **odd, w=W.numpy(), day=np.datetime64("2020"))
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.writestr("README", "hello")
    state, warning = loaded(tmp_path / "x.npz")
    assert state == {"w": [1, 2]}
    assert all(f"{name} (" in warning for name in [*odd, "day", "README"])


def test_a_sharded_model_loads_without_a_tensor_that_its_index_lists(tmp_path):
    tensors = {"rope": W.cfloat(), "small": W.to(torch.float8_e5m2), "w": W}
    safetensors.torch.save_file(tensors, tmp_path / "a")
    index = '{"weight_map": {"rope": "a", "small": "a", "w": "a"}}'
    (tmp_path / "model.safetensors.index.json").write_text(index)
    state, warning = loaded(tmp_path)
    assert state == {"w": [1, 2]} and "rope (" in warning and "small (" in warning


@pytest.mark.parametrize("save", [torch.save, save_legacy, save_npz, safetensors.torch.save_file])
def test_integers_of_every_width_load(tmp_path, save):
    ends = {name: [np.iinfo(name).min, min(np.iinfo(name).max, 2**63 - 1)] for name in INTEGERS}
    save({name: torch.from_numpy(np.array(ends[name], name)) for name in ends}, tmp_path / "x")
    assert loaded(tmp_path / "x") == (ends, "")


def test_programs_get_advice_on_converting_them(tmp_path):
    torch.save({"ema": torch.nn.Linear(1, 1)}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r'\["ema"\].state_dict'):
        faltung.load(tmp_path / "model.pt")
    with zipfile.ZipFile(tmp_path / "script.pt", "w") as archive:
        for name in ("data.pkl", "constants.pkl"):
            archive.writestr(f"script/{name}", b"\x80\x02).")
    with pytest.raises(ValueError, match="TorchScript program; convert it with an older PyTorch"):
        faltung.load(tmp_path / "script.pt")


def test_saving_under_a_pytorch_name_warns(tmp_path):
    with pytest.warns(UserWarning, match="pytorch_model.bin: it is a safetensors file"):
        faltung.save({"w": faltung.ones(1)}, tmp_path / "pytorch_model.bin")
    assert safetensors.torch.load_file(tmp_path / "pytorch_model.bin")["w"].tolist() == [1]
    with warnings.catch_warnings(), pytest.raises(UserWarning):
        warnings.simplefilter("error")
        faltung.save({}, tmp_path / "last.ckpt")
