#!/usr/bin/env python3
"""Time and memory from opening an ONNX file to its first result, beside ONNX Runtime.

    startup.py [--only NAME,...] [--threads N]   each network, in a new process each time
    startup.py --sizes 1000                      the OCR detector on that many picture sizes
    startup.py --packages                        each package's import time and installed size

A time is the shortest of the rounds, with the file in the page cache. Memory is the peak resident
size of the process through three runs, less what it had before it imported the library.
Ratio = ONNX Runtime's figure / faltung's.
"""

import argparse
import importlib.metadata
import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from ratios import summary

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
LIBRARIES = ["onnxruntime", "faltung.onnx"]


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def opened(library: str, path: Path, threads: int) -> Any:
    module = importlib.import_module(library)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return module.InferenceSession(str(path), options)


def start(library: str, case: str, threads: int) -> tuple[float, float]:
    """The milliseconds to the first result, and the MiB at the peak."""
    (path, inputs), before = zoo.onnx_file(case), mebibytes("VmRSS")
    importlib.import_module(library)
    began = time.perf_counter()
    session = opened(library, path, threads)
    feed = {port.name: value for port, value in zip(session.get_inputs(), inputs)}
    session.run(None, feed)
    elapsed = time.perf_counter() - began
    for _ in range(2):
        session.run(None, feed)
    return elapsed * 1e3, mebibytes("VmHWM") - before


def sweep(library: str, count: int, threads: int) -> str:
    """Runs each size twice in a row, and compares the first time with the second."""
    session = opened(library, zoo.onnx_file("ocr-detector")[0], threads)
    sizes = [(32 * rows, 32 * columns) for rows in range(1, 65) for columns in range(1, 65)]
    sizes = sorted(sizes, key=np.prod)[:count]
    pixels, before = zoo.noise(3 * int(np.prod(sizes[-1]))), mebibytes("VmRSS")
    totals, memory = np.zeros(2), []
    for index in np.random.default_rng(0).permutation(count):
        feed = {"x": pixels[: 3 * np.prod(sizes[index])].reshape(1, 3, *sizes[index])}
        for turn in range(2):
            began = time.perf_counter()
            session.run(None, feed)
            totals[turn] += time.perf_counter() - began
        memory.append(mebibytes("VmRSS") - before)
    levels = ", ".join(f"{memory[count * tenth // 10 - 1]:.0f}" for tenth in (1, 2, 5, 10))
    cost = f"a new size takes {totals[0] / totals[1]:.3f} of a known one's time"
    return f"{cost}; after 10%, 20%, 50% and all of them, {levels} MiB"


def package(name: str, rounds: int) -> str:
    """The time to import it after NumPy, and the size of its files without its dependencies."""
    code = f"import numpy, time; at = time.time(); import {name}; print(time.time() - at)"
    seconds = min(
        float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(rounds)
    )
    size = sum(file.size or 0 for file in importlib.metadata.files(name) or [])
    return f"{importlib.metadata.version(name)}, {seconds * 1e3:.0f} ms, {size / 1e6:.0f} MB"


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", help="networks, separated by commas")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, help="the number of picture sizes")
    parser.add_argument("--libraries", default=",".join(LIBRARIES), help="for --sizes")
    parser.add_argument("--packages", action="store_true")
    args = parser.parse_args()
    if args.packages:
        for name in ("faltung", "onnxruntime", "torch"):
            print(f"{name}: {package(name, args.rounds)}")
        return
    if args.sizes:
        for library in args.libraries.split(","):
            print(f"{library}: {apart(sweep, library, args.sizes, args.threads)}")
        return

    ratios = []
    for case in args.only.split(",") if args.only else [*zoo.MODULES, *zoo.FILES]:
        zoo.onnx_file(case)
        rounds = [
            [apart(start, library, case, args.threads) for library in LIBRARIES]
            for _ in range(args.rounds)
        ]
        theirs, ours = np.min(rounds, 0)
        ratios.append(theirs / ours)
        print(
            f"{case:14}{theirs[0]:7.1f} and {ours[0]:6.1f} ms {ratios[-1][0]:5.2f}x"
            f"{theirs[1]:7.0f} and {ours[1]:4.0f} MiB {ratios[-1][1]:5.2f}x",
            flush=True,
        )
    for title, column in zip(("time", "memory"), np.transpose(ratios)):
        print(f"{title}: {summary(column)}")


if __name__ == "__main__":
    main()
