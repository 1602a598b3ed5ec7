#!/usr/bin/env python3
"""Check the GEMM micro-kernel in the output of `objdump --disassemble` for AArch64, on standard
input: its loops must use fused multiply-adds, and keep all their sums in registers."""

import re
import sys
from collections import Counter
from collections.abc import Iterator

INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\s+(.*)")
BRANCH = re.compile(r"(?:b\.\w+|b|cbn?z|tbn?z)\s.*?([0-9a-f]+) <")


def straight_loops() -> Iterator[list[str]]:
    """The loops that have no other branch than the one that repeats them."""
    since_branch: dict[int, str] = {}
    for match in filter(None, map(INSTRUCTION.match, sys.stdin)):
        since_branch[int(match[1], 16)] = match[2]
        if branch := BRANCH.match(match[2]):
            if (start := int(branch[1], 16)) in since_branch:
                yield [text for address, text in since_branch.items() if address >= start]
            since_branch = {}


def main() -> None:
    tiles: Counter[tuple[int, int]] = Counter()
    for loop in straight_loops():
        names = Counter(text.split()[0] for text in loop)
        # Only the micro-kernel on NEON both prefetches and multiplies in such a loop.
        if names["prfm"] and names["fmla"] + names["fmul"]:
            if names["fmul"] or any("[sp" in text or "[x29" in text for text in loop):
                sys.exit("\n".join(["this loop spills, or does not fuse:", *loop]))
            tiles[names["fmla"], len(loop)] += 1
    for (fused, length), count in sorted(tiles.items()):
        print(f"{count} loops have {fused} multiply-adds in {length} instructions")
    if not any(fused == 24 for fused, _ in tiles):
        sys.exit("no loop has the 24 multiply-adds of the full tile")


if __name__ == "__main__":
    main()
