"""Trains yolov5su with rectangular batches on 10 and on 800 boxes an image, and compares the costs.

Each run has a few epochs of three mini-batches, two wide and one tall, and validates after each.
Exits with 1 if a check fails.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from budget import CFGS, MIB, Project, Results
from project import edited, write_images, write_project

SPARSE, CROWDED = 10, 800
MAX_EXTRA_MEMORY, MAX_EXTRA_TIME = 0.01, 0.10
MAX_PLAN_EXCESS = 0.03
MAX_GROWTH = MIB
ITERATION = re.compile(r" \d+: \S+, \S+ avg loss")


class Run(NamedTuple):
    planned: int
    peak: int
    growth: int
    """From iteration 2 to the last. The first is printed before all of its reports are made."""
    seconds_per_image: float
    validation_seconds: float
    cpu_seconds: float


def write_set(folder: Path, boxes: int, size: int, count: int) -> tuple[list[str], list[str]]:
    """Returns the training and validation lists. `count` is the images of a mini-batch."""
    (folder / "images").mkdir(parents=True)
    wide = write_images(folder, 3 * count, (size * 4 // 3, size), boxes, "images/wide")
    tall = write_images(folder, 2 * count, (size * 3 // 4, size * 4 // 3), boxes, "images/tall")
    return wide[count:] + tall[count:], wide[:count] + tall[:count]


def allocated_peak(pid: int) -> int:
    """The peak so far, less the pages of code, which come and go with the page cache."""
    status = Path(f"/proc/{pid}/status").read_text()
    peak, code = map(int, re.findall(r"(?:VmHWM|RssFile):\s+(\d+)", status))
    return (peak - code) * 1024


def train(project: Project, mini_batch: int) -> Run:
    planned, peaks, line = project.plan(), [], ""
    with subprocess.Popen(
        project.command("train", ""),
        cwd=project.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as run:
        for line in run.stdout or ():
            if ITERATION.match(line):
                peaks.append(allocated_peak(run.pid))
        _, status, usage = os.wait4(run.pid, 0)
    if status != 0:
        sys.exit(f"training failed: {line}")

    metrics = (project.folder / "backup/net_metrics.jsonl").read_text()
    shutil.rmtree(project.folder / "backup")
    for chart in project.folder.glob("chart*.png"):
        chart.unlink()
    events = [json.loads(line) for line in metrics.splitlines()]
    # Whatever else runs on the machine only adds time, so the fastest of each kind counts.
    by_shape: dict[tuple[int, int], list[float]] = {}
    validations = []
    for earlier, event in pairwise(events):
        if event["event"] == "iteration":
            seconds = event["seconds"] + event["load_seconds"]
            by_shape.setdefault((event["width"], event["height"]), []).append(seconds)
        elif event["event"] == "evaluation":
            validations.append(event["time"] - earlier["time"])
    per_image = sum(map(min, by_shape.values())) / (len(by_shape) * mini_batch)
    peak, cpu_seconds = usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime
    return Run(planned, peak, peaks[-1] - peaks[1], per_image, min(validations), cpu_seconds)


def check_run(name: str, run: Run) -> Results:
    excess = run.planned / run.peak - 1
    memory = f"{run.peak / MIB:.1f} MiB, {run.planned / MIB:.1f} planned ({excess:+.2%})"
    time = f"{run.seconds_per_image:.3f} s an image, {run.validation_seconds:.2f} s a validation"
    yield (
        f"{name}: {memory}; {time}, {run.cpu_seconds:.1f} CPU s in all",
        0 <= excess <= MAX_PLAN_EXCESS,
    )
    yield f"{name}: {run.growth / MIB:+.2f} MiB through validation", run.growth < MAX_GROWTH


def checks(options: argparse.Namespace, folder: Path) -> Results:
    size, mini_batch = options.size, options.mini_batch
    lists = {
        boxes: write_set(folder / str(boxes), boxes, size, mini_batch)
        for boxes in (SPARSE, CROWDED)
    }
    for mosaic in (0, 1):
        cfg = edited(
            (CFGS / "yolov5u.cfg").read_text(),
            model_size="s",
            classes=2,
            width=size,
            height=size,
            batch=mini_batch,
            subdivisions=1,
            epochs=options.epochs,
            rect=1,
            mosaic=mosaic,
            close_mosaic=0,
        )
        runs = []
        for boxes, (training, validation) in lists.items():
            project = Project(options.darknet.resolve(), folder / str(boxes))
            write_project(project.folder, cfg, training, validation)
            runs.append(train(project, mini_batch))
            yield from check_run(f"mosaic={mosaic}, {boxes} boxes", runs[-1])
        sparse, crowded = runs
        memory = crowded.peak / sparse.peak - 1
        time = crowded.seconds_per_image / sparse.seconds_per_image - 1
        name = f"mosaic={mosaic}, {CROWDED} boxes for {SPARSE}"
        yield f"{name}: {memory:+.2%} memory", memory <= MAX_EXTRA_MEMORY
        yield f"{name}: {time:+.1%} time", time <= MAX_EXTRA_TIME


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("darknet", type=Path)
    parser.add_argument("--size", type=int, default=960)
    parser.add_argument("--mini-batch", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help=f"leave the sets in FOLDER/{SPARSE} and FOLDER/{CROWDED}, for other trainers",
    )
    options = parser.parse_args()
    if options.epochs < 2:
        parser.error("growth through validation needs at least 2 epochs")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for text, passed in checks(options, options.keep or Path(scratch)):
            print("ok    " if passed else "FAILED", text, flush=True)
            failures += not passed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
