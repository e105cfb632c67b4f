"""Runs one program on one benchmark case, in a separate process, and measures it."""

import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ITERATION = re.compile(r"^\s*\d+: \S+, \S+ avg loss|^\d+: loss=|^mini-batch \d+$")
WARM_UP_ITERATIONS = 2
OURS = "darknet"


class RunError(Exception):
    """A benchmarked program failed. The message ends with what it printed last."""


@dataclass(frozen=True)
class Case:
    title: str
    trains: bool
    cfg: Path
    images: Path
    # Whether the cfg has sections that only we can read, such as [c2f].
    has_blocks: bool
    # Ultralytics' name for the same network, if it has one.
    ultralytics_model: str | None
    # timm's name for its backbone, if it has one.
    backbone: str | None
    batch: int
    threads: int
    seconds: float


@dataclass(frozen=True)
class Sample:
    images_per_second: float
    peak_mib: float


Runners = dict[str, Callable[[Case], Sample]]


def output_of(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=cwd, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != 0:
        raise RunError(f"{' '.join(words)} failed:\n{done.stderr[-800:]}")
    return done.stdout


def run(
    command: Sequence[object], case: Case, has_enough: Callable[[str], bool] = lambda _: False
) -> tuple[str, float]:
    """The output and the peak memory of a command, which is killed once `has_enough` is true."""
    environment = {**os.environ, "OMP_NUM_THREADS": str(case.threads)}
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=case.cfg.parent,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout is not None
        lines, ended = [], False
        for line in process.stdout:
            lines.append(line)
            if ended := has_enough(line):
                os.kill(process.pid, signal.SIGKILL)
                break
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0 and not ended:
        raise RunError(f"{command[0]} ended with {process.returncode}:\n{''.join(lines[-8:])}")
    return "".join(lines), usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def darknet(binary: Path, is_ours: bool, case: Case) -> Sample:
    flags = ["-nogpu", "-threads", case.threads] if is_ours else []
    if not case.trains:
        return darknet_detection(binary, is_ours, flags, case)
    data = case.cfg.with_suffix(".data")
    return training([binary, "detector", "train", data, case.cfg, "-dont_show", *flags], case)


def ultralytics(python: Path, case: Case) -> Sample:
    script = HERE / "ultralytics_training.py"
    return training(
        [python, script, case.ultralytics_model, case.cfg, case.images, case.threads], case
    )


def training(command: Sequence[object], case: Case) -> Sample:
    """Times the arrival of the iteration lines, so that waiting for the loader is included."""
    times: list[float] = []

    def has_enough(line: str) -> bool:
        if ITERATION.match(line):
            times.append(time.perf_counter())
        timed = times[WARM_UP_ITERATIONS - 1 :]
        return len(timed) > 2 and timed[-1] - timed[0] >= case.seconds

    output, peak = run(command, case, has_enough)
    if not has_enough(""):
        raise RunError(f"{command[0]} stopped early:\n{output[-800:]}")
    timed = times[WARM_UP_ITERATIONS - 1 :]
    return Sample(case.batch * (len(timed) - 1) / (timed[-1] - timed[0]), peak)


def darknet_detection(binary: Path, is_ours: bool, flags: Sequence[object], case: Case) -> Sample:
    """Upstream's clock counts whole seconds, so it is timed from outside, less a run of one pass."""

    def speed(passes: int) -> tuple[float, float]:
        start = time.perf_counter()
        output, peak = run([binary, "speed", case.cfg, passes, *flags], case)
        elapsed = time.perf_counter() - start
        reported = re.search(r"evals, (\S+) Seconds", output)
        if reported is None:
            raise RunError(f"{binary} printed no speed:\n{output[-800:]}")
        return float(reported[1]) if is_ours else elapsed, peak

    untimed, start_up = (0, 0.0) if is_ours else (1, speed(1)[0])
    passes = 2
    while True:
        elapsed, peak = speed(untimed + passes)
        seconds = elapsed - start_up
        if seconds >= case.seconds:
            return Sample(passes / seconds, peak)
        passes = math.ceil(1.2 * passes * case.seconds / max(seconds, case.seconds / 25))


def python_peer(peer: str, case: Case) -> Sample:
    task = "train" if case.trains else "detect"
    command = [sys.executable, HERE / "peers.py", peer, task, case.cfg, case.threads, case.seconds]
    output, peak = run([*command, *filter(None, [case.backbone])], case)
    return Sample(float(output.split()[-1]), peak)
