"""The one file that a run leaves: the summary, the machine, then each command's output."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

# Of a long output, so many lines are kept from each end.
KEPT_LINES = 150
KEPT_COLUMNS = 400


@dataclass
class Row:
    part: str
    name: str
    status: str = "not run"
    figures: str = ""

    def __str__(self) -> str:
        return f"{self.status:8}{self.part}, {self.name}{self.figures and ': '}{self.figures}"


@dataclass
class Log:
    """A command, and each line that it printed with the seconds since it started."""

    command: str
    started: float = field(default_factory=time.monotonic)
    lines: list[tuple[float, str]] = field(default_factory=list)
    ending: str = "still running"

    @property
    def output(self) -> str:
        return "\n".join(line for _, line in self.lines)

    def excerpt(self) -> list[str]:
        lines, omitted = self.lines[:], len(self.lines) - 2 * KEPT_LINES
        if omitted > 1:
            lines[KEPT_LINES:-KEPT_LINES] = [(lines[KEPT_LINES][0], f"[{omitted} lines omitted]")]
        return [f"{seconds:6.2f} {line[:KEPT_COLUMNS]}" for seconds, line in lines]


class Report:
    def __init__(self, path: Path, machine: list[str]) -> None:
        self.path, self.machine = path, machine
        self.rows: list[Row] = []
        self.logs: list[Log] = []
        self.durations: list[str] = []
        self.started = time.monotonic()
        self.lock = threading.Lock()

    def passed(self) -> bool:
        return all(row.status in ("passed", "skipped") for row in self.rows)

    def summary(self) -> list[str]:
        counts = Counter(row.status for row in self.rows)
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        seconds = time.monotonic() - self.started
        return [f"Darknet's GPU check: {tally}, in {seconds:.0f} s", "", *map(str, self.rows)]

    def loaded_versions(self) -> str:
        """The line in which Darknet names the CUDA and the cuDNN that it found."""
        lines = (line for log in self.logs for _, line in log.lines[:KEPT_LINES])
        return next((line.strip() for line in lines if "CUDA-version" in line), "")

    def save(self) -> None:
        """Replaces the file whole, so that a run that is killed leaves its last state."""
        with self.lock:
            lines = [*self.summary(), "", "Machine", *self.machine, self.loaded_versions()]
            lines += ["", "Times", *self.durations]
            for log in self.logs[:]:
                lines += ["", f"At {log.started - self.started:.0f} s: {log.command}"]
                lines += [*log.excerpt(), log.ending]
            draft = self.path.with_name(f"{self.path.name}.tmp")
            draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
            draft.replace(self.path)
