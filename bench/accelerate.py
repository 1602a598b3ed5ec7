#!/usr/bin/env python3
"""Time a training step of PyTorch models with and without faltung.torch.accelerate.

    accelerate.py [--only CASE,...] [--threads N] [--own-threads]

Each side runs in a process of its own, in both memory formats, and its faster one counts.
A step is forward, backward and an SGD update. Ratio = plain time / accelerated time.
The error is the largest relative distance of the output or of all gradients from plain f64,
beside that of plain f32.
"""

import argparse
import copy
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
import torchvision
from torch import Tensor, nn

import faltung
from layers import fastest


class UNet3d(nn.Module):
    def __init__(self, channels: int = 1, width: int = 32, levels: int = 3) -> None:
        super().__init__()
        self.down, self.below = self.twice(channels, width), None
        if levels > 1:
            self.below = nn.Sequential(
                nn.MaxPool3d(2),
                UNet3d(width, 2 * width, levels - 1),
                nn.ConvTranspose3d(2 * width, width, 2, 2),
            )
            self.up = self.twice(2 * width, width)

    @staticmethod
    def twice(channels: int, width: int) -> nn.Module:
        return nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv3d(inputs, width, 3, padding=1, bias=False),
                    nn.BatchNorm3d(width),
                    nn.ReLU(inplace=True),
                )
                for inputs in (channels, width)
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return x if self.below is None else self.up(torch.cat([x, self.below(x)], 1))


CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet18": (torchvision.models.resnet18, (8, 3, 224, 224)),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, (8, 3, 224, 224)),
    "convnext_tiny": (torchvision.models.convnext_tiny, (4, 3, 224, 224)),
    "unet3d": (lambda: nn.Sequential(UNet3d(), nn.Conv3d(32, 4, 1)), (2, 1, 32, 32, 32)),
}


def loss(y: Tensor) -> Tensor:
    return nn.functional.cross_entropy(y, torch.randint(y.shape[1], (len(y), *y.shape[2:])))


def errors(case: str) -> list[float]:
    """Of the plain and of the accelerated model."""
    model, x = CASES[case][0](), torch.randn(CASES[case][1])

    def results(model: nn.Module, x: Tensor) -> list[Tensor]:
        torch.manual_seed(0)
        y = model(x)
        grads = torch.autograd.grad(loss(y), list(model.parameters()))
        return [y.detach(), torch.cat([grad.flatten() for grad in grads])]

    # Dropout draws other numbers in f64.
    for layer in model.modules():
        layer.training = isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d)
    exact = results(copy.deepcopy(model).double(), x.double())
    return [
        max(float((a - b).norm() / b.norm()) for a, b in zip(results(side, x), exact))
        for side in (model, faltung.torch.accelerate(copy.deepcopy(model)))
    ]


def serve(case: str, side: tuple[bool, bool], args: argparse.Namespace, pipe: Connection) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    torch.set_num_threads(args.threads)
    (is_accelerated, channels_last), model, x = side, CASES[case][0](), torch.randn(CASES[case][1])
    if channels_last:
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=layout), x.to(memory_format=layout)
    if args.own_threads:
        faltung._native._use_torch_threads = lambda address: None
    if is_accelerated:
        faltung.torch.accelerate(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        loss(model(x)).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    while pipe.recv():
        pipe.send(fastest(step))


def measure(case: str, args: argparse.Namespace) -> dict[tuple[bool, bool], float]:
    """Seconds, by whether the model is accelerated and whether its channels are last."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for side in [(False, False), (True, False), (False, True), (True, True)]:
        pipes[side], far = context.Pipe()
        context.Process(target=serve, args=(case, side, args, far), daemon=True).start()
        far.close()
    seconds = dict.fromkeys(pipes, math.inf)
    for _ in range(args.rounds):
        for side, pipe in pipes.items():
            pipe.send(True)
            seconds[side] = min(seconds[side], pipe.recv())
            time.sleep(0.1)  # lets that side's threads stop spinning
    for pipe in pipes.values():
        pipe.send(False)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="beginnings of case names, separated by commas")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--own-threads", action="store_true", help="do not borrow PyTorch's")
    args = parser.parse_args()
    ratios, cases = [], [case for case in CASES if case.startswith(tuple(args.only.split(",")))]
    if not cases:
        parser.error("--only matches no case")
    print("ms: contiguous / channels last")
    for case in cases:
        seconds = measure(case, args)
        plain, ours = (
            [1e3 * seconds[side, last] for last in (False, True)] for side in (False, True)
        )
        ratios.append(min(plain) / min(ours))
        own, error = errors(case)
        print(
            f"{case:14} plain {plain[0]:5.0f} / {plain[1]:5.0f}  accelerated {ours[0]:5.0f} / {ours[1]:5.0f}"
            f"  {ratios[-1]:.2f}x  error {error:.0e} (plain {own:.0e})",
            flush=True,
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
