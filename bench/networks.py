#!/usr/bin/env python3
"""Time the networks of `faltung-models` in Rust against ONNX Runtime and OpenVINO on timm's export.

Both forms of each are timed: the one that `folded` gives, which is fused by hand, and the one that
`trace` gives. All take turns. A figure is the median call of the fastest round, in f32 on
random weights. Ratio = the faster peer's time / faltung's time.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import timm
import torch
from timm.models._hub import save_for_hf

from published import Run, agree, in_openvino, session
from ratios import summary

FORMS = ["folded", "traced"]
NETWORKS = [
    "resnet18",
    "resnext50_32x4d",
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "tf_efficientnet_lite0",
    "tf_efficientnetv2_b0",
    "convnext_tiny",
    "convnextv2_atto",
]


def build() -> str:
    """The path of the Rust side."""
    command = "cargo bench -q -p faltung-models --bench inference --no-run --message-format json"
    lines = subprocess.check_output(command.split(), cwd=Path(__file__).parent).splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])


def timed(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def median_call(call: Callable[[], float]) -> float:
    # The threads of the previous library spin for a while after its last call.
    time.sleep(0.15)
    times = [call()]
    while len(times) < 4 or sum(times) < 0.3:
        times.append(call())
    return statistics.median(times[1:])


def measure(name: str, program: str, folder: Path, options: argparse.Namespace) -> list[float]:
    """The seconds of ONNX Runtime, OpenVINO, the folded network and the traced one."""
    model: Any = timm.create_model(name).eval()
    x = torch.randn(options.batch, *model.pretrained_cfg["input_size"])
    save_for_hf(model, str(folder), safe_serialization=True)
    path, inputs = folder / "model.onnx", [x.numpy()]
    torch.onnx.export(model, (x,), path, verbose=False)
    with subprocess.Popen(
        [program, folder, str(options.batch)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "FALTUNG_THREADS": str(options.threads)},
    ) as process:

        def ours(form: str) -> float:
            assert process.stdin and process.stdout
            print(form, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        peers = [
            session(onnxruntime, path, inputs, options.threads),
            in_openvino(path, inputs, options.threads),
        ]
        if not agree(*(run() for run in peers)):
            raise SystemExit(f"{name}: the peers' results differ")
        calls = [functools.partial(timed, run) for run in peers]
        calls += [functools.partial(ours, form) for form in FORMS]
        rounds = [[median_call(call) for call in calls] for _ in range(options.rounds)]
    return [min(times) for times in zip(*rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=4)
    options, program = parser.parse_args(), build()
    print("| ms | ONNX Runtime | OpenVINO | folded | traced | ratio, folded | ratio, traced |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for name in options.networks:
        with tempfile.TemporaryDirectory() as folder:
            times = measure(name, program, Path(folder), options)
        ratios.append([min(times[:2]) / seconds for seconds in times[2:]])
        cells = [f"{1e3 * seconds:.2f}" for seconds in times] + [f"{x:.2f}x" for x in ratios[-1]]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    for form, column in zip(FORMS, zip(*ratios)):
        print(f"{form}: {summary(column)}")


if __name__ == "__main__":
    main()
