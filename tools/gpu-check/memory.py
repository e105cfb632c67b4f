"""The part that holds the memory plan to what a run takes, as seen from outside it."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import Check, Harness, Part, Skipped, require
from machine import mib_in, query_cards
from projects import COCO_CLASSES, Project, bccd, new_folder, shipped_cfg

from report import Log

GPU, HOST = "GPU 0", "host"
# How far the plan may be above the peak, and how much memory may grow after iteration 1.
MAX_EXCESS = 0.03
MAX_GROWTH = 0.01


def reported_mib(output: str, memory: str) -> tuple[float, float]:
    """The peak that a run measured itself, and its plan."""
    pattern = rf"Peak memory, {memory}: (\S+) MiB measured, (\S+) MiB planned"
    measured, planned = re.findall(pattern, output)[0]
    return float(measured), float(planned)


def against_plan(peak: float, planned: float, excess: float = MAX_EXCESS) -> tuple[bool, str]:
    figures = f"{peak:.0f} MiB of {planned:.0f} planned ({planned / peak - 1:+.1%})"
    return peak <= planned <= peak * (1 + excess), figures


def used_on_card() -> float:
    used = query_cards("memory.used")[0][0]
    if not used.isdigit():
        raise Skipped("nvidia-smi does not report this card's memory")
    return float(used)


@dataclass
class WatchedRun:
    """A training run whose memory is sampled through nvidia-smi and /proc."""

    prepare: Callable[[Harness], Project]
    excess: float
    project: Project | None = None
    # The Unix time, and the MiB in each memory.
    samples: list[tuple[float, dict[str, float]]] = field(default_factory=list)

    def on_card(self, harness: Harness) -> str:
        project, before = self.prepare(harness), used_on_card()

        def sample(pid: int, _: Log) -> bool:
            now, host = time.time(), mib_in(Path(f"/proc/{pid}/status"), "VmRSS")
            self.samples.append((now, {HOST: host, GPU: used_on_card() - before}))
            return False

        project.train("-map", "-seed", "1", watch=sample, DARKNET_PRECISION="mixed")
        self.project = project
        return self.judge(GPU)

    def on_host(self, _: Harness) -> str:
        return self.judge(HOST)

    def judge(self, memory: str) -> str:
        if self.project is None:
            raise Skipped("the run did not finish")
        reported, planned = reported_mib(self.project.output, memory)
        seen = max(mib[memory] for _, mib in self.samples)
        first = self.project.events("iteration")[0]["time"]
        later = [mib[memory] for when, mib in self.samples if when >= first]
        peak, growth = max(reported, seen), max(later) - later[0]
        fits, figures = against_plan(peak, planned, self.excess)
        figures += f", {seen:.0f} seen from outside; {growth:+.0f} MiB after iteration 1"
        return require(fits and growth <= MAX_GROWTH * peak, figures)


def random_sizes(harness: Harness) -> Project:
    """yolov4-tiny for long enough to visit every size, and to measure mAP."""
    cfg = shipped_cfg(harness, "yolov4-tiny", random=1, burn_in=100, max_batches=420)
    return Project(harness, cfg, COCO_CLASSES, bccd("train"), bccd("valid"))


def many_shapes(harness: Harness) -> Project:
    """YOLO11n on images of 19 shapes, each of which has a training and a validation graph."""
    folder, sides = new_folder(harness), range(32, 321, 32)
    shapes = sorted({(320, side) for side in sides} | {(side, 320) for side in sides})
    images = [folder / f"{index}.ppm" for index in range(16 * len(shapes))]
    for index, image in enumerate(images):
        width, height = shapes[index // 16]
        image.write_bytes(b"P6 %d %d 255\n" % (width, height) + bytes(3 * width * height))
        image.with_suffix(".txt").write_text("0 0.5 0.5 0.5 0.5\n")
    cfg = shipped_cfg(harness, "yolo11", classes=1, width=320, height=320, epochs=2, rect=1)
    return Project(harness, cfg, 1, images, images)


def memory() -> list[Part]:
    # The second run is so small that the plan's fixed allowances may exceed 3% of it.
    runs = {
        "random=1": WatchedRun(random_sizes, MAX_EXCESS),
        "rect=1": WatchedRun(many_shapes, float("inf")),
    }

    def checks(name: str, run: WatchedRun) -> list[Check]:
        return [(f"{name}, GPU", run.on_card), (f"{name}, host", run.on_host)]

    return [Part("memory", 35, checks(name, run)) for name, run in runs.items()]
