"""Runs a part's commands within its time, and leaves none of their processes behind."""

import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from report import Log, Report

FOLDER = Path(__file__).resolve().parent
SHARED = FOLDER / "shared"
POLL_SECONDS = 0.05
# Set when the user stops the run.
STOP = threading.Event()

Words = Sequence[str | Path]
# Called again and again while a command runs, with its process ID and its output so far. It
# returns true to ask the command to stop.
Watch = Callable[[int, Log], bool]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(condition: bool, figures: str) -> str:
    if not condition:
        raise Failed(figures)
    return figures


@dataclass
class Harness:
    report: Report
    scratch: Path
    environment: dict[str, str]
    deadline: float
    slots: threading.Semaphore

    def check_time(self) -> None:
        require(not STOP.is_set(), "interrupted")
        require(time.monotonic() < self.deadline, "out of time; --time-factor gives more")

    def run(
        self, command: Words, cwd: Path | None = None, watch: Watch | None = None, **env: str
    ) -> str:
        """Returns the command's output, which also goes to the report."""
        words = [str(word) for word in command]
        with self.slots:
            self.check_time()
            log = Log(shlex.join([*(f"{name}={value}" for name, value in env.items()), *words]))
            process = subprocess.Popen(
                words,
                cwd=cwd or self.scratch,
                env={**self.environment, **env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self.report.logs.append(log)
            reader = threading.Thread(target=read_lines, args=(process, log), daemon=True)
            reader.start()
            stopped = False
            try:
                while process.poll() is None:
                    self.check_time()
                    if watch and not stopped and watch(process.pid, log):
                        process.terminate()
                        stopped = True
                    time.sleep(POLL_SECONDS)
            finally:
                kill_session(process.pid)
                # A process that is stuck in the driver cannot be waited for.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(2)
                reader.join(1)
                log.ending = f"exit {process.returncode}, {time.monotonic() - log.started:.1f} s"
        if process.returncode != (128 + signal.SIGTERM if stopped else 0):
            raise Failed(f"exit {process.returncode}: {cause_in(log.output)}")
        return log.output

    def darknet(
        self, *words: str | Path, cwd: Path | None = None, watch: Watch | None = None, **env: str
    ) -> str:
        return self.run([self.scratch / "darknet", *words], cwd, watch, **env)

    def test(self, names: Sequence[str], wrapper: Words = (), **env: str) -> str:
        """Runs these tests of the crate in one process, and returns the figures that they print."""
        flags = ["--include-ignored", "--nocapture", "--test-threads=1", "--exact"]
        output = self.run([*wrapper, self.scratch / "tests", *flags, *names], None, None, **env)
        require(f"ok. {len(names)} passed" in output, f"not all of these tests exist: {names}")
        return figures_in(output)


def read_lines(process: "subprocess.Popen[bytes]", log: Log) -> None:
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            text = line.decode(errors="replace").rstrip()
            log.lines.append((time.monotonic() - log.started, text))


def kill_session(leader: int) -> None:
    """Kills a command and all that it started, even in process groups of their own."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def figures_in(output: str) -> str:
    return "; ".join(re.findall(r"figures: (.*)", output))


def cause_in(output: str) -> str:
    """One line on why a command failed: its tests' panics and figures, or else its last words."""
    panics = re.findall(r"thread '(?:\S*::)?(\S+)'.* panicked at .*\n(.*)", output)
    causes = [f"{test}: {message}" for test, message in panics] or output.splitlines()[-3:]
    return " ".join("; ".join(filter(None, [*causes, figures_in(output)])).split())[:600]


# A name, and a function that returns what it measured or else raises.
Check = tuple[str, Callable[[Harness], str]]


@dataclass
class Part:
    name: str
    seconds: float
    checks: list[Check]
    # How many processes it can use at once. A part with none measures the card's time or memory,
    # so it runs alone, one check after another.
    processes: int = 0
