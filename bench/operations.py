#!/usr/bin/env python3
"""Time common operations other than convolution, forward and backward, beside PyTorch.

    operations.py [--only NAME,...] [--threads N]

Each runs on 256 KiB, which fits the L2 cache, and on 64 MiB. Both libraries run the same code, in
processes of their own, and take turns. Images get the faster of the two memory formats. A figure is
the fastest forward and backward pass over all rounds. Ratio = PyTorch's time / faltung's time.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from layers import fastest, in_both_formats

# The shapes of a matrix and of a batch of images.
SIZES = {"256 KiB": ([128, 512], [4, 64, 16, 16]), "64 MiB": ([16384, 1024], [16, 64, 128, 128])}
Function = Callable[..., Any]

# Each takes the library, its nn.functional, two matrices, two rows, and an integer for each row.
ON_MATRICES: dict[str, Function] = {
    "add": lambda lib, F, x, y, w, b, ids: x + y,
    "mul-broadcast": lambda lib, F, x, y, w, b, ids: x * w,
    "relu": lambda lib, F, x, y, w, b, ids: x.relu(),
    "gelu": lambda lib, F, x, y, w, b, ids: F.gelu(x),
    "sigmoid": lambda lib, F, x, y, w, b, ids: x.sigmoid(),
    "tanh": lambda lib, F, x, y, w, b, ids: x.tanh(),
    "exp": lambda lib, F, x, y, w, b, ids: x.exp(),
    "sum-columns": lambda lib, F, x, y, w, b, ids: x.sum(0),
    "mean-rows": lambda lib, F, x, y, w, b, ids: x.mean(1),
    "amax-rows": lambda lib, F, x, y, w, b, ids: x.amax(1),
    "softmax": lambda lib, F, x, y, w, b, ids: x.softmax(1),
    "cross_entropy": lambda lib, F, x, y, w, b, ids: F.cross_entropy(x, ids),
    "layer_norm": lambda lib, F, x, y, w, b, ids: F.layer_norm(x, w.shape, w, b),
    "cat": lambda lib, F, x, y, w, b, ids: lib.cat([x, y], 1),
    "transpose-copy": lambda lib, F, x, y, w, b, ids: x.t().contiguous(),
    "embedding": lambda lib, F, x, y, w, b, ids: F.embedding(ids, x),
    "dropout": lambda lib, F, x, y, w, b, ids: F.dropout(x, 0.1),
}
# Each takes nn.functional, the images, and two values for each channel.
ON_IMAGES: dict[str, Function] = {
    "batch_norm": lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True),
    "max_pool2d": lambda F, x, w, b: F.max_pool2d(x, 3, 2, 1),
    "avg_pool2d": lambda F, x, w, b: F.avg_pool2d(x, 2),
    "bilinear": lambda F, x, w, b: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
}


def both_passes(lib: Any, forward: Callable[[], Any], leaves: list[Any], make: Function) -> float:
    upstream = make(list(forward().shape))
    return fastest(lambda: lib.autograd.grad(forward(), leaves, upstream, allow_unused=True))


def measure(lib: Any, name: str, size: str) -> float:
    F, (plain, channels_last) = lib.nn.functional, in_both_formats(lambda *shape: lib.randn(shape))
    if name == "matmul":
        a, b = lib.randn(1024, 1024), lib.randn(1024, 1024)
        return fastest(lambda: a @ b)
    shape = SIZES[size][name in ON_IMAGES]
    vectors = [lib.randn(shape[1], requires_grad=True) for _ in range(2)]
    if name in ON_MATRICES:
        leaves = [*(lib.randn(shape, requires_grad=True) for _ in range(2)), *vectors]
        ids = lib.randint(min(shape), shape[:1])
        return both_passes(lib, lambda: ON_MATRICES[name](lib, F, *leaves, ids), leaves, plain)

    def in_format(make: Function) -> float:
        leaves = [make(shape).requires_grad_(True), *vectors]
        return both_passes(lib, lambda: ON_IMAGES[name](F, *leaves), leaves, make)

    return min(in_format(plain), in_format(channels_last))


def serve(library: str, threads: int, pipe: Connection) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    lib = importlib.import_module(library)
    lib.set_num_threads(threads)
    for case in iter(pipe.recv, None):
        pipe.send(measure(lib, *case))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", help="names of operations or sizes, separated by commas")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    cases = [(name, size) for name in [*ON_MATRICES, *ON_IMAGES] for size in SIZES]
    cases.append(("matmul", "1024 cubed"))
    cases = [case for case in cases if not args.only or set(case) & set(args.only.split(","))]
    if not cases:
        parser.error("--only matches no case")
    context, pipes, ratios = multiprocessing.get_context("spawn"), [], []
    for library in ("faltung", "torch"):
        near, far = context.Pipe()
        context.Process(target=serve, args=(library, args.threads, far), daemon=True).start()
        far.close()
        pipes.append(near)

    print(f"{'operation':16}{'size':12}{'faltung ms':>12}{'torch ms':>12}")
    for name, size in cases:
        times = [math.inf, math.inf]
        for _ in range(args.rounds):
            for index, pipe in enumerate(pipes):
                pipe.send((name, size))
                times[index] = min(times[index], pipe.recv())
                time.sleep(0.03)  # lets that library's threads stop spinning
        ours, theirs = times
        ratios += [theirs / ours] * (name != "matmul")
        print(
            f"{name:16}{size:12}{ours * 1e3:12.3f}{theirs * 1e3:12.3f}{theirs / ours:8.2f}x",
            flush=True,
        )
    for pipe in pipes:
        pipe.send(None)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(
            f"without matmul: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x, {len(ratios)} cases"
        )


if __name__ == "__main__":
    main()
