#!/usr/bin/env python3
"""Train a small convolutional network on Fashion-MNIST, and resume where a checkpoint left off.

This is a PyTorch script with other imports. With `torch` in place of `faltung`, it runs there.
"""

import argparse
import gzip
import time
from pathlib import Path
from typing import Any

import numpy as np

import faltung as torch
from faltung import nn
from faltung.utils.data import DataLoader, Dataset

BUILT_IN = Path(__file__).resolve().parents[2] / "crates/faltung-cli/data"


class Pictures(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path, part: str, limit: int | None) -> None:
        def read(name: str, header: int) -> Any:
            data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
            return np.frombuffer(data, "uint8", offset=header)

        self.pixels = torch.tensor(read("images-idx3", 16)).view(-1, 1, 28, 28) / 255
        self.labels: list[int] = read("labels-idx1", 8)[:limit].tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.pixels[index], self.labels[index]


def block(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            block(1, 32),
            block(32, 32),
            nn.MaxPool2d(2),
            block(32, 64),
            block(64, 64),
            nn.MaxPool2d(2),
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(64 * 7 * 7, 10))

    def forward(self, x: torch.Tensor) -> Any:
        return self.head(self.features(x).flatten(1))


@torch.no_grad()
def accuracy(model: nn.Module, pictures: Pictures) -> float:
    model.eval()
    hits = ((model(x).argmax(1) == labels).sum().item() for x, labels in DataLoader(pictures, 256))
    return float(sum(hits)) / len(pictures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, default=BUILT_IN, help="a folder of the four IDX files"
    )
    parser.add_argument("--limit", type=int, help="use only so many pictures")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--stop-after", type=int, help="end early, after this epoch")
    parser.add_argument("--checkpoint", type=Path, help="resume from this file, and write it")
    args = parser.parse_args()

    torch.manual_seed(0)
    train, test = (Pictures(args.data, part, args.limit) for part in ("train", "t10k"))
    model, loader = Net(), DataLoader[Any](train, batch_size=64, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, args.epochs * len(loader))
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
    done = 0
    if args.checkpoint and args.checkpoint.exists():
        checkpoint = torch.load(args.checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        done = checkpoint["epoch"]

    for epoch in range(done + 1, (args.stop_after or args.epochs) + 1):
        start = time.perf_counter()
        model.train()
        for x, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
            schedule.step()
        right = accuracy(model, test)
        print(f"epoch {epoch}: {right:.1%} right, in {time.perf_counter() - start:.2f} s")
        if args.checkpoint:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**states, "epoch": epoch}, args.checkpoint)


if __name__ == "__main__":
    main()
