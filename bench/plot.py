#!/usr/bin/env python3
"""Draw the ratios in a file from `layers.py --json` or `published.py --json`, and print them as a
Markdown table."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from layers import PASSES

MARKS = dict(zip(PASSES, [("o", "#0072b2"), ("s", "#e69f00"), ("^", "#009e73")]))
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn", "mnn": "MNN"}


def networks(rows: list[dict[str, Any]], axes: Any) -> None:
    print(f"| network | faltung | {' | '.join(PEERS.values())} | ratio |\n{'|---' * 7}|")
    for row in rows:
        cells = [f"{row[name] * 1e3:.3g}" if name in row else "" for name in ["faltung", *PEERS]]
        ratio = min(row[name] for name in PEERS if name in row) / row["faltung"]
        print(f"| {row['network']} | {' | '.join(cells)} | {ratio:.2f}x |")
    for (name, title), marker in zip(PEERS.items(), "os^D"):
        ratios = [row.get(name, float("nan")) / row["faltung"] for row in rows]
        axes.scatter([row["network"] for row in rows], ratios, 26, marker=marker, label=title)
    axes.set(yscale="log", ylim=(0.6, 6), ylabel="the peer's time / faltung's")
    ticks = [0.7, 1, 1.5, 2, 3, 5]
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()


def single_layers(rows: list[dict[str, Any]], axes: Any) -> None:
    layers: dict[str, dict[str, tuple[float, float]]] = {}
    for row in rows:
        layer, step, ours = row.pop("layer"), row.pop("pass"), row.pop("faltung")
        layers.setdefault(layer, {})[step] = ours, min(row.values()) / ours

    print("| layer | forward | input gradient | weight gradient |\n|---|---|---|---|")
    for layer, passes in layers.items():
        cells = (f"{ratio:.2f}x ({seconds * 1e3:.3g} ms)" for seconds, ratio in passes.values())
        print(f"| {layer} | {' | '.join(cells)} |")

    for step, (marker, colour) in MARKS.items():
        ratios = [passes[step][1] for passes in layers.values()]
        axes.scatter(list(layers), ratios, 22, colour, marker=marker, label=step.replace("_", " "))
    axes.set(yscale="log", ylabel="the fastest peer's time / faltung's", xmargin=0.015)
    ticks = [1, 2, 4, 10, 30, 100, 300]
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    rows = json.loads(args.times.read_text())
    figure, axes = plt.subplots(figsize=(10, 4.2), layout="constrained")
    (networks if "network" in rows[0] else single_layers)(rows, axes)
    axes.axhline(1, color="black", linewidth=1)
    axes.tick_params("x", labelrotation=90, labelsize=8)
    axes.grid(alpha=0.25)
    axes.legend(loc="upper left")
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
