#!/usr/bin/env python3
"""Cut the slice of Fashion-MNIST that the command embeds, from Debian's dataset-fashion-mnist."""

import argparse
import gzip
import math
import struct
from pathlib import Path

DESTINATION = Path(__file__).resolve().parents[1] / "crates/faltung-cli/data"
COUNTS = {"train": 5000, "t10k": 1000}


def first_items(idx: bytes, count: int) -> bytes:
    rank = idx[3]
    sizes = (count, *struct.unpack_from(f">{rank}I", idx, 4)[1:])
    start = 4 + 4 * rank
    return idx[:4] + struct.pack(f">{rank}I", *sizes) + idx[start : start + math.prod(sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    for part, count in COUNTS.items():
        for content in ("images-idx3", "labels-idx1"):
            name = f"{part}-{content}-ubyte.gz"
            cut = first_items(gzip.decompress((source / name).read_bytes()), count)
            (DESTINATION / name).write_bytes(gzip.compress(cut, mtime=0))


if __name__ == "__main__":
    main()
