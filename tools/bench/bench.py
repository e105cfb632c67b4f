"""Measures darknet on the CPU against every peer (another framework) that is installed.

A case is a cfg, a name such as yolov4 or yolo11n, or a backbone such as resnet18, which is
downloaded. Any KEY=VALUE for its [net] may follow:

    bench.py ./darknet --train yolov4-tiny batch=8 --detect my.cfg width=320 height=320

--share trains a case alone, beside a busy process, and on one core. It needs Linux.

Ultralytics is not installed for you. To compare with it, name a Python that has it:

    bench.py ./darknet --ultralytics ~/venv/bin/python --train yolo11n width=320 height=320
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import op_times
import runners
import sharing
import speeds
from cases import prepare
from runners import HERE, OURS, Case, RunError, Runners, Sample, output_of

SIDE_416 = ["width=416", "height=416"]
MODERN = [["yolov8n"], ["yolo11n"], ["yolo26n"]]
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
DEFAULT_SHARING = [["yolov4-tiny", "batch=8", *SIDE_416]] if sys.platform == "linux" else []
# Two small networks are a part of the reference data.
SHARED = Path(os.environ.get("DARKNET_SHARED", HERE.parents[2] / "shared"))
if SHARED.is_dir():
    DEFAULT_TRAINING.append([str(SHARED / "accuracy/bccd-small.cfg")])
    DEFAULT_DETECTION.append([str(SHARED / "models/yolo-fastest-1.1/yolo-fastest-1.1.cfg")])
# For each peer: its module, its name in peers.py, whether it trains, and whether it reads ONNX.
PYTHON_PEERS = {
    "PyTorch, channels last": ("torch", "torch-nhwc", True, False),
    "PyTorch, NCHW": ("torch", "torch-nchw", True, False),
    "ONNX Runtime": ("onnxruntime", "onnxruntime", False, True),
    "OpenVINO": ("openvino", "openvino", False, True),
    "OpenCV dnn": ("cv2", "cv2", False, False),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("darknet", type=Path, help="our binary")
    parser.add_argument("peers", type=Path, nargs="*", help="other Darknet binaries")
    for task in ("train", "detect", "share"):
        parser.add_argument(
            f"--{task}", nargs="+", action="append", default=[], metavar=("CFG", "KEY=VALUE")
        )
    parser.add_argument("--ultralytics", type=Path, metavar="PYTHON", help="a Python that has it")
    parser.add_argument("--only", default="", help="a pattern that the peers' names must contain")
    parser.add_argument("--brief", action="store_true", help="leave out the times of the ops")
    parser.add_argument("--cores", type=int, help="pin everything to this many cores (all)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program (3)")
    parser.add_argument("--seconds", type=float, default=3, help="minimum length of a run (3)")
    arguments = parser.parse_args()
    if not arguments.train and not arguments.detect and not arguments.share:
        arguments.train, arguments.detect = DEFAULT_TRAINING, DEFAULT_DETECTION
        arguments.share = DEFAULT_SHARING
    return arguments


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


def main() -> None:
    arguments = parse_arguments()
    arguments.cores, darknet = pin(arguments.cores), arguments.darknet.resolve()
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
                speeds.print_peers(case, samples, darknet, peak)
                if not arguments.brief:
                    op_times.print_times(case, darknet, peak)
        for words in arguments.share:
            case = prepare(words, True, root, arguments)
            speeds.print_sharing(case, measure(case, sharing.conditions(darknet), arguments.rounds))
            idle = sharing.idle_share(prepare(words, False, root, arguments), darknet)
            print(f"  waiting for an image, it uses {idle:.2%} of a core", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")
