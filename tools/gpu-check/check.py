"""Checks Darknet's CUDA backend on this machine's GPU, and writes one report.

It needs Python 3.10, the NVIDIA driver and cuDNN. PyTorch with OpenCV, NCCL and compute-sanitizer
are used if present.
"""

import argparse
import gzip
import importlib.util
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import machine
import memory
import ops
import speed
import training
from harness import FOLDER, SHARED, STOP, Check, Failed, Harness, Part, Skipped

from report import Report, Row

SAVE_SECONDS = 2


def all_parts(cards: list[machine.Card], networks: list[str]) -> list[Part]:
    """In order of importance."""
    return [
        ops.conformance(cards[0]),
        ops.references(),
        training.training(cards[0]),
        training.replicas(cards),
        *memory.memory(),
        speed.compiling(networks, cards[0]),
        *map(speed.speed, networks),
        speed.inference(networks),
        *speed.nccl(networks, cards),
        ops.sanitizer(),
    ]


def bytecode_settings(scratch: Path) -> dict[str, str]:
    """Keeps Python from writing beside its packages, without making each start compile PyTorch."""
    torch = importlib.util.find_spec("torch")
    if torch and torch.cached and Path(torch.cached).exists():
        return {"PYTHONDONTWRITEBYTECODE": "1"}
    return {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}


def environment(scratch: Path, stage: str) -> dict[str, str]:
    """The user's variables, without Darknet's settings, and with every cache in `scratch`."""
    caches = (
        "CUDA_CACHE_PATH",
        "TORCHINDUCTOR_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "TRITON_HOME",
        "XDG_CACHE_HOME",
    )
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("DARKNET_")},
        **{name: str(scratch / name.lower()) for name in caches},
        # Engines that were timed on a shared card must not be remembered for the timed parts.
        "DARKNET_CUDNN_CACHE": str(scratch / f"engines-{stage}"),
        **bytecode_settings(scratch),
        "TMPDIR": str(scratch),
        "DARKNET_SHARED": str(SHARED),
        # As nvidia-smi numbers them.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def run_check(harness: Harness, check: Check, row: Row) -> None:
    if STOP.is_set():
        return
    row.status = "running"
    try:
        row.status, row.figures = "passed", check[1](harness)
    except Skipped as reason:
        row.status, row.figures = "skipped", str(reason)
    except Failed as cause:
        row.status, row.figures = "FAILED", str(cause)
    # Output that cannot be read must not stop the other checks.
    except Exception as fault:  # noqa: BLE001
        row.status, row.figures = "FAILED", repr(fault)
    harness.report.save()
    print(f"{row}\n", end="", flush=True)


def run_parts(parts: list[Part], report: Report, scratch: Path, room: int, factor: float) -> None:
    """First the parts that can share the card, side by side; then the others, one at a time."""
    rows = {id(part): [Row(part.name, name) for name, _ in part.checks] for part in parts}
    report.rows = [row for part in parts for row in rows[id(part)]]
    wanted = sum(part.processes for part in parts)

    def run_part(part: Part) -> None:
        processes = max(1, part.processes * min(room, wanted) // max(wanted, 1))
        start, limit = time.monotonic(), part.seconds * factor
        variables = environment(scratch, "shared" if part.processes else "alone")
        harness = Harness(report, scratch, variables, start + limit, threading.Semaphore(processes))
        with ThreadPoolExecutor(processes) as pool:
            for check, row in zip(part.checks, rows[id(part)], strict=True):
                pool.submit(run_check, harness, check, row)
        seconds, first = time.monotonic() - start, rows[id(part)][0]
        report.durations.append(f"{seconds:4.0f} s of {limit:3.0f}: {part.name}, from {first.name}")

    together = [part for part in parts if part.processes]
    for stage in [together, *([part] for part in parts if not part.processes)]:
        with ThreadPoolExecutor(len(parts)) as pool:
            running = [pool.submit(run_part, part) for part in stage]
            while wait(running, SAVE_SECONDS).not_done:
                report.save()


def unpack_programs(scratch: Path) -> None:
    for name in ("darknet", "tests"):
        (scratch / name).write_bytes(gzip.decompress((FOLDER / f"{name}.gz").read_bytes()))
        (scratch / name).chmod(0o755)


def parse_arguments() -> argparse.Namespace:
    networks = list(speed.BENCHMARKS)
    parts = ["ops", "references", "training", "replicas", "memory"]
    parts += ["speed", "inference", "nccl", "sanitizer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    parser.add_argument(
        "--networks", nargs="+", choices=networks, default=networks, help="the networks to time"
    )
    parser.add_argument(
        "--time-factor", type=float, default=1, help="multiplies each part's time limit"
    )
    parser.add_argument(
        "--report", type=Path, default=FOLDER / "gpu-check.log", help="the file to write"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: STOP.set())
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        try:
            unpack_programs(Path(folder))
            cards, build = machine.list_cards(), (FOLDER / "build.txt").read_text().splitlines()
            report = Report(arguments.report, machine.describe(cards) + build)
            report.save()
        except OSError as error:
            remedy = "Run this in the folder that `make gpu-check` built, on a machine with a GPU."
            sys.exit(f"error: {error}\n{remedy}")
        parts = all_parts(cards, list(dict.fromkeys(arguments.networks)))
        parts = [part for part in parts if part.name in arguments.only and part.checks]
        room = machine.room_for_processes(cards[0])
        run_parts(parts, report, Path(folder), room, arguments.time_factor)
        report.save()
    print("", *report.summary(), "", f"The report is {arguments.report}", sep="\n")
    return int(not report.passed())


if __name__ == "__main__":
    sys.exit(main())
