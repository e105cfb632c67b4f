"""Prints where a case's time goes, from `-benchmark_layers`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cases import write_short_run
from runners import Case, output_of

from cfg import read_cfg

ITERATIONS, PASSES = 4, 20
FIGURES = r" +([\d.]+) +([\d.]+)% +([\d.]+)"
KIND = re.compile(rf"^([A-Z]\w+){FIGURES}$", re.MULTILINE)
CONVOLUTION = re.compile(rf"^(Conv\w*) +(\d+){FIGURES}  (.+)$", re.MULTILINE)
COLUMNS = {"Conv": "forward", "ConvBackwardData": "data", "ConvBackwardWeights": "weights"}


@dataclass
class Total:
    milliseconds: float = 0
    megaflops: float = 0


def timed_run(case: Case, darknet: Path) -> str:
    flags = ["-benchmark_layers", "-nogpu", "-threads", case.threads]
    if not case.trains:
        return output_of(darknet, "speed", case.cfg, PASSES, *flags)
    cfg = write_short_run(read_cfg(case.cfg), ITERATIONS, case.images, case.cfg.parent)
    files = [cfg.with_suffix(".data"), cfg]
    return output_of(darknet, "detector", "train", *files, "-dont_show", *flags, cwd=cfg.parent)


def print_times(case: Case, darknet: Path, peak: float | None) -> None:
    output = timed_run(case, darknet)
    print(f"\n  {'kind of op':24} {'ms':>9} {'share':>6}")
    for kind, milliseconds, share, _ in KIND.findall(output):
        print(f"  {kind:24} {milliseconds:>9} {share:>5}%")

    # Equal convolutions of one block share a line.
    totals: dict[tuple[int, str], dict[str, Total]] = defaultdict(lambda: defaultdict(Total))
    for op, layer, milliseconds, _, rate, shape in CONVOLUTION.findall(output):
        total = totals[int(layer), shape][op]
        total.milliseconds += float(milliseconds)
        total.megaflops += float(milliseconds) * float(rate)

    def figures(total: Total) -> str:
        if not total.milliseconds:
            return f"{'-':>16}"
        rate = total.megaflops / total.milliseconds
        return f"{total.milliseconds:10.3f}" + (f"{rate / peak:6.0%}" if peak else f"{rate:6.0f}")

    ops = list(COLUMNS) if case.trains else ["Conv"]
    title = f"layer, convolution: ms, {'share of peak' if peak else 'GFLOP/s'}"
    print(f"\n  {title:44}" + "".join(f"{COLUMNS[op]:>16}" for op in ops))
    for (layer, shape), row in totals.items():
        print(f"  {layer:3} {shape:40}" + "".join(figures(row[op]) for op in ops), flush=True)
