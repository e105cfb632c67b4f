"""Programs outside the checkout build against what `make install` leaves, and detect."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(app C)
find_package(darknet {version} REQUIRED)
add_executable(app app.c)
target_link_libraries(app darknet::darknet)
"""


@pytest.fixture
def prefix(checkout, tmp_path):
    shutil.copytree(ROOT / "include", checkout / "include")
    for name in "darknet", "libdarknet.so":
        shutil.copy(checkout / "target/release" / name, checkout)
    subprocess.run(["make", "install", f"PREFIX={tmp_path / 'prefix'}"], cwd=checkout, check=True)
    example = re.search(r"```c\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    (tmp_path / "app.c").write_text(example[1])
    return tmp_path / "prefix"


def assert_detects(program):
    environment = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
    command = [program, "tiny.cfg", "backup/tiny_final.weights", "wide.png"]
    assert "class 0: " in subprocess.check_output(command, env=environment, text=True)


def test_a_cmake_project_finds_the_package_even_after_a_move(prefix, tmp_path):
    moved = prefix.rename(tmp_path / "moved here")
    configure = ["cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={moved}"]
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(version="99"))
    assert subprocess.run(configure, capture_output=True, check=False).returncode != 0
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(version="0.2"))
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", tmp_path / "out"], check=True)
    assert_detects(tmp_path / "out" / "app")


def test_pkg_config_gives_the_flags(prefix, tmp_path):
    package = prefix / "lib/pkgconfig/darknet.pc"
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", package], text=True
    ).split()
    program, run_path = tmp_path / "app", f"-Wl,-rpath,{prefix / 'lib'}"
    subprocess.run(["cc", tmp_path / "app.c", *flags, run_path, "-o", program], check=True)
    assert_detects(program)
