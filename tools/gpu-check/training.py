"""The parts that judge what training on BCCD learns."""

import math
import statistics
from array import array
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import SHARED, Check, Harness, Part, require
from machine import Card
from projects import Project, bccd, edited_cfg, shipped_cfg

SMALL = SHARED / "accuracy" / "bccd-small.cfg"
CLASSES = 3
SEEDS = ("1", "2", "3")
# The CPU's means over these seeds, from docs/performance.md. One run strays by about 2 points.
CPU_MAP = 0.781
CPU_YOLO11N_MAP50_95 = 0.475
MEAN_SHORTFALL = 0.02
SINGLE_RUN_SHORTFALL = 0.07


def train(harness: Harness, cfg: Path, precision: str, *words: str | Path) -> Project:
    project = Project(harness, cfg, CLASSES, bccd("train"), bccd("valid"))
    # Other runs share the machine, so engines are timed only in the default precision.
    trials = {} if precision == "tf32" else {"DARKNET_CUDNN_TRIALS": "0"}
    threads = ("-threads", "2", "-loader_threads", "2")
    project.train(*words, *threads, DARKNET_PRECISION=precision, watch=None, **trials)
    return project


def skipped_steps(*projects: Project) -> str:
    return f"{sum(p.events('end')[0]['skipped_steps'] for p in projects)} skipped steps"


def accuracy(precision: str, harness: Harness) -> str:
    def run(seed: str) -> Project:
        return train(harness, SMALL, precision, "-map", "-mAP_epochs", "30", "-seed", seed)

    with ThreadPoolExecutor() as pool:
        projects = list(pool.map(run, SEEDS))
    scores = [project.events("evaluation")[-1]["map"] for project in projects]
    mean, each = statistics.mean(scores), ", ".join(f"{score:.1%}" for score in scores)
    figures = f"mAP {mean:.1%} ({each}), the CPU's {CPU_MAP:.1%}; {skipped_steps(*projects)}"
    return require(mean >= CPU_MAP - MEAN_SHORTFALL, figures)


def newer_model(harness: Harness) -> str:
    cfg = shipped_cfg(harness, "yolo11", classes=CLASSES, width=256, height=256, epochs=40)
    project = train(harness, cfg, "mixed", "-map", "-mAP_epochs", "20", "-seed", "1")
    score = project.events("evaluation")[-1]["map50_95"]
    figures = f"mAP50-95 {score:.1%}, the CPU's {CPU_YOLO11N_MAP50_95:.1%}; "
    learnt = score >= CPU_YOLO11N_MAP50_95 - SINGLE_RUN_SHORTFALL
    return require(learnt, figures + skipped_steps(project))


def training(card: Card) -> Part:
    checks: list[Check] = [(f"BCCD, {name}", partial(accuracy, name)) for name in card.precisions()]
    processes = len(checks) * len(SEEDS) + 1
    return Part("training", 150, [*checks, ("yolo11n, mixed", newer_model)], processes)


def equal_weights(lists: list[str], harness: Harness) -> str:
    def weights(path: Path) -> "array[float]":
        return array("f", path.read_bytes()[20:])

    def trained(iterations: int, *words: str | Path) -> Path:
        bccd("train")
        cfg = edited_cfg(harness, SMALL, subdivisions=4, burn_in=0, max_batches=iterations)
        # The cfg ends in its last head, which holds this key.
        cfg.write_text(cfg.read_text() + "random=1\n")
        return train(harness, cfg, "f32", *words, "-seed", "1").backup / "net_final.weights"

    def continued(gpus: str) -> "array[float]":
        return weights(trained(3, start, "-clear", "-map", "-gpus", gpus))

    start = trained(1, "-nogpu")
    with ThreadPoolExecutor() as pool:
        one, *others = pool.map(continued, ["0", *lists])
    shares = [math.dist(one, other) / math.dist(one, weights(start)) for other in others]
    figures = "; ".join(
        f"-gpus {gpus} differs by {share:.1e} of the update"
        for gpus, share in zip(lists, shares, strict=True)
    )
    return require(all(share <= 1e-3 for share in shares), figures)


def replicas(cards: list[Card]) -> Part:
    lists = ["0,0", "0,1"] if len(cards) > 1 else ["0,0"]
    checks: list[Check] = [("one device's weights", partial(equal_weights, lists))]
    return Part("replicas", 150, checks, len(lists) + 1)
