"""The parts that measure time: training beside PyTorch, inference, and several cards."""

import importlib.util
import math
import re
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness import FOLDER, Check, Failed, Harness, Part, Skipped, Words, require
from machine import Card
from memory import GPU, HOST, against_plan, reported_mib
from projects import COCO_CLASSES, Project, bccd, new_folder, shipped_cfg

from report import Log

MIN_SPEED_UP = 1.2
# The cache fills during the warm-up.
WARM_UP_SECONDS = 1.0
TIMED_SECONDS = 2.5
# A multiple of every mini-batch, so that no epoch ends in a short one.
IMAGES = 320
# What PyTorch may take on the card while it compiles one network, with room for the other checks.
COMPILING_MIB = 16 << 10
# The values of DARKNET_PRECISION.
PRECISIONS = {"mixed": "mixed", "default": ""}
ITERATION_LINE = re.compile(r" *\d+: .* avg loss")


@dataclass
class Throughput:
    images_per_second: float
    waiting: float
    precision: str
    start_up_seconds: float
    output: str

    def __str__(self) -> str:
        return (
            f"{self.images_per_second:.0f} images a second in {self.precision}, "
            f"{self.waiting:.0%} of the time waiting for the loader; "
            f"started in {self.start_up_seconds:.1f} s"
        )


def images() -> list[Path]:
    return (bccd("train") + bccd("valid"))[:IMAGES]


def has_run_enough(_: int, log: Log) -> bool:
    times = (seconds for seconds, line in log.lines if ITERATION_LINE.match(line))
    warm = next(times, math.inf) + WARM_UP_SECONDS
    start = next((seconds for seconds in times if seconds >= warm), math.inf)
    return any(seconds >= start + TIMED_SECONDS for seconds in times)


def throughput(harness: Harness, cfg: Path, precision: str, *words: str) -> Throughput:
    """Trains with the default flags, and stops the run once enough of it has been timed."""
    project = Project(harness, cfg, COCO_CLASSES, images(), [])
    launched = time.time()
    project.train(
        *words, "-seed", "1", watch=has_run_enough, DARKNET_PRECISION=PRECISIONS[precision]
    )
    first, *rest = project.events("iteration")
    start, *timed = (event for event in rest if event["time"] >= first["time"] + WARM_UP_SECONDS)
    seconds = timed[-1]["time"] - start["time"]
    return Throughput(
        images_per_second=(timed[-1]["images"] - start["images"]) / seconds,
        waiting=sum(event["load_seconds"] for event in timed) / seconds,
        precision=re.findall(r"Memory for .*\b(tf32|bf16|f16|f32)\b", project.output)[0],
        start_up_seconds=first["time"] - launched,
        output=project.output,
    )


def require_pytorch() -> None:
    for module in ("torch", "cv2"):
        if importlib.util.find_spec(module) is None:
            raise Skipped(f"this Python has no module {module}")


@dataclass
class Benchmark:
    """One network, and what has been measured of it. Each program runs once."""

    source: str
    mini_batch: int
    seconds: float
    values: dict[str, int | str]
    runs: dict[str, Throughput] = field(default_factory=dict)
    step: str = ""
    compiled: bool = False
    pytorch_log: Log | None = None
    pytorch_fault: str = ""

    def cfg(self, harness: Harness, cards: int = 1) -> Path:
        batch = self.mini_batch * cards
        return shipped_cfg(harness, self.source, batch=batch, subdivisions=cards, **self.values)

    def train(self, precision: str, harness: Harness) -> str:
        if precision not in self.runs:
            self.runs[precision] = throughput(harness, self.cfg(harness), precision)
        return str(self.runs[precision])

    def run_in(self, precision: str) -> Throughput:
        if precision not in self.runs:
            raise Skipped("Darknet's run gave no figure")
        return self.runs[precision]

    def plans(self, _: Harness) -> str:
        runs = [self.run_in(precision) for precision in PRECISIONS]
        verdicts = [
            (f"{memory} in {run.precision}", *against_plan(*reported_mib(run.output, memory)))
            for memory in (GPU, HOST)
            for run in runs
        ]
        figures = "; ".join(f"{name} {figures}" for name, _, figures in verdicts)
        return require(all(fits for _, fits, _ in verdicts), figures)

    def time_step(self, harness: Harness) -> str:
        env = {"DARKNET_PRECISION": "mixed", "GPU_CHECK_CFG": str(self.cfg(harness))}
        self.step = harness.test(["tests::gpu::step_time"], (), **env)
        return self.step

    def compile(self, harness: Harness) -> str:
        require_pytorch()
        command = [sys.executable, str(FOLDER / "torch_training.py"), str(self.cfg(harness))]
        try:
            harness.run([*command, "--only-compile"])
        except Failed as cause:
            raise Skipped(str(cause)) from None
        self.compiled = True
        return ""

    def run_pytorch(self, harness: Harness) -> None:
        def keep(_: int, log: Log) -> bool:
            self.pytorch_log = log
            return False

        paths = new_folder(harness) / "train.txt"
        paths.write_text("".join(f"{path}\n" for path in images()))
        command = [sys.executable, str(FOLDER / "torch_training.py"), str(self.cfg(harness))]
        command += ["--images", str(paths), "--seconds", str(TIMED_SECONDS)]
        command += ["--compiled"] * self.compiled
        command += ["--f32"] * any("32" in run.precision for run in self.runs.values())
        try:
            harness.run(command, watch=keep)
        except Failed as cause:
            self.pytorch_fault = f"PyTorch ended early: {cause}"

    def pytorch(self, harness: Harness, pattern: str) -> list[tuple[str, str]]:
        """Figures that PyTorch printed. They count even if it ran out of time or memory later."""
        require_pytorch()
        if self.pytorch_log is None and not self.pytorch_fault:
            self.run_pytorch(harness)
        found = re.findall(pattern, self.pytorch_log.output if self.pytorch_log else "")
        require(bool(found), self.pytorch_fault or "PyTorch gave no figure")
        return found

    def against_loop(self, precision: str, harness: Harness) -> str:
        ours = self.run_in(precision)
        kind = "f32" if "32" in ours.precision else "mixed"
        pattern = rf"loop, {kind}, ([a-z ]+): (.*)"
        loops = self.pytorch(harness, pattern)
        ratios = {way: ours.images_per_second / float(rate.split()[0]) for way, rate in loops}
        figures = "; ".join(f"{ratios[way]:.2f} times {way} ({rate})" for way, rate in loops)
        return require(ratios["eager"] >= MIN_SPEED_UP, figures)

    def against_step(self, harness: Harness) -> str:
        if not self.step:
            raise Skipped("Darknet's step gave no figure")
        ours, parameters = re.findall(r"([\d.]+) ms a step.* (\d+) parameters", self.step)[0]
        theirs = self.pytorch(harness, r"(parameters): (\d+)")[0][1]
        require(theirs == parameters, f"PyTorch's network has {theirs} parameters")
        steps = self.pytorch(harness, r"step, ([a-z ]+): ([\d.]+) ms")
        ratio = min(float(milliseconds) for _, milliseconds in steps) / float(ours)
        figures = f"{ratio:.2f} times the best of " + ", ".join(f"{w} {t} ms" for w, t in steps)
        return require(
            ratio >= MIN_SPEED_UP, "; ".join(filter(None, [figures, self.pytorch_fault]))
        )

    def infer(self, harness: Harness) -> str:
        # Random weights score every box near 0.25, which no trained model does.
        words: Words = ["speed", self.cfg(harness), "200", images()[0], "-thresh", "0.9"]
        figures = []
        for name, precision in PRECISIONS.items():
            output = harness.darknet(*words, DARKNET_PRECISION=precision)
            rate = float(re.findall(r"Speed: (\S+) Hz", output)[0])
            figures.append(f"{rate:.0f} in {name}")
        return f"frames a second: {', '.join(figures)}"

    def scale(self, cards: int, harness: Harness) -> str:
        if cards < 2:
            raise Skipped("there is one card")
        self.train("mixed", harness)
        gpus = ",".join(map(str, range(cards)))
        run = throughput(harness, self.cfg(harness, cards), "mixed", "-gpus", gpus)
        for warning in re.findall(r"Warning.*(?:NCCL|through the host).*", run.output):
            raise Failed(warning)
        ratio = run.images_per_second / self.runs["mixed"].images_per_second
        return require(ratio > 1, f"{cards} cards are {ratio:.2f} times as fast as one: {run}")


# Each network has the size and the mini-batch that its cfg ships with.
BENCHMARKS = {
    "yolov4-tiny": Benchmark("yolov4-tiny", 64, 55, {"mosaic": 1}),
    "yolov4": Benchmark("yolov4", 8, 105, {"random": 0}),
    "yolo11s": Benchmark(
        "yolo11", 16, 90, {"model_size": "s", "optimizer": "adamw", "epochs": 1000}
    ),
}


def compiling(networks: list[str], card: Card) -> Part:
    """Fills the cache of PyTorch's compiler while the parts that measure nothing run."""
    processes = min(len(networks), int(card.free_mib // COMPILING_MIB))
    checks: list[Check] = [
        (f"{name}, compiling for PyTorch", BENCHMARKS[name].compile) for name in networks
    ]
    return Part("speed", 150, checks if processes else [], max(processes, 1))


def speed(name: str) -> Part:
    benchmark = BENCHMARKS[name]
    checks: list[Check] = [
        ("mixed", partial(benchmark.train, "mixed")),
        ("default", partial(benchmark.train, "default")),
        ("their memory", benchmark.plans),
        ("bare step", benchmark.time_step),
        ("mixed against PyTorch", partial(benchmark.against_loop, "mixed")),
        ("default against PyTorch", partial(benchmark.against_loop, "default")),
        ("bare step against PyTorch", benchmark.against_step),
    ]
    return Part("speed", benchmark.seconds, [(f"{name}, {what}", run) for what, run in checks])


def inference(networks: list[str]) -> Part:
    return Part("inference", 35, [(name, BENCHMARKS[name].infer) for name in networks])


def real_nccl(test: str, harness: Harness) -> str:
    """Runs NCCL on one card. Two members meet on the loopback device."""
    cfg = shipped_cfg(harness, "yolov4-tiny", batch=4, subdivisions=1)
    env = {"GPU_CHECK_CFG": str(cfg), "DARKNET_PRECISION": "f32", "DARKNET_CUDNN_TRIALS": "0"}
    env |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket", "NCCL_RAS_ENABLE": "0"}
    try:
        return harness.test([f"collective::nccl::tests::{test}"], (), **env)
    except Failed as cause:
        if "libnccl.so.2 was not found" in str(cause):
            raise Skipped("NCCL is not installed") from None
        raise


def nccl(networks: list[str], cards: list[Card]) -> list[Part]:
    name = networks[-1]
    checks: list[Check] = [
        ("one member", partial(real_nccl, "one_member_sums_within_its_planned_memory_and_aborts")),
        ("two members", partial(real_nccl, "two_members_sum_and_one_outlives_the_others_stall")),
    ]
    scaling = (f"scaling of {name}", partial(BENCHMARKS[name].scale, len(cards)))
    return [Part("nccl", 25, checks), Part("nccl", 40, [scaling])]
