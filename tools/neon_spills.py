"""Fails if an innermost loop of the NEON kernels that multiplies and adds also spills a vector."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator

INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(.*)$", re.MULTILINE)
BRANCH = re.compile(r"^(?:b|b\.\w+|[ct]bn?z)\t(?:.*, )?([0-9a-f]+) <")
SPILL = re.compile(r"^(?:ld|st)u?[rp]\tq.*\[(?:sp|x29)")
# A tile of Winograd's transforms is up to 36 vectors, which 32 registers cannot hold.
MAY_SPILL = "winograd::tiles"
# The multiply-adds of the matrix kernel's largest tile.
TILE = 24


def innermost_loops(function: str) -> Iterator[list[str]]:
    """The loops that hold no other branch."""
    block: list[tuple[int, str]] = []
    for address, text in INSTRUCTION.findall(function):
        block.append((int(address, 16), text))
        if branch := BRANCH.match(text):
            target = int(branch[1], 16)
            if block[0][0] <= target <= block[-1][0]:
                yield [text for at, text in block if at >= target]
            block = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="darknet-cpu's, for aarch64, with v0 symbol mangling")
    library = parser.parse_args().library
    command = ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", library]
    sizes, faults = [], []
    for function in subprocess.check_output(command, text=True).split("\n\n"):
        name = function.partition("\n")[0]
        for loop in innermost_loops(function) if MAY_SPILL not in name else []:
            if size := sum(text.startswith("fmla") for text in loop):
                sizes.append(size)
                faults += [f"{name} {text}" for text in loop if SPILL.match(text)]
    if TILE not in sizes:
        faults.append(f"no loop has {TILE} multiply-adds")
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(sizes)} loops, and none spills")


if __name__ == "__main__":
    main()
