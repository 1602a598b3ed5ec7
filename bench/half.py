#!/usr/bin/env python3
"""Time faltung's convolutions and `matmul` in float16 and bfloat16, over their time in float32.

The dtypes take turns on every layer. A figure is the fastest call of all three passes together.
"""

import functools
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faltung
from layers import Layer, convolution, fastest, in_both_formats, read_layers, shapes

DTYPES = [faltung.float32, faltung.float16, faltung.bfloat16]


def passes(layer: Layer, dtype: faltung.dtype) -> Callable[[], Any]:
    conv, make = convolution(faltung, layer), in_both_formats(faltung.randn)[1]
    x, w = (make(shape).to(dtype).requires_grad_(True) for shape in shapes(layer))
    upstream = make(list(conv(x, w).shape)).to(dtype)
    return lambda: faltung.autograd.grad(conv(x, w), [x, w], upstream)


def ratios(calls: list[Callable[[], Any]]) -> list[float]:
    times = [math.inf] * len(calls)
    for _ in range(5):
        times = [min(best, fastest(call, seconds=0.03)) for best, call in zip(times, calls)]
    return [seconds / times[0] for seconds in times]


def main() -> None:
    layers = read_layers(Path(__file__).with_name("layers.csv"))
    by_layer = {x["name"]: ratios([passes(x, dtype) for dtype in DTYPES]) for x in layers}
    matrices = [faltung.randn(1024, 1024, dtype=dtype) for dtype in DTYPES]
    products = ratios([functools.partial(faltung.matmul, matrix, matrix) for matrix in matrices])
    for index, dtype in list(enumerate(DTYPES))[1:]:
        own = {name: values[index] for name, values in by_layer.items()}
        mean, worst = statistics.geometric_mean(own.values()), max(own, key=own.__getitem__)
        median = statistics.median(own.values())
        summary = (
            f"geometric mean {mean:.2f}, median {median:.2f}, worst {own[worst]:.2f} ({worst})"
        )
        print(f"{dtype}: {summary}, matmul {products[index]:.2f}")


if __name__ == "__main__":
    main()
