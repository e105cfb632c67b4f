"""The cfgs and data sets of the checks. Each is a fresh copy in the temporary folder."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness import FOLDER, SHARED, Harness, Skipped, Watch

from cfg import read_cfg, write_cfg

BCCD = SHARED / "bccd"
# The classes of the shipped cfgs. BCCD uses the first three.
COCO_CLASSES = 80


def new_folder(harness: Harness) -> Path:
    return Path(tempfile.mkdtemp(dir=harness.scratch))


def edited_cfg(harness: Harness, source: Path, **values: int | str) -> Path:
    """A copy of a cfg with these values, in each section that has the key, or else in [net]."""
    sections = read_cfg(source)
    for key, value in values.items():
        for section in [s for s in sections if key in s.options] or sections[:1]:
            section.options[key] = str(value)
    path = new_folder(harness) / "net.cfg"
    write_cfg(path, sections)
    return path


def shipped_cfg(harness: Harness, name: str, **values: int | str) -> Path:
    return edited_cfg(harness, FOLDER / f"{name}.cfg", **values)


def bccd(split: str) -> list[Path]:
    if not BCCD.is_dir():
        raise Skipped("the folder was built without BCCD")
    return [BCCD / line for line in (BCCD / f"{split}.txt").read_text().split()]


class Project:
    """A folder in which `darknet detector train` runs once."""

    def __init__(
        self, harness: Harness, cfg: Path, classes: int, train: list[Path], valid: list[Path]
    ) -> None:
        self.harness, self.folder = harness, new_folder(harness)
        self.backup = self.folder / "backup"
        self.backup.mkdir()
        self.output = ""
        shutil.copyfile(cfg, self.folder / "net.cfg")
        data = [f"classes={classes}", "names=net.names", "backup=backup", "train=train.txt"]
        files: dict[str, list[Any]] = {
            "net.data": [*data, "valid=valid.txt"] if valid else data,
            "net.names": [f"class{index}" for index in range(classes)],
            "train.txt": train,
            "valid.txt": valid,
        }
        for name, lines in files.items():
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def train(self, *words: str | Path, watch: Watch | None = None, **env: str) -> None:
        command = ["detector", "train", "net.data", "net.cfg", *words, "-dont_show"]
        self.output = self.harness.darknet(*command, cwd=self.folder, watch=watch, **env)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """The events of this kind that the run has written so far."""
        path = self.backup / "net_metrics.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, whole_lines) if event["event"] == kind]
