"""A client of hank-ai's Darknet. It needs a process of its own, whose `detection` it changes."""

import json
import subprocess
import sys
from pathlib import Path

import darknet
import pytest

MODEL = "tiny.cfg", "backup/tiny_final.weights"


def test_its_functions_and_its_longer_detection(tmp_path):
    log = tmp_path / "log"
    words = [sys.executable, Path(__file__).with_name("hank_ai_client.py"), *MODEL, log]
    run = subprocess.run(words, capture_output=True, text=True, check=True)
    result = json.loads(run.stdout)

    with darknet.Detector(*MODEL) as detector:
        expected = detector.detect("square.png", threshold=1e-6)
    assert len(expected) > 2 and len(result["all"]) == len(expected)
    for row, each in zip(result["all"], expected, strict=True):
        centre = each.left + each.width / 2, each.top + each.height / 2
        values = each.class_id, each.confidence, *centre, each.width, each.height
        assert row == pytest.approx(values, abs=1e-3)
    assert {row[0] for row in result["by_objectness"]} == {0, 1}
    assert result["without_0"] == [row for row in result["all"] if row[0] == 1]
    assert result["input"] == [64, 64, 3]
    assert result["versions"] == [f"v{darknet.__version__}", darknet.__version__]
    assert darknet.__version__ in log.read_text() and "no class 2 among 2" in log.read_text()
    assert run.stderr == "Error: there is no class 3 among 2\n"


def test_our_package_beside_it_detects_or_refuses():
    script = f"""
import ctypes, os, darknet
ctypes.CDLL(os.environ["DARKNET_LIBRARY"]).darknet_network_dimensions
print(len(darknet.Detector(*{MODEL}).detect("square.png")))
network, names, _ = darknet.load_network({MODEL[0]!r}, "tiny.data", {MODEL[1]!r})
darknet.detect_image(network, names, darknet.load_image(b"square.png", 0, 0))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert (run.returncode, run.stdout) == (1, "2\n") and "DarknetError: hank-ai's" in run.stderr
