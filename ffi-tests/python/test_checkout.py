"""What `make` says and leaves, with stand-ins for cargo and for the search for OpenCV."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BARE = {"PATH": os.environ["PATH"]}


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "python", tmp_path / "python")
    for name in "Makefile", "Cargo.toml":
        shutil.copy(ROOT / name, tmp_path)
    for folder in "tools", "target/release":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "tools/has-opencv.sh").write_text("exit 1\n")
    (tmp_path / "target/release/darknet").touch()
    (tmp_path / "target/release/libdarknet.so").symlink_to(os.environ["DARKNET_LIBRARY"])
    return tmp_path


def make(checkout, *words, check=True):
    command = ["make", "CARGO=true", *words]
    return subprocess.run(
        command, cwd=checkout, env=BARE, capture_output=True, text=True, check=check
    )


def test_scripts_in_the_root_import_the_package(checkout):
    make(checkout)
    script = "from darknet import *; import darknet; print(lib._name, darknet.Detector.__name__)"
    environment = {key: os.environ[key] for key in os.environ.keys() & {"LD_LIBRARY_PATH"}}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=checkout, env=environment)
    assert printed.decode() == f"{checkout / 'libdarknet.so'} Detector\n"
    make(checkout, "clean")
    assert not (checkout / "darknet.py").exists()


def test_a_users_own_darknet_py_is_left_alone(checkout):
    (checkout / "darknet.py").write_text("mine\n")
    make(checkout)
    make(checkout, "clean")
    assert (checkout / "darknet.py").read_text() == "mine\n"


def test_a_build_without_opencv_says_so_unless_that_was_asked_for(checkout):
    assert "libclang-dev" in make(checkout).stderr
    assert "libclang-dev" in make(checkout, "OPENCV=1").stderr
    assert not make(checkout, "OPENCV=0").stderr


def test_a_missing_cargo_gets_advice(checkout):
    run = make(checkout, "CARGO=absent-cargo", check=False)
    assert run.returncode != 0 and "https://rustup.rs" in run.stderr
