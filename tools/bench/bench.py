"""Measures darknet on the CPU against every peer (another framework) that is installed.

A case is a cfg, a name such as yolov4 or yolo11n, or a backbone such as resnet18, which is
downloaded. Any KEY=VALUE for its [net] may follow:

    bench.py ./darknet --train yolov4-tiny batch=8 --detect my.cfg width=320 height=320

Ultralytics is not installed for you. To compare with it, name a Python that has it:

    bench.py ./darknet --ultralytics ~/venv/bin/python --train yolo11n width=320 height=320
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import runners
from runners import HERE, Case, RunError, Sample

from cfg import Section, read_cfg, write_cfg

SIDE_416 = ["width=416", "height=416"]
MODERN = [["yolov8n"], ["yolo11n"], ["yolo26n"]]
# The name in timm, and a model on the hub that has this architecture.
BACKBONES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenetv3_small_100": "timm/mobilenetv3_small_100.lamb_in1k",
    "convnext_tiny": "timm/convnext_tiny.fb_in1k",
    "swin_tiny_patch4_window7_224": "microsoft/swin-tiny-patch4-window7-224",
}
DEFAULT_TRAINING = [
    ["yolov4-tiny", "batch=8", *SIDE_416],
    ["yolov7-tiny", "batch=8", *SIDE_416],
    ["yolov4", "batch=2", *SIDE_416],
    *MODERN,
    ["resnet18", "batch=8", *SIDE_416],
    ["mobilenetv3_small_100", "batch=8", *SIDE_416],
    ["swin_tiny_patch4_window7_224", "batch=8", *SIDE_416],
]
DEFAULT_DETECTION = [["yolov4-tiny", *SIDE_416], ["yolov4", *SIDE_416], *MODERN]
# A family, a size, and the u of the anchor-free YOLOv5.
SIZED_NAME = re.compile(r"(yolov5|yolov8|yolo11|yolo26)([nsmlx])(u?)")
# For each peer: its module, its name in peers.py, whether it trains, and whether it reads ONNX.
PYTHON_PEERS = {
    "PyTorch, channels last": ("torch", "torch-nhwc", True, False),
    "PyTorch, NCHW": ("torch", "torch-nchw", True, False),
    "ONNX Runtime": ("onnxruntime", "onnxruntime", False, True),
    "OpenVINO": ("openvino", "openvino", False, True),
    "OpenCV dnn": ("cv2", "cv2", False, False),
}
OURS = "darknet"

Runners = dict[str, Callable[[Case], Sample]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("darknet", type=Path, help="our binary")
    parser.add_argument("peers", type=Path, nargs="*", help="other Darknet binaries")
    for task in ("train", "detect"):
        parser.add_argument(
            f"--{task}", nargs="+", action="append", default=[], metavar=("CFG", "KEY=VALUE")
        )
    parser.add_argument("--ultralytics", type=Path, metavar="PYTHON", help="a Python that has it")
    parser.add_argument("--only", default="", help="a pattern that the peers' names must contain")
    parser.add_argument("--cores", type=int, help="pin everything to this many cores (all)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program (3)")
    parser.add_argument("--seconds", type=float, default=3, help="minimum length of a run (3)")
    arguments = parser.parse_args()
    if not arguments.train and not arguments.detect:
        arguments.train, arguments.detect = DEFAULT_TRAINING, DEFAULT_DETECTION
    return arguments


def output_of(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=cwd, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != 0:
        raise RunError(f"{' '.join(words)} failed:\n{done.stderr[-800:]}")
    return done.stdout


def pin(cores: int | None) -> int:
    """Pins this process and its children to `cores` cores, and returns how many they have."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        return len(os.sched_getaffinity(0))
    return cores or os.cpu_count() or 1


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return found[1] if found else platform.machine()


def measure_peak(folder: Path, threads: int) -> float | None:
    """The processor's peak GFLOP/s, or None if it has no fused multiply-add."""
    flags = ["--edition=2024", "-Copt-level=3", "-Ctarget-cpu=native"]
    try:
        output_of("rustc", *flags, HERE / "peak.rs", "-o", folder / "peak")
    except (OSError, RunError) as error:
        print(f"warning: the peak is not measured: {error}", file=sys.stderr)
        return None
    return float(output_of(folder / "peak", threads))


def read_network(name: str, darknet: Path) -> tuple[list[Section], str | None]:
    """A case's cfg, and Ultralytics' name for it."""
    if name in BACKBONES:
        with tempfile.TemporaryDirectory() as imported:
            output_of(darknet, "import", BACKBONES[name], "-out_dir", imported)
            return read_cfg(next(Path(imported).glob("*.cfg"))), None
    folder, sized = HERE.parent.parent / "cfg", SIZED_NAME.fullmatch(name)
    if sized is None:
        shipped = folder / f"{name}.cfg"
        return read_cfg(shipped if shipped.exists() else Path(name)), None
    family, size, suffix = sized.groups()
    sections = read_cfg(folder / f"{family}{suffix}.cfg")
    sections[0].options["model_size"] = size
    # Its yolov5 is the anchor-free one.
    return sections, None if family + suffix == "yolov5" else family + size


def write_project(sections: list[Section], images: Path, root: Path) -> Path:
    """Writes net.cfg, net.names and net.data into a new folder, and returns the first."""
    cfg, classes = Path(tempfile.mkdtemp(dir=root)) / "net.cfg", sections[-1].integer("classes", 20)
    write_cfg(cfg, sections)
    names = cfg.with_suffix(".names")
    names.write_text("".join(f"{index}\n" for index in range(classes)))
    settings = f"classes={classes}\ntrain={images}\nnames={names}\nbackup={cfg.parent}\n"
    cfg.with_suffix(".data").write_text(settings)
    return cfg


def train_once(sections: list[Section], images: Path, root: Path, darknet: Path) -> Path:
    """Returns weights whose batch norms have one batch's statistics. With those that training
    starts from, activations overflow or sink to subnormals, which would slow a peer down.
    """
    net, *layers = sections
    length = "epochs" if "epochs" in net.options else "max_batches"
    options = net.options | {"batch": "2", length: "1", "bn_momentum": "1"}
    two = root / "two.list"
    two.write_text("".join(images.read_text().splitlines(keepends=True)[:2]))
    cfg = write_project([Section(net.name, options), *layers], two, root)
    data = cfg.with_suffix(".data")
    output_of(darknet, "detector", "train", data, cfg, "-dont_show", "-nogpu", cwd=cfg.parent)
    return cfg.with_name("net_final.weights")


def prepare(words: list[str], trains: bool, root: Path, arguments: argparse.Namespace) -> Case:
    """Writes a case's files. An iteration is one mini-batch of one size."""
    images, darknet = root / "train.list", arguments.darknet.resolve()
    sections, ultralytics_model = read_network(words[0], darknet)
    net = sections[0]
    batch = net.integer("batch", 1) // net.integer("subdivisions", 1) if trains else 1
    net.options |= {"batch": str(batch), "subdivisions": "1"}
    if "epochs" not in net.options:
        net.options["max_batches"] = "1000000"
    net.options |= {key: value for key, _, value in (word.partition("=") for word in words[1:])}
    for section in sections:
        section.options.pop("random", None)
    cfg = write_project(sections, images, root)
    if not trains:
        weights = train_once(sections, images, root, darknet).rename(cfg.with_suffix(".weights"))
        output_of(darknet, "export", cfg, weights, cfg.with_suffix(".onnx"))

    batch, size = net.integer("batch", 1), f"{net.options['width']}x{net.options['height']}"
    return Case(
        title=f"{'train' if trains else 'detect'} {Path(words[0]).name}, {size}, batch {batch}",
        trains=trains,
        cfg=cfg,
        images=images,
        has_blocks=sections[-1].name in ("detect", "detect_anchors"),
        ultralytics_model=ultralytics_model,
        backbone=words[0] if words[0] in BACKBONES else None,
        batch=batch,
        threads=arguments.cores,
        seconds=arguments.seconds,
    )


def runners_for(case: Case, arguments: argparse.Namespace) -> Runners:
    # PyTorch builds a backbone from timm, and cannot build the other newer models.
    needs_onnx = case.has_blocks and not (case.backbone and case.trains)
    peers: Runners = {
        name: partial(runners.python_peer, peer)
        for name, (module, peer, trains, reads_onnx) in PYTHON_PEERS.items()
        if find_spec(module) and (trains or not case.trains) and (reads_onnx or not needs_onnx)
    }
    if not case.has_blocks:
        peers |= {str(p): partial(runners.darknet, p.resolve(), False) for p in arguments.peers}
    if case.trains and case.ultralytics_model and arguments.ultralytics:
        # Not resolved, since a virtual environment's Python is a link out of it.
        peers["Ultralytics"] = partial(runners.ultralytics, arguments.ultralytics.absolute())
    chosen = {name: run for name, run in peers.items() if re.search(arguments.only, name)}
    return {OURS: partial(runners.darknet, arguments.darknet.resolve(), True), **chosen}


def measure(case: Case, programs: Runners, rounds: int) -> dict[str, list[Sample]]:
    """Runs are interleaved, so that other load on the machine affects all programs alike."""
    samples: dict[str, list[Sample]] = {name: [] for name in programs}
    for _ in range(rounds):
        for name in list(samples):
            try:
                samples[name].append(programs[name](case))
            except RunError as error:
                if name == OURS:
                    raise
                print(f"warning: {name} is left out: {error}", file=sys.stderr)
                del samples[name]
    return samples


def gigaflops_per_image(case: Case, darknet: Path) -> float:
    """Counted as for direct convolution. Training costs three times the forward pass."""
    operations = re.findall(r"Operations: (\d+)\n", output_of(darknet.resolve(), "ops", case.cfg))
    return int(operations[0]) * (3 if case.trains else 1) / 1e9


def report(case: Case, samples: dict[str, list[Sample]], rate_at_peak: float | None) -> None:
    width = max(map(len, samples))
    print(f"\n{case.title}")
    speed = f"{'img/s':>8} {'range':>15} {'ours is':>8} {'of peak':>8}"
    print(f"  {'':{width}} {speed} {'MiB':>6} {'ours is':>8}")
    ours = median(sample.images_per_second for sample in samples[OURS])
    our_memory = max(sample.peak_mib for sample in samples[OURS])
    for name, runs in samples.items():
        rates = [sample.images_per_second for sample in runs]
        rate, spread = median(rates), f"{min(rates):.2f}-{max(rates):.2f}"
        share = f"{rate / rate_at_peak:.0%}" if rate_at_peak else "-"
        memory = max(sample.peak_mib for sample in runs)
        figures = f"{rate:8.2f} {spread:>15} {ours / rate:7.2f}x {share:>8}"
        print(f"  {name:{width}} {figures} {memory:6.0f} {our_memory / memory:8.0%}", flush=True)


def main() -> None:
    arguments = parse_arguments()
    arguments.cores = pin(arguments.cores)
    with tempfile.TemporaryDirectory(prefix="darknet-bench-") as name:
        root = Path(name)
        peak = measure_peak(root, arguments.cores)
        stated = f", peak {peak:.0f} GFLOP/s" if peak else ""
        print(f"{processor_name()}, cores: {arguments.cores}{stated}", flush=True)
        output_of(sys.executable, HERE / "inputs.py", root)
        for trains, cases in ((True, arguments.train), (False, arguments.detect)):
            for words in cases:
                case = prepare(words, trains, root, arguments)
                samples = measure(case, runners_for(case, arguments), arguments.rounds)
                report(case, samples, peak and peak / gigaflops_per_image(case, arguments.darknet))


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")
