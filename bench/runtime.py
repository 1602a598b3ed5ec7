#!/usr/bin/env python3
"""Measure what surrounds the kernels: `runtime.py adamw`, `callers` or `memory`."""

import argparse
import copy
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import faltung
import faltung.nn.functional as F
from layers import fastest
from models import CASES, Net, mobilenet, resnet

ROUNDS = 6


def adamw() -> None:
    """A step on the parameters of three networks, in turns with PyTorch's fused one."""
    import torch

    for case in ("train-small-cnn", "train-mobilenet", "train-resnet50"):
        (model, shape), net = CASES[case], Net(faltung, True, False)
        model(net, faltung.randn(*shape))
        sizes = [param.numel() for param in net.params]
        params = [torch.randn(size, requires_grad=True) for size in sizes]
        for param in params:
            param.grad = 2 * param.detach()
        step = torch.optim.AdamW(params, fused=True).step
        command = ["cargo", "bench", "-q", "-p", "faltung", "--bench", "adamw", "--"]
        ours, theirs = [], []
        for _ in range(ROUNDS):
            output = subprocess.check_output(
                [*command, *map(str, sizes)], cwd=Path(__file__).parent
            )
            ours.append(float(output))
            theirs.append(fastest(step, seconds=0.3))
        times = f"faltung {min(ours) * 1e3:.2f} ms  torch {min(theirs) * 1e3:.2f} ms"
        print(f"{case:16}  {sum(sizes):9} parameters  {times}  {min(theirs) / min(ours):.2f}x")


def callers() -> None:
    """The requests that one caller and two serve, with one thread each and the same weights."""
    faltung.set_num_threads(1)
    for model in (resnet, mobilenet):
        shared, x = Net(faltung, False, False), faltung.randn(1, 3, 224, 224)
        model(shared, x)

        def serve(net: Net, model: Any = model, x: Any = x) -> float:
            start, requests = time.perf_counter(), 0
            while time.perf_counter() < start + 1:
                net.used, requests = 0, requests + 1
                model(net, x)
            return requests / (time.perf_counter() - start)

        with ThreadPoolExecutor(2) as pool:
            teams = [[copy.copy(shared) for _ in range(size)] for size in (1, 2)]
            rates = [[sum(pool.map(serve, team)) for team in teams] for _ in range(2 * ROUNDS)]
        one, two = map(max, zip(*rates))
        print(f"{model.__name__:10}  one {one:.1f}/s  two {two:.1f}/s  {two / one:.2f}x")


def memory() -> None:
    """The resident memory over 5,000 steps of a small network, each with an inference beside it."""

    def network(net: Net, x: Any) -> Any:
        net.used = 0
        x = net.conv_relu(x, 32, 3, 2)
        return net.head(F.max_pool2d(net.conv_relu(x, 32, 3, residual=x), 2))

    for name, sizes in (("fixed", [48]), ("changing", list(range(16, 80)))):
        trained, frozen, resident = Net(faltung, True, False), Net(faltung, False, False), []
        for step in range(1, 5001):
            x = faltung.randn(4, 3, random.choice(sizes), random.choice(sizes))
            loss = F.cross_entropy(network(trained, x), faltung.randint(0, 1000, (4,)))
            grads = faltung.autograd.grad(loss, trained.params)
            with faltung.no_grad():
                for param, grad in zip(trained.params, grads):
                    param.add_(grad, alpha=-1e-3)
            network(frozen, x)
            if step % 1000 == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                resident.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f}")
        print(f"{name:8}  MiB after each 1,000 steps: {' '.join(resident)}")


def main() -> None:
    measures = {measure.__name__: measure for measure in (adamw, callers, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    measures[parser.parse_args().measure]()


if __name__ == "__main__":
    main()
