"""Checks Darknet's CUDA backend on this machine's first GPU, and prints one report.

It needs Python 3.10 and the NVIDIA driver. cuDNN, PyTorch and compute-sanitizer are used if present.
"""

import argparse
import importlib.util
import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import training
from harness import FOLDER, SHARED, Check, Failed, Harness, Skipped, describe, require

PARTS = ("ops", "sanitizer", "training", "memory", "speed")
# Each network with the mini-batch that its cfg ships with.
BENCHMARKS = {"yolov4-tiny": 64, "yolov4": 8}
MIN_SPEED_UP = 1.2


def on_gpu(harness: Harness, test: str, precision: str, cudnn: str = "1", **env: str) -> str:
    return harness.test(
        f"tests::gpu::{test}", (), DARKNET_PRECISION=precision, DARKNET_CUDNN=cudnn, **env
    )


def golden(harness: Harness, cudnn: str) -> str:
    if not (SHARED / "golden").is_dir():
        raise Skipped("the folder was built without the golden cases")
    return on_gpu(harness, "golden_cases", "f32", cudnn)


def smooth_network(harness: Harness) -> Path:
    """yolov4-tiny without leaky ReLU or max pooling, where rounding can reroute a gradient."""
    cfg = harness.cfg(FOLDER / "yolov4-tiny.cfg", batch=4, subdivisions=2)
    cfg.write_text(cfg.read_text().replace("=leaky", "=mish").replace("maxpool", "local_avgpool"))
    return cfg


def op_checks(harness: Harness, precisions: list[str]) -> list[Check]:
    cpu = "tests::cpu::every_kernel_set_conforms"
    checks: list[Check] = [
        ("conformance of the CPU", partial(harness.test, cpu)),
        ("heads, f32", partial(on_gpu, harness, "heads_follow_their_definitions", "f32")),
    ]
    cfg = str(smooth_network(harness))
    whole = partial(
        on_gpu, harness, "a_whole_network_has_the_gradients_of_the_cpu", GPU_CHECK_CFG=cfg
    )
    for cudnn, label in (("1", "cuDNN"), ("0", "no cuDNN")):
        checks.append((f"golden cases, f32, {label}", partial(golden, harness, cudnn)))
        for precision in precisions:
            conformance = partial(on_gpu, harness, "conformance", precision, cudnn)
            checks.append((f"conformance, {precision}, {label}", conformance))
            checks.append(
                (f"a network's gradients, {precision}, {label}", partial(whole, precision, cudnn))
            )
    return checks


def sanitize(harness: Harness, tool: str, test: str, precision: str, cudnn: str) -> str:
    if not shutil.which("compute-sanitizer"):
        raise Skipped("compute-sanitizer is not on the path")
    wrapper = ("compute-sanitizer", "--tool", tool, "--error-exitcode", "1")
    env = {"DARKNET_PRECISION": precision, "DARKNET_CUDNN": cudnn, "DARKNET_CUDNN_TRIALS": "0"}
    return harness.test(f"tests::gpu::{test}", wrapper, **env)


def sanitizer_checks(harness: Harness) -> list[Check]:
    runs = [
        ("memcheck", "conformance", "mixed", "1"),
        ("memcheck", "conformance", "f32", "0"),
        ("racecheck", "conformance", "mixed", "0"),
        ("synccheck", "conformance", "mixed", "0"),
    ]
    if (SHARED / "golden").is_dir():
        runs.append(("memcheck", "golden_cases", "f32", "1"))
    return [
        ("{} of {}, {}, DARKNET_CUDNN={}".format(*run), partial(sanitize, harness, *run))
        for run in runs
    ]


def training_checks(harness: Harness, gpu_count: int) -> list[Check]:
    lists = ["0,0", "0,1"] if gpu_count > 1 else ["0,0"]
    checks: list[Check] = [
        (f"-gpus {gpus}", partial(training.replicas, harness, gpus)) for gpus in lists
    ]
    return checks + [
        (f"BCCD, {name}", partial(training.accuracy, harness, name))
        for name in ("f32", "mixed", "f16")
    ]


def torch_step(harness: Harness, cfg: Path, *flags: str) -> str:
    if importlib.util.find_spec("torch") is None:
        raise Skipped("PyTorch is not installed")
    return harness.run([sys.executable, "torch_step.py", cfg, *flags])


def speed(harness: Harness, cfg: Path) -> str:
    ours = on_gpu(harness, "step_time", "mixed", GPU_CHECK_CFG=str(cfg))
    try:
        peers = re.findall(r"(?m)^([a-z ]+): ([\d.]+) ms$", torch_step(harness, cfg))
    except (Failed, Skipped) as reason:
        raise type(reason)(f"{ours}; PyTorch: {reason}") from None
    ratio = min(float(time) for _, time in peers) / float(ours.split()[0])
    theirs = ", ".join(f"{name} {time} ms" for name, time in peers)
    return require(ratio >= MIN_SPEED_UP, f"{ratio:.2f} times PyTorch: {ours}; PyTorch {theirs}")


def list_gpus(harness: Harness) -> list[str]:
    """The name, compute capability and driver version of each GPU."""
    query = "--query-gpu=name,compute_cap,driver_version"
    return harness.run(["nvidia-smi", query, "--format=csv,noheader"]).splitlines()


def check_all(harness: Harness, gpus: list[str], parts: list[str]) -> None:
    has_bf16 = float(gpus[0].split(",")[1]) >= 8
    precisions = ["f32", "f16", *(["tf32", "bf16"] if has_bf16 else [])]
    cfgs = {
        name: harness.cfg(FOLDER / f"{name}.cfg", batch=images, subdivisions=1)
        for name, images in BENCHMARKS.items()
        if "speed" in parts
    }
    # PyTorch compiles for minutes, so it does so during the checks that measure nothing.
    with ThreadPoolExecutor() as background:
        for cfg in cfgs.values():
            background.submit(torch_step, harness, cfg, "--only-compile")
        if "ops" in parts:
            harness.run_checks(op_checks(harness, precisions), workers=5)
        if "sanitizer" in parts:
            harness.run_checks(sanitizer_checks(harness), workers=5)
        if "training" in parts:
            harness.run_checks(training_checks(harness, len(gpus)), workers=2)
    if "memory" in parts:
        harness.run_checks([("memory", partial(training.memory, harness))])
        harness.run_checks([("memory with rect=1", partial(training.rect_memory, harness))])
    harness.run_checks(
        [(f"speed of {name}", partial(speed, harness, cfg)) for name, cfg in cfgs.items()]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--logs", type=Path, default=Path(), help="where gpu-check.log goes")
    arguments = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        sys.exit("nvidia-smi is not on the path: run this on a machine with an NVIDIA driver")
    with tempfile.TemporaryDirectory() as scratch:
        harness = Harness(arguments.logs, Path(scratch))
        gpus = list_gpus(harness)
        check_all(harness, gpus, arguments.only)
    print("\nReport", *gpus, sep="\n")
    for result in harness.results:
        print(describe(*result))
    failures = sum(status == "FAILED" for status, _, _ in harness.results)
    seconds = time.monotonic() - harness.started
    print(f"{failures} of {len(harness.results)} checks failed, in {seconds:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
