"""Tests which names the package exports."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import darknet

ADDITIONS = [
    "ClassEvaluation",
    "DarknetError",
    "DarknetWarning",
    "Detection",
    "Detector",
    "Evaluation",
    "ImportedModel",
    "Progress",
    "Project",
    "Training",
    "__version__",
    "evaluate",
    "import_checkpoint",
    "init",
    "to_supervision",
    "train",
]


def test_import_star_gives_darknets_names_and_not_the_additions():
    names = dict.fromkeys(ADDITIONS, "mine")
    exec("from darknet import *", names)  # noqa: S102
    assert {names[name] for name in ADDITIONS} == {"mine"}
    assert {"ct", "os", "random", "np", "cwd", "lib", "load_network", "IMAGE"} <= names.keys()
    assert ("cv2" in names) == (importlib.util.find_spec("cv2") is not None)


def test_opencv_is_neither_needed_nor_loaded_on_import():
    for script in (
        "import sys; sys.modules['cv2'] = None; from darknet import *; assert 'cv2' not in dir()",
        "import sys, darknet; assert 'cv2' not in sys.modules",
    ):
        subprocess.run([sys.executable, "-c", script], check=True)


def test_type_checkers_see_the_additions(tmp_path):
    script = f"import darknet\nfrom darknet import {', '.join(ADDITIONS)}\n"
    script += "".join(f"darknet.{name}\n" for name in ADDITIONS)
    environment = os.environ | {"MYPYPATH": str(Path(darknet.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "--strict", "-c", script]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
