"""Runs our program with less than the whole machine. It needs Linux."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import runners
from runners import OURS, Case, RunError, Runners, Sample

PROMPT = b"Enter Image Path:"


def conditions(darknet: Path) -> Runners:
    return {
        OURS: partial(runners.darknet, darknet, True),
        "beside a busy process": partial(beside_a_busy_process, darknet),
        "on one core": partial(on_one_core, darknet),
    }


def beside_a_busy_process(darknet: Path, case: Case) -> Sample:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return runners.darknet(darknet, True, case)
        finally:
            busy.kill()


def on_one_core(darknet: Path, case: Case) -> Sample:
    """The loader gets no other core either."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        return runners.darknet(darknet, True, replace(case, threads=1))
    finally:
        os.sched_setaffinity(0, cores)


def cpu_seconds(process: int) -> float:
    threads = Path(f"/proc/{process}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle_share(case: Case, darknet: Path) -> float:
    """The share of a core that a network uses from one image's result until the next image."""
    files = [case.cfg.with_suffix(suffix) for suffix in (".data", ".cfg", ".weights")]
    command = [darknet, "detector", "test", *files, "-dont_show", "-nogpu"]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        [str(word) for word in command], cwd=case.cfg.parent, stdin=pipe, stdout=pipe, stderr=quiet
    ) as process:
        assert process.stdin is not None and process.stdout is not None
        os.write(process.stdin.fileno(), case.images.read_bytes().splitlines(keepends=True)[0])
        output = b""
        while output.count(PROMPT) < 2:
            if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                raise RunError(
                    f"{darknet} stopped early:\n{output[-800:].decode(errors='replace')}"
                )
            output += more
        before = cpu_seconds(process.pid)
        time.sleep(case.seconds)
        share = (cpu_seconds(process.pid) - before) / case.seconds
        process.communicate()
    return share
