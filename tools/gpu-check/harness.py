"""Runs the programs that build.sh put in this folder, logs their output, and collects results."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from cfg import read_cfg, write_cfg

FOLDER = Path(__file__).resolve().parent
SHARED = FOLDER / "shared"
COMMAND_SECONDS = 200
TOTAL_SECONDS = 470


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


# A name, and a function that returns what it measured or else raises.
Check = tuple[str, Callable[[], str]]


def require(condition: bool, figures: str) -> str:
    if not condition:
        raise Failed(figures)
    return figures


@dataclass
class Harness:
    logs: Path
    scratch: Path
    results: list[tuple[str, str, str]] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    def run(self, command: Sequence[str | Path], cwd: Path = FOLDER, **env: str) -> str:
        """Returns the command's output, which also goes to the log."""
        start, words = time.monotonic(), [str(word) for word in command]
        left = self.started + TOTAL_SECONDS - start
        require(left > 0, "the time for all checks has run out")
        variables = {**os.environ, "DARKNET_SHARED": str(SHARED), **env}
        with tempfile.TemporaryFile("w+", errors="replace") as file:
            try:
                done = subprocess.run(
                    words,
                    cwd=cwd,
                    env=variables,
                    stdout=file,
                    stderr=file,
                    timeout=min(COMMAND_SECONDS, left),
                    check=False,
                )
                ending = f"exit {done.returncode}"
            except subprocess.TimeoutExpired:
                ending = "timed out"
            file.seek(0)
            output = file.read()
        with (self.logs / "gpu-check.log").open("a") as log:
            seconds = time.monotonic() - start
            log.write(f"\n$ {words} {env}: {ending} after {seconds:.0f} s\n{output[-20_000:]}")
        require(ending == "exit 0", f"{ending}: {output.strip()[-400:]}")
        return output

    def test(self, name: str, wrapper: Sequence[str] = (), **env: str) -> str:
        """Runs the crate's tests whose names start so, and returns the figures that they print."""
        flags = ["--include-ignored", "--nocapture", "--test-threads=1"]
        output = self.run([*wrapper, FOLDER / "tests", *flags, name], FOLDER, **env)
        require("ok. 0 passed" not in output, f"there is no test {name}")
        return "; ".join(
            line.partition("figures: ")[2] for line in output.splitlines() if "figures: " in line
        )

    def cfg(self, source: Path, **values: int) -> Path:
        """A copy of a cfg with these values, in each section that has the key, or else the last."""
        sections = read_cfg(source)
        for key, value in values.items():
            for section in [s for s in sections if key in s.options] or sections[-1:]:
                section.options[key] = str(value)
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / "net.cfg"
        write_cfg(path, sections)
        return path

    def bccd(self) -> Path:
        """A fresh copy of the data set."""
        if not (SHARED / "bccd").is_dir():
            raise Skipped("the folder was built without BCCD")
        folder = Path(tempfile.mkdtemp(dir=self.scratch)) / "bccd"
        shutil.copytree(SHARED / "bccd", folder)
        (folder / "backup").mkdir(exist_ok=True)
        return folder

    def run_checks(self, checks: Sequence[Check], workers: int = 1) -> None:
        with ThreadPoolExecutor(workers) as pool:
            for result in pool.map(run_check, checks):
                self.results.append(result)
                print(describe(*result), flush=True)


def describe(status: str, name: str, figures: str) -> str:
    return f"{status:8}{name}{': ' if figures else ''}{figures}"


def run_check(check: Check) -> tuple[str, str, str]:
    """Returns the status, the check's name, and its measurements or the cause of its failure."""
    name, function = check
    try:
        return "passed", name, function()
    except Skipped as reason:
        return "skipped", name, str(reason)
    except Failed as cause:
        return "FAILED", name, str(cause)
    except (OSError, ValueError, LookupError, StopIteration, ArithmeticError) as fault:
        return "FAILED", name, repr(fault)
