"""A function that is given a file on a hung disk says which file it waits for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """
import ctypes as ct, os
class Image(ct.Structure):
    _fields_ = [(name, ct.c_int) for name in "whc"] + [("data", ct.c_void_p)]
library = ct.CDLL(os.environ["DARKNET_LIBRARY"])
library.make_image.restype = library.load_image_color.restype = Image
"""


@pytest.fixture(scope="module")
def hung_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "hang.so"
    source = ROOT / "tests/cli/stalls/hang.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "HUNG_CALL": "0"}


@pytest.mark.parametrize(
    "call",
    [
        "get_metadata(b'stuck')",
        "darknet_class_names(b'stuck', 2)",
        "get_labels(b'stuck')",
        "read_tree(b'stuck')",
        "read_data_cfg(b'stuck')",
        "load_network(b'stuck', None, 0)",
        "load_image_color(b'stuck', 0, 0)",
        "save_image(library.make_image(4, 4, 3), b'stuck')",
    ],
)
def test_a_stall_is_reported(call, hung_disk, tmp_path):
    command = [sys.executable, "-I", "-c", f"{PRELUDE}library.{call}"]
    options = {"cwd": tmp_path, "env": os.environ | hung_disk, "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as client:
        warning = client.stderr.readline()
        client.kill()
    assert warning.startswith("Warning: stuck") and "still waiting" in warning
