"""Schedules, data loaders and checkpoints."""

import collections
import io
import os
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import faltung
from faltung.utils import data

SCHEDULES = """LambdaLR(o, lambda epoch: 0.9**epoch); MultiplicativeLR(o, [lambda _: 0.5, lambda e: 1 / e])
StepLR(o, 3); MultiStepLR(o, [2, 5, 5]); ExponentialLR(o, 0.9); ConstantLR(o); LinearLR(o)
PolynomialLR(o, 9, 2)
CosineAnnealingLR(o, 5, 0.01); CosineAnnealingWarmRestarts(o, 2, 2); OneCycleLR(o, [1, 2], 20)
OneCycleLR(o, 1, epochs=4, steps_per_epoch=5, three_phase=True, anneal_strategy="linear")
SequentialLR(o, [LinearLR(o, total_iters=3), CosineAnnealingLR(o, 20)], [3])
ChainedScheduler([ConstantLR(o), ExponentialLR(o, 0.9)]); ReduceLROnPlateau(o, patience=1, cooldown=1)"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("code", SCHEDULES.replace("\n", ";").split(";"))
def test_a_schedule_is_pytorchs_across_a_restart(code, tmp_path):
    def start(lib):
        groups = [{"params": [lib.ones(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.5)]
        optimizer = lib.optim.Adam(groups)
        return optimizer, eval(code.strip(), {**vars(lib.optim.lr_scheduler), "o": optimizer})

    def settings(lib):
        optimizer, schedule = start(lib)
        for epoch in range(18):
            yield [(own["lr"], own["betas"][0]) for own in optimizer.param_groups]
            schedule.step(*[abs(epoch - 4)] * ("Plateau" in code))
            if epoch == 6 and lib is faltung:
                lib.save([optimizer.state_dict(), schedule.state_dict()], tmp_path / "state.pt")
                optimizer, schedule = start(lib)
                for own, state in zip((optimizer, schedule), lib.load(tmp_path / "state.pt")):
                    own.load_state_dict(state)

    np.testing.assert_allclose(list(settings(faltung)), list(settings(torch)), 1e-12, 1e-15)


Pair = collections.namedtuple("Pair", "first second")


class Records:
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return {
            "array": np.full(2, index, "float32"),
            "pair": Pair(index, index / 2),
            "text": f"{index:03}",
        }


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(own) for key, own in batch.items()}
    if isinstance(batch, list | tuple):
        return type(batch).__name__, [*map(plain, batch)]
    return (batch.tolist(), str(batch.dtype).split(".")[1]) if hasattr(batch, "dtype") else batch


@pytest.mark.parametrize(
    "options",
    [
        dict(batch_size=3),
        dict(batch_size=3, drop_last=True, num_workers=2, persistent_workers=True),
        dict(batch_size=None, sampler=[3, 1]),
        dict(batch_sampler=[[0], [5, 2]], num_workers=1, collate_fn=len),
    ],
)
def test_batches_are_pytorchs(options):
    ours, theirs = (lib.utils.data.DataLoader(Records(), **options) for lib in (faltung, torch))
    assert len(ours) == len(theirs)
    assert [*map(plain, ours)] == [*map(plain, ours)] == [*map(plain, theirs)]


class Stream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(info.id, 7, info.num_workers) if info else range(7))


def test_workers_share_a_stream():
    assert [own.tolist() for own in data.DataLoader(Stream(), 4)] == [[0, 1, 2, 3], [4, 5, 6]]
    batches = data.DataLoader(Stream(), 3, num_workers=2)
    assert [own.tolist() for own in batches] == [[0, 2, 4], [1, 3, 5], [6]]


def test_workers_draw_their_own_random_numbers_from_the_seed():
    def epochs():
        faltung.manual_seed(1)
        draw = lambda _: (faltung.rand(()).item(), np.random.rand())  # noqa: E731
        loader = data.DataLoader(range(4), num_workers=2, collate_fn=draw)
        return [number for _ in range(2) for batch in loader for number in batch]

    assert epochs() == epochs() and len(set(epochs())) == 16


@pytest.mark.parametrize(
    ("error", "work"), [(ZeroDivisionError, lambda _: 1 / 0), (RuntimeError, lambda _: os._exit(1))]
)
def test_a_failure_in_a_worker_reaches_the_loop(error, work):
    with pytest.raises(error):
        list(data.DataLoader(range(4), num_workers=2, collate_fn=work))


def test_splits_and_samplers_cover_the_dataset():
    dataset = data.TensorDataset(faltung.arange(11))
    parts = data.random_split(dataset, [0.5, 0.25, 0.25], faltung.Generator().manual_seed(0))
    assert [*map(len, parts)] == [6, 3, 2]
    for loader in (
        data.DataLoader(parts[0] + parts[1] + parts[2], 11, shuffle=True),
        data.DataLoader(dataset, 11, sampler=data.SubsetRandomSampler(range(11))),
        data.DataLoader(dataset, 11, sampler=data.WeightedRandomSampler([1] * 11, 11, False)),
    ):
        ((order,),) = loader
        assert sorted(order.tolist()) == list(range(11)) != order.tolist()


def checkpoint(lib):
    weights = {
        "w": lib.arange(6.0).reshape(2, 3).T,
        "half": lib.ones(()).bfloat16(),
        "none": lib.ones(0, 2),
    }
    return {"model": weights, "epoch": 3, "state": {0: [None, (1.5, "007"), lib.tensor([True])]}}


@pytest.mark.parametrize("writer", [faltung, torch])
@pytest.mark.parametrize("reader", [faltung, torch])
def test_a_checkpoint_crosses_between_the_libraries(writer, reader, tmp_path):
    writer.save(checkpoint(writer), tmp_path / "a.pth")
    writer.save(checkpoint(writer), file := io.BytesIO())
    for source in (tmp_path / "a.pth", io.BytesIO(file.getvalue())):
        assert plain(reader.load(source, weights_only=True)) == plain(checkpoint(reader))


def test_a_nested_file_from_pytorch_has_its_flat_names_and_its_own(tmp_path):
    torch.save({**checkpoint(torch), "loss": torch.nn.MSELoss()}, tmp_path / "a.pt")
    with pytest.warns(UserWarning, match="a pickled module"):
        state = faltung.load(tmp_path / "a.pt")
    torch.save({"model": None}, tmp_path / "a.pt")
    assert "model.w" in list(state) and "model" not in list(state)
    assert (
        state["model"]["w"].equal(state["model.w"]) and state.get("epoch") == 3 and "x" not in state
    )


def test_narrow_integers_in_a_nested_file_are_widened(tmp_path):
    torch.save(
        {"m": [torch.tensor([-1, 300]).short(), torch.tensor([-2]).char()]}, tmp_path / "a.pt"
    )
    for state in (faltung.load(tmp_path / "a.pt"), faltung.load(tmp_path / "a.pt", "cpu")):
        assert [own.tolist() for own in state.pop("m")] == [[-1, 300], [-2]]


@pytest.mark.parametrize(
    "change",
    [
        lambda o, p: o.state.clear(),
        lambda o, p: o.state[p]["exp_avg"].zero_(),
        lambda o, p: o.param_groups[0]["params"].pop(0),
    ],
)
def test_changes_to_an_optimizers_state_count(change):
    def run(lib):
        a, b = (lib.ones(1, dtype=lib.float64, requires_grad=True) for _ in range(2))
        optimizer = lib.optim.Adam([a, b], 0.1)
        for step in range(4):
            (3 * a - b * b).sum().backward()
            optimizer.step()
            if step == 1:
                change(optimizer, b)
        return a.item(), b.item()

    np.testing.assert_allclose(run(faltung), run(torch), 1e-12)


def test_no_code_in_a_file_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"model": {"w": torch.ones(1)}, "trap": Trap()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="mkdir, and faltung runs no code"):
        faltung.load(tmp_path / "a.pt", "cpu")
    with pytest.warns(UserWarning):
        assert faltung.load(tmp_path / "a.pt")["model"]["w"] == 1
    assert not (tmp_path / "sprung").exists()


def test_what_cannot_be_saved_leaves_the_file_alone(tmp_path):
    faltung.save({"epoch": np.int64(1)}, tmp_path / "a.pt")
    with pytest.raises(TypeError, match="not a Linear.*state_dict"):
        faltung.save({"model": faltung.nn.Linear(1, 1)}, tmp_path / "a.pt")
    with pytest.raises(TypeError, match="use .pt"):
        faltung.save({"epoch": 2}, tmp_path / "a.safetensors")
    assert faltung.load(tmp_path / "a.pt") == {"epoch": 1}


def test_a_safetensors_file_named_pt_still_loads(tmp_path):
    faltung.save({"w": faltung.ones(1)}, tmp_path / "a.safetensors")
    assert faltung.load((tmp_path / "a.safetensors").rename(tmp_path / "a.pt"), "cpu")["w"] == 1


def test_an_optimizer_of_ones_own():
    class Sign(faltung.optim.Optimizer):
        @faltung.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                self.state[parameter]["last"] = parameter.grad.sign()
                parameter -= self.state[parameter]["last"] * self.defaults["lr"]

    weight = faltung.ones(1, requires_grad=True)
    (optimizer := Sign([weight], {"lr": 3})).zero_grad()
    weight.sum().backward()
    optimizer.step()
    assert (
        weight == -2 and pickle.loads(pickle.dumps(optimizer.state_dict()))["state"][0]["last"] == 1
    )


@pytest.mark.parametrize("library", ["faltung", "torch"])
def test_the_tutorial_resumes_on_both_libraries(library, tmp_path, monkeypatch, capsys):
    source = (Path(__file__).parents[1] / "examples/train.py").read_text()
    for epochs in (1, 2, 3):
        script = tmp_path / "train.py"
        script.write_text(
            source.replace("import faltung as", f"import {library} as").replace(
                "from faltung", f"from {library}"
            )
        )
        options = [Path(__file__).parents[2] / "crates/faltung-cli/data", "--limit", 1500]
        options += ["--epochs", 3, "--stop-after", epochs, "--checkpoint", tmp_path / "last.pt"]
        monkeypatch.setattr("sys.argv", ["train.py", *map(str, options)])
        runpy.run_path(script, run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines] == ["epoch 1", "epoch 2", "epoch 3"]
    assert float(lines[-1].split()[2].rstrip("%")) > 70
