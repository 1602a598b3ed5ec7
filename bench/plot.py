#!/usr/bin/env python3
"""Draw the ratios in a file from `layers.py --json`, and print them as a Markdown table."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from layers import PASSES

MARKS = dict(zip(PASSES, [("o", "#0072b2"), ("s", "#e69f00"), ("^", "#009e73")]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    layers: dict[str, dict[str, tuple[float, float]]] = {}
    for row in json.loads(args.times.read_text()):
        layer, step, ours = row.pop("layer"), row.pop("pass"), row.pop("faltung")
        layers.setdefault(layer, {})[step] = ours, min(row.values()) / ours

    print("| layer | forward | input gradient | weight gradient |\n|---|---|---|---|")
    for layer, passes in layers.items():
        cells = (f"{ratio:.2f}x ({seconds * 1e3:.3g} ms)" for seconds, ratio in passes.values())
        print(f"| {layer} | {' | '.join(cells)} |")

    figure, axes = plt.subplots(figsize=(10, 4.2), layout="constrained")
    for step, (marker, colour) in MARKS.items():
        ratios = [passes[step][1] for passes in layers.values()]
        axes.scatter(list(layers), ratios, 22, colour, marker=marker, label=step.replace("_", " "))
    axes.axhline(1, color="black", linewidth=1)
    axes.set(yscale="log", ylabel="the fastest peer's time / faltung's", xmargin=0.015)
    ticks = [1, 2, 4, 10, 30, 100, 300]
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.tick_params("x", labelrotation=90, labelsize=8)
    axes.grid(alpha=0.25)
    axes.legend(loc="upper left")
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
