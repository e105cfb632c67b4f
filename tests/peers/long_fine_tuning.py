"""Detectors on published backbones learn from real data, inside their plans. It needs the hub."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import pytest
from models import BUILT, darknet

from cfg import read_cfg, write_cfg

SWIN = "microsoft/swin-tiny-patch4-window7-224"
TUTORIAL = Path(__file__).resolve().parents[2] / "docs/tutorial.md"
MIB = 1 << 20


@dataclass
class Run:
    planned: int
    peak: int
    # After each iteration.
    resident: list[int]
    events: list[dict]

    def values(self, event, key):
        return [record[key] for record in self.events if record["event"] == event]


def project(shared, folder, images, *flags):
    """Runs `init` on the first training images of BCCD, and all its validation images."""
    bccd = shared / "data/bccd"
    for part, count in ("train", images), ("valid", None):
        (folder / part).mkdir(parents=True)
        for name in (bccd / f"{part}.txt").read_text().split()[:count]:
            for file in bccd / name, (bccd / name).with_suffix(".txt"):
                shutil.copyfile(file, folder / part / file.name)
    darknet(folder, "detector", "init", ".", "-names", bccd / "bccd.names", *flags)
    return next(folder.glob("*/*.cfg"))


def train(cfg, *words):
    folder, words = cfg.parent, ["obj.data", cfg, *words, "-map", "-nogpu", "-seed", "1"]
    plan = json.loads(darknet(folder, "detector", "plan", *words, "-json").stdout)
    # GNU time measures, since a direct child would inherit Python's peak memory.
    command = ["time", "-f", "%M", "-o", "peak", BUILT / "darknet", "detector", "train", *words]
    resident = []
    with subprocess.Popen([*command, "-dont_show"], cwd=folder, stdout=subprocess.PIPE) as time:
        for _ in filter(re.compile(rb" ?\d+: \S+, \S+ avg loss").match, time.stdout):
            child = Path(f"/proc/{time.pid}/task/{time.pid}/children").read_text().strip()
            resident.append(int(Path(f"/proc/{child}/statm").read_text().split()[1]) * 4096)
    assert time.returncode == 0
    events = map(json.loads, next(folder.glob("backup/*.jsonl")).read_text().splitlines())
    peak = int((folder / "peak").read_text()) * 1024
    shutil.rmtree(folder / "backup")
    print(f"{plan['peak_host_bytes'] / MIB:.1f} MiB planned, and {peak / MIB:.1f} at the peak")
    return Run(plan["peak_host_bytes"], peak, resident, list(events))


def test_swin_learns_and_never_grows(shared, tmp_path):
    cfg = project(shared, tmp_path, 100, "-backbone", SWIN, "-size", 224, "-epochs", 6)
    cfg.write_text(cfg.read_text().replace("\nbatch=8\n", "\nbatch=2\n"))
    run = train(cfg, cfg.with_suffix(".start.weights"), "-mAP_epochs", "2")
    losses, growth = run.values("iteration", "loss"), max(run.resident) - run.resident[0]
    first, last, maps = mean(losses[:20]), mean(losses[-20:]), run.values("evaluation", "map")
    print(f"The loss falls from {first:.2f} to {last:.2f}, and mAP50 is {maps}")
    print(f"Resident memory grows by {growth / MIB:.2f} MiB after iteration 1")
    assert len(losses) == len(run.resident) == 300 and last < first / 2 and maps[-1] > 0.5
    assert growth < MIB and run.peak <= run.planned <= 1.03 * run.peak


def test_swin_b_takes_two_steps_of_sixteen_images_inside_four_gibibytes(shared, tmp_path):
    cfg = project(shared, tmp_path, 32, "-backbone", SWIN, "-epochs", 1, "-batch", 16)
    sections = read_cfg(cfg)
    for section, stage in zip(sections[1:6], (0, 0, 1, 2, 3), strict=True):
        section.options["filters"] = str(128 << stage)
        if section.name == "swin":
            section.options |= {"heads": str(4 << stage), "repeats": "18" if stage == 2 else "2"}
    del sections[0].options["warmup_epochs"], sections[0].options["warmup_bias_rate"]
    write_cfg(cfg, sections)
    valid = cfg.with_name("valid.txt")
    valid.write_text("".join(valid.read_text().splitlines(keepends=True)[:2]))
    run = train(cfg, "-mem_limit", "4G")
    assert run.values("iteration", "images") == [16, 32]
    assert run.values("iteration", "width") == [640, 640]
    assert not any(run.values("iteration", "skipped"))
    assert run.peak <= run.planned <= 4096 * MIB


def test_the_tutorial_beats_the_same_detector_from_scratch(shared, tmp_path):
    flags = re.search(r"darknet detector init cells (.*)", TUTORIAL.read_text())[1].split()
    cfg = project(shared, tmp_path, 40, *flags)
    pretrained = train(cfg, cfg.with_suffix(".start.weights"))
    sections = read_cfg(cfg)
    # Without pretrained weights, there is no reason to slow the backbone.
    for section in sections[1:]:
        section.options.pop("learning_rate", None)
    write_cfg(cfg, sections)
    ours, scratch = (run.values("evaluation", "map50_95")[-1] for run in (pretrained, train(cfg)))
    print(f"mAP50-95 is {ours:.1%}, and {scratch:.1%} from scratch")
    assert ours > max(scratch, 0.5)
    if ours < scratch + 0.05:
        pytest.xfail("the aim is a lead of 5 points")
