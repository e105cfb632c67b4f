"""What this machine has."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
PACKAGES = re.compile(r"torch$|triton$|numpy$|opencv|nvidia.(cudnn|nccl|cublas)", re.IGNORECASE)
# What one process of a check takes at most, on the card and on the host.
PROCESS_MIB = 2048


@dataclass
class Card:
    name: str
    capability: float
    driver: str
    free_mib: float

    def precisions(self) -> list[str]:
        return ["tf32", "bf16", "f16", "f32"] if self.capability >= 8 else ["f32", "f16"]


def query_cards(fields: str) -> list[list[str]]:
    """nvidia-smi's values of these fields, for each card that CUDA may use."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={visible}")
    done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    if done.returncode != 0 or not done.stdout.strip():
        raise OSError(f"nvidia-smi found no card: {(done.stdout + done.stderr).strip()}")
    return [line.split(", ") for line in done.stdout.splitlines()]


def mib_in(path: Path, key: str) -> float:
    """A figure from a file of /proc, or 0 if it has none."""
    found = re.search(rf"{key}:\s*(\d+) kB", path.read_text())
    return int(found[1]) / 1024 if found else 0


def free_host_mib() -> float:
    return mib_in(Path("/proc/meminfo"), "MemAvailable")


def list_cards() -> list[Card]:
    # A card that shares the host's memory reports none of its own.
    return [
        Card(name, float(capability), driver, float(free) if free.isdigit() else free_host_mib())
        for name, capability, driver, free in query_cards(
            "name,compute_cap,driver_version,memory.free"
        )
    ]


def room_for_processes(card: Card) -> int:
    return min(2 * CORES, int(min(card.free_mib, free_host_mib()) / PROCESS_MIB))


def describe(cards: list[Card]) -> list[str]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {
        f"{package.name} {package.version}"
        for package in metadata.distributions()
        if PACKAGES.match(package.name or "")
    }
    return [
        *(
            f"GPU {index}: {card.name}, compute capability {card.capability}, "
            f"{card.free_mib:.0f} MiB free, driver {card.driver}"
            for index, card in enumerate(cards)
        ),
        f"Host: {processor[1] if processor else platform.machine()}, {CORES} cores",
        f"{platform.platform()}, {free_host_mib():.0f} MiB free",
        ", ".join([f"Python {platform.python_version()}", *sorted(packages)]),
    ]
