"""Prints a case's speeds. A ratio is the median over the rounds of two runs in one round."""

import re
from pathlib import Path
from statistics import median

from runners import OURS, Case, Sample, output_of

Samples = dict[str, list[Sample]]


def rates(runs: list[Sample]) -> list[float]:
    return [sample.images_per_second for sample in runs]


def speed(runs: list[Sample]) -> str:
    spread = f"{min(rates(runs)):.2f}-{max(rates(runs)):.2f}"
    return f"{median(rates(runs)):8.2f} {spread:>15}"


def ratio(runs: list[Sample], others: list[Sample]) -> float:
    return median(a / b for a, b in zip(rates(runs), rates(others), strict=True))


def gigaflops_per_image(case: Case, darknet: Path) -> float:
    """Counted as for direct convolution. Training costs three times the forward pass."""
    operations = re.findall(r"Operations: (\d+)\n", output_of(darknet, "ops", case.cfg))
    return int(operations[0]) * (3 if case.trains else 1) / 1e9


def print_peers(case: Case, samples: Samples, darknet: Path, peak: float | None) -> None:
    width, ours, work = max(map(len, samples)), samples[OURS], gigaflops_per_image(case, darknet)
    print(f"\n{case.title}")
    columns = f"{'img/s':>8} {'range':>15} {'ours is':>8} {'of peak':>8} {'MiB':>6} {'ours is':>8}"
    print(f"  {'':{width}} {columns}")
    our_memory = max(sample.peak_mib for sample in ours)
    for name, runs in samples.items():
        share = f"{median(rates(runs)) * work / peak:.0%}" if peak else "-"
        memory = max(sample.peak_mib for sample in runs)
        figures = f"{speed(runs)} {ratio(ours, runs):7.2f}x {share:>8}"
        print(f"  {name:{width}} {figures} {memory:6.0f} {our_memory / memory:8.0%}", flush=True)
    if leads := [(ratio(ours, runs), name) for name, runs in samples.items() if name != OURS]:
        lead, name = min(leads)
        print(f"  {lead:.2f}x the fastest peer, {name}", flush=True)


def print_sharing(case: Case, samples: Samples) -> None:
    width = max(map(len, samples))
    print(f"\n{case.title}, sharing the machine")
    print(f"  {'':{width}} {'img/s':>8} {'range':>15} {'keeps':>6} {'alone is':>9}")
    for name, runs in samples.items():
        kept = ratio(runs, samples[OURS])
        print(f"  {name:{width}} {speed(runs)} {kept:6.0%} {1 / kept:8.2f}x", flush=True)
