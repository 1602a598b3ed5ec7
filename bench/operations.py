#!/usr/bin/env python3
"""Time every operation other than convolution beside PyTorch, and find those that are slow.

    operations.py [--only REGEX] [--below RATIO] [--threads N] [--rounds N]

Each operation runs on images in both memory orders, on a square matrix and on thin ones, and along
each of their axes. Those named "train" run forward and backward, on 256 KiB and on 64 MiB. Both
libraries run the same code, in processes of their own, and take turns. A figure is the fastest call
over all rounds. Ratio = PyTorch's time / faltung's time.
"""

import argparse
import functools
import importlib
import math
import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from layers import fastest, in_both_formats
from ratios import summary

Shape = tuple[int, ...]


class Case(NamedTuple):
    """An expression in `T` (the library), `F`, the names of `Operands`, and the axis `d`."""

    code: str
    shape: Shape
    channels_last: bool = False
    axis: int | None = None
    train: bool = False

    def __str__(self) -> str:
        where = "x".join(map(str, self.shape)) + " channels-last" * self.channels_last
        along = "" if self.axis is None else f" d={self.axis}"
        return f"{'train ' * self.train}{self.code} on {where}{along}"


def each(template: str, names: str) -> list[str]:
    return [template.replace("$", name) for name in names.split()]


IMAGES = [(4, 32, 48, 48), (2, 3, 224, 224)]
SIGNALS = [(4, 64, 1000), (1, 1, 44000)]
VOLUMES = [(1, 16, 24, 28, 28)]
MATRICES = [(512, 600), (100_000, 3), (3, 100_000)]

# These treat dense operands as one run of elements, so one shape tells all.
ELEMENTWISE = [
    *each("x.$()", "abs neg sign square reciprocal floor ceil round exp expm1 erf relu sigmoid"),
    *each("x.$()", "sin cos tan atan sinh cosh tanh asinh isnan isfinite nan_to_num clone"),
    *each("x.$()", "half bfloat16 double int long bool"),
    *each("p.$()", "sqrt rsqrt log log1p asin acos atanh"),
    *each("F.$(x)", "elu gelu silu hardsigmoid hardswish leaky_relu relu6 softplus dropout"),
    *each("x.$(y)", "add sub mul div maximum minimum eq lt fmod remainder floor_divide"),
    *each("F.$(x, p)", "l1_loss mse_loss binary_cross_entropy_with_logits"),
    *each("p.pow($)", "2 3 0.5 1.7 y T.tensor(2.0) T.tensor(3.0) T.tensor(-1.0)"),
    *each("n $ n", "+ * & < <<"),
    *each("n $ 7", "// %"),
    *each("T.$_like(x)", "zeros rand randn"),
    *["(p + 1).acosh()", "x.clamp(-1, 1)", "F.gelu(x, approximate='tanh')", "n.float()"],
    *[
        "m & m",
        "~m",
        "m.float()",
        "T.where(m, x, y)",
        "x.masked_fill(m, 0)",
        "T.randint_like(n, 9)",
    ],
    *["x.masked_select(m)", "m.nonzero()", "T.arange(x.numel())", "T.linspace(0, 1, x.numel())"],
]
ON_ALL = [
    *each("x.$()", "sum max argmax var norm"),
    *["x + other", "x.transpose(0, 1).contiguous()", "F.layer_norm(x, x.shape[-1:])", "x.tril()"],
    *["F.pad(x, (1, 2, 1, 2))", "F.cross_entropy(x, labels)"],
]
ALONG_AXES = [
    *each("x.$(d)", "sum mean amax argmax max var prod logsumexp softmax log_softmax"),
    *each("x.$(d)", "cumsum cumprod logcumsumexp sort"),
    *each("m.$(d)", "any all sum"),
    "x.norm(2, d)",
    *["x * across", "x * along", "F.normalize(x, dim=d)", "x.topk(2, d)", "x.flip(d).clone()"],
    *[
        "T.cat([x, y], d)",
        "T.stack([x, y], d)",
        "x.roll(1, d)",
        "x.narrow(d, 1, x.size(d) - 1) + 1",
    ],
    *["x.index_select(d, order)", "x.index_add(d, order, y)", "x.gather(d, index)"],
    *[
        "x.scatter(d, index, y)",
        "x.scatter_add(d, index, y)",
        "x.scatter_reduce(d, index, y, 'amax')",
    ],
]
ON_CHANNELS = [
    *["F.batch_norm(x, w, w.abs(), w, b)", "F.batch_norm(x, None, None, w, b, True)"],
    *["F.instance_norm(x, weight=w, bias=b)", "F.group_norm(x, max(1, len(w) // 4), w, b)"],
    *["F.prelu(x, w)", "x.mean(list(range(2, x.dim())))", "x.repeat(2, *[1] * (x.dim() - 1))"],
    *each("F.pad(x, [2] * (2 * x.dim() - 4), '$')", "constant reflect replicate circular"),
    *each("F.interpolate(x, scale_factor=$)", "2.0 0.5"),
]


def pooling(rank: int, smooth: str) -> list[str]:
    return [
        *each(f"F.max_pool{rank}d(x, $)", "2 2,1 3,2,1 2,return_indices=True"),
        *each(f"F.avg_pool{rank}d(x, $)", "2 3,1,1"),
        *each(f"F.adaptive_max_pool{rank}d(x, $)", "1 5"),
        *each(f"F.adaptive_avg_pool{rank}d(x, $)", "1 5"),
        *each("F.interpolate(x, scale_factor=2.0, mode='$')", smooth),
    ]


ON_IMAGES = [
    *pooling(2, "bilinear bicubic"),
    "F.interpolate(x, scale_factor=0.4, mode='bilinear', antialias=True)",
    "F.grid_sample(x, grid, align_corners=False)",
]
ON_MATRICES = [
    *["x @ x[0]", "x[:, 0] @ x", "x.flatten() @ y.flatten()", "T.einsum('ij,ij->i', x, y)"],
    *["F.embedding(labels % len(x), x)", "x[labels % len(x)]", "T.fft.rfft(x)"],
]
# What published networks do, at their sizes.
SINGLES = [
    Case("x.softmax(-1)", (6, 40, 18710)),
    Case("x.argmax(1)", (4096, 1000)),
    Case("x.sum(1)", (8, 16, 64, 64), True),
    Case("F.group_norm(x, 8)", (4, 64, 32, 32), True),
    Case("x.mean((2, 3))", (1, 480, 14, 14), True),
    Case("F.layer_norm(x, w.shape, w, b)", (3136, 96)),
    Case("F.pad(x, (1, 1))", (1, 64, 8)),
    Case("F.pad(x, (0, 64), 'reflect')", (1, 1, 576)),
    Case("F.adaptive_max_pool1d(x, 1)", (32, 128, 500)),
    Case("F.interpolate(x, scale_factor=2.0, mode='linear')", (4, 64, 4000)),
    Case("F.interpolate(x, scale_factor=8.0)", (1, 24, 20, 20), True),
    *(Case("F.pixel_shuffle(x, 2)", IMAGES[0], last) for last in (False, True)),
    *(Case("F.glu(x, 1)", IMAGES[0], last) for last in (False, True)),
    Case("F.one_hot(labels, 600)", (512, 600)),
    Case("p.multinomial(1)", (512, 600)),
    Case("T.randperm(x.numel())", (512, 600)),
    Case("F.scaled_dot_product_attention(x, y, y)", (2, 4, 200, 64)),
    Case("n.int() @ n.int()", (128, 128)),
    Case("x @ y", (1024, 1024)),
]
TRAINED_ON_MATRICES = [
    *["x + y", "x * w", "x.relu()", "F.gelu(x)", "x.sigmoid()", "x.tanh()", "x.exp()", "x.sum(0)"],
    *["x.mean(1)", "x.amax(1)", "x.softmax(1)", "F.cross_entropy(x, labels)", "T.cat([x, y], 1)"],
    *["F.layer_norm(x, w.shape, w, b)", "x.t().contiguous()", "F.embedding(labels % len(x), x)"],
    "F.dropout(x, 0.1)",
]
TRAINED_ON_IMAGES = [
    *["F.batch_norm(x, None, None, w, b, True)", "F.max_pool2d(x, 3, 2, 1)", "F.avg_pool2d(x, 2)"],
    *["F.interpolate(x, scale_factor=2.0, mode='bilinear')", "F.group_norm(x, 8, w, b)"],
]


def cases() -> Iterator[Case]:
    """Cases with the same operands follow each other."""

    def on(shapes: Sequence[Shape], codes: list[str], train: bool = False) -> Iterator[Case]:
        for shape in shapes:
            for last in [False, True][: 1 + (len(shape) > 2 and shape[1] > 1)]:
                for code in codes:
                    axes = range(len(shape)) if code in ALONG_AXES else [None]
                    yield from (Case(code, shape, last, axis, train) for axis in axes)

    yield from on(MATRICES[:1], ELEMENTWISE)
    yield from on(MATRICES, ON_ALL + ALONG_AXES + ON_MATRICES)
    yield from on(IMAGES[:1], ON_ALL + ALONG_AXES)
    yield from on(IMAGES, ON_CHANNELS + ON_IMAGES)
    yield from on(SIGNALS, ON_CHANNELS + pooling(1, "linear"))
    yield from on(VOLUMES, ON_CHANNELS + pooling(3, "trilinear"))
    yield from SINGLES
    yield from on([(128, 512), (16384, 1024)], TRAINED_ON_MATRICES, train=True)
    yield from on([(4, 64, 16, 16), (16, 64, 128, 128)], TRAINED_ON_IMAGES, train=True)


class Operands(dict[str, Any]):
    """The names that a case can use. Each is made when it is first needed."""

    def __init__(self, T: Any, shape: Shape, last: bool, d: int | None, train: bool) -> None:
        super().__init__(T=T, F=T.nn.functional, d=d)
        formats = in_both_formats(lambda *sizes: T.randn(sizes))
        self.randn = randn = formats[last]
        sizes = list(shape)

        def transposed() -> Any:
            return T.randn(sizes[::-1]).t() if len(sizes) == 2 else formats[not last](sizes)

        self.makers: dict[str, Callable[[], Any]] = {
            **dict.fromkeys("xy", lambda: randn(sizes).requires_grad_(train)),
            **dict.fromkeys("wb", lambda: T.randn(sizes[1]).requires_grad_(train)),
            "p": lambda: randn(sizes).sigmoid(),
            "m": lambda: randn(sizes) > 0,
            "n": lambda: (randn(sizes).abs() * 9).long(),
            "other": transposed,
            "along": lambda: T.randn([n if i == d else 1 for i, n in enumerate(sizes)]),
            "across": lambda: randn([1 if i == d else n for i, n in enumerate(sizes)]),
            "order": lambda: T.randperm(sizes[d or 0]),
            "index": lambda: randn(sizes).argsort(d),
            "labels": lambda: T.randint(sizes[1], [sizes[0], *sizes[2:]]),
            "grid": lambda: T.rand(sizes[0], *sizes[2:], 2) * 2 - 1,
        }

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.makers[name]())


operands_of = functools.lru_cache(maxsize=5)(Operands)


def measure(lib: Any, case: Case) -> float:
    code = compile(case.code, "case", "eval")
    operands = operands_of(lib, *case[1:])

    def forward() -> Any:
        return eval(code, {}, operands)

    if not case.train:
        return fastest(forward, seconds=0.004)
    upstream = operands.randn(list(forward().shape))
    leaves = [operands[name] for name in "xywb" if name in code.co_names]
    return fastest(lambda: lib.autograd.grad(forward(), leaves, upstream), seconds=0.01)


def serve(library: str, threads: int, pipe: Connection) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    lib = importlib.import_module(library)
    lib.set_num_threads(threads)
    for batch in iter(pipe.recv, None):
        pipe.send([measure(lib, case) for case in batch])


def compare(pipes: list[Connection], batch: list[Case], rounds: int) -> list[list[float]]:
    """Each library's time for each case."""
    times = [[math.inf] * len(batch) for _ in pipes]
    for _ in range(rounds):
        for index, pipe in enumerate(pipes):
            pipe.send(batch)
            times[index] = list(map(min, times[index], pipe.recv()))
            time.sleep(0.03)  # lets that library's threads stop spinning
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="a regular expression to find in a case's name")
    parser.add_argument("--below", type=float, default=math.inf, help="print only lower ratios")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    chosen = [case for case in cases() if re.search(args.only, str(case))]
    if not chosen:
        parser.error("--only matches no case")
    context, pipes, ratios = multiprocessing.get_context("spawn"), [], []
    for library in ("faltung", "torch"):
        near, far = context.Pipe()
        context.Process(target=serve, args=(library, args.threads, far), daemon=True).start()
        far.close()
        pipes.append(near)

    print(f"{'faltung µs':>12}{'torch µs':>12}")
    for first in range(0, len(chosen), 30):
        batch = chosen[first : first + 30]
        for case, ours, theirs in zip(batch, *compare(pipes, batch, args.rounds)):
            ratios.append(theirs / ours)
            if ratios[-1] < args.below:
                print(
                    f"{ours * 1e6:12.1f}{theirs * 1e6:12.1f}{ratios[-1]:8.2f}x  {case}", flush=True
                )
    for pipe in pipes:
        pipe.send(None)
    print(f"{summary(ratios)}, of which {sum(ratio < 0.5 for ratio in ratios)} are below 0.5x")


if __name__ == "__main__":
    main()
