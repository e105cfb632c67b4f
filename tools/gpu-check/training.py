"""The checks that run `darknet detector train` on BCCD."""

import json
import math
import re
import statistics
from array import array
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from harness import FOLDER, SHARED, Harness, require

from cfg import read_cfg, write_cfg

SMALL = SHARED / "accuracy" / "bccd-small.cfg"
MIN_MAP = 0.76


def train(harness: Harness, folder: Path, cfg: Path, *words: str | Path, **env: str) -> str:
    command: list[str | Path] = [FOLDER / "darknet", "detector", "train", "bccd.data", cfg]
    return harness.run([*command, *words, "-dont_show"], folder, **env)


def events(folder: Path, kind: str) -> list[dict[str, float]]:
    lines = next(folder.rglob("*metrics.jsonl")).read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def accuracy(harness: Harness, precision: str) -> str:
    def final_map(seed: str) -> tuple[float, int]:
        folder = harness.bccd()
        # Skip cuDNN's autotuning: its timings mean nothing while other runs share the GPU.
        env = {"DARKNET_PRECISION": precision, "DARKNET_CUDNN_TRIALS": "0"}
        train(
            harness, folder, SMALL, "-map", "-seed", seed, "-i", "0", "-loader_threads", "4", **env
        )
        skipped = sum(bool(event["skipped"]) for event in events(folder, "iteration"))
        return events(folder, "evaluation")[-1]["map"], skipped

    with ThreadPoolExecutor() as pool:
        scores, skipped = zip(*pool.map(final_map, "123"), strict=True)
    mean, each = statistics.mean(scores), ", ".join(f"{score:.1%}" for score in scores)
    return require(mean >= MIN_MAP, f"mAP {mean:.1%} ({each}), {sum(skipped)} skipped steps")


def replicas(harness: Harness, gpus: str) -> str:
    def weights(path: Path) -> "array[float]":
        return array("f", path.read_bytes()[20:])

    def trained(iterations: int, *words: str | Path) -> Path:
        folder = harness.bccd()
        cfg = harness.cfg(SMALL, subdivisions=4, burn_in=0, max_batches=iterations, random=1)
        env = {"DARKNET_PRECISION": "f32", "DARKNET_CUDNN_TRIALS": "0"}
        train(harness, folder, cfg, *words, "-seed", "1", **env)
        return folder / "backup" / "net_final.weights"

    start = trained(1, "-gpus", "0")
    one, several = (weights(trained(3, start, "-clear", "-map", "-gpus", g)) for g in ("0", gpus))
    share = math.dist(one, several) / math.dist(one, weights(start))
    return require(share <= 1e-3, f"the weights differ by {share:.1e} of the update")


def peaks(output: str, memory: str) -> tuple[float, float]:
    """The MiB measured and planned."""
    pattern = rf"Peak memory, {memory}: (\S+) MiB measured, (\S+) MiB planned"
    measured, planned = re.findall(pattern, output)[0]
    return float(measured), float(planned)


def memory(harness: Harness) -> str:
    """yolov4-tiny with `random=1` and `-map`: a short run against one that visits every size."""
    outputs = []
    for iterations in (20, 420):
        cfg = harness.cfg(
            FOLDER / "yolov4-tiny.cfg",
            classes=3,
            random=1,
            subdivisions=1,
            burn_in=100,
            max_batches=iterations,
        )
        sections = read_cfg(cfg)
        for convolution, head in pairwise(sections):
            if head.name == "yolo":
                convolution.options["filters"] = "24"
        write_cfg(cfg, sections)
        words = ("-map", "-seed", "1", "-i", "0")
        outputs.append(train(harness, harness.bccd(), cfg, *words, DARKNET_PRECISION="mixed"))
    device, planned = peaks(outputs[1], "GPU 0")
    (early, _), (late, host_planned) = (peaks(output, "host") for output in outputs)
    mib = [round(figure) for figure in (device, planned, early, late, host_planned)]
    figures = (
        "GPU {} MiB of {} planned; host {} MiB after 20 iterations, {} after 420, of {} planned"
    )
    within = abs(device / planned - 1) <= 0.02 and late <= 1.02 * early
    return require(within, figures.format(*mib))


def rect_memory(harness: Harness) -> str:
    """YOLO11n on images of 19 shapes, each of which has a training and a validation graph."""
    folder = harness.scratch / "shapes"
    (folder / "backup").mkdir(parents=True)
    sides = range(32, 321, 32)
    shapes = sorted({(320, side) for side in sides} | {(side, 320) for side in sides})
    images = [folder / f"{index}.ppm" for index in range(16 * len(shapes))]
    for index, image in enumerate(images):
        width, height = shapes[index // 16]
        image.write_bytes(b"P6 %d %d 255\n" % (width, height) + bytes(3 * width * height))
        image.with_suffix(".txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (folder / "list.txt").write_text("".join(f"{image}\n" for image in images))
    (folder / "net.names").write_text("box\n")
    data = "classes=1\ntrain=list.txt\nvalid=list.txt\nnames=net.names\nbackup=backup\n"
    (folder / "net.data").write_text(data)
    cfg = harness.cfg(FOLDER / "yolo11.cfg", classes=1, width=320, height=320, epochs=1, rect=1)
    command: list[str | Path] = [FOLDER / "darknet", "detector", "train", "net.data", cfg]
    output = harness.run([*command, "-i", "0", "-dont_show"], folder, DARKNET_PRECISION="mixed")
    device, host = peaks(output, "GPU 0"), peaks(output, "host")
    figures = "GPU {:.0f} MiB of {:.0f} planned; host {:.0f} MiB of {:.0f}".format(*device, *host)
    return require(device[0] <= device[1] and host[0] <= host[1], figures)
