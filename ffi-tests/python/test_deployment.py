"""A model in one file, and tiles."""

import os
import subprocess
from pathlib import Path

import darknet
import numpy as np
import pytest
from darknet import DarknetError, Detector
from PIL import Image

FILES = "tiny.cfg", "backup/tiny_final.weights"
PROGRAM = Path(os.environ["DARKNET_LIBRARY"]).with_name("darknet")
# The left and top of squares of 40 pixels. Tiles of 128 cut the second and the third.
PLACES = (20, 20), (108, 30), (196, 110), (340, 160)


@pytest.mark.parametrize("name", ["tiny", "modern"])
def test_one_file_gives_what_the_three_do(name, tmp_path):
    files, one = (f"{name}.cfg", f"backup/{name}_final.weights"), tmp_path / "m.safetensors"
    subprocess.run([PROGRAM, "export", *files, one, "-names", "tiny.names"], check=True)
    with Detector(*files, "tiny.names") as three, Detector(one) as single:
        expected = three.detect("square.png", threshold=0.01)
        assert expected and single.detect("square.png", threshold=0.01) == expected
    assert darknet.evaluate("tiny.data", one) == darknet.evaluate("tiny.data", *files)
    network, names, _ = darknet.load_network(str(one), str(one), str(one))
    darknet.free_network_ptr(network)
    assert names == ["red", "green"]
    back = darknet.import_checkpoint(one, tmp_path)
    assert back.weights.read_bytes() == Path(files[1]).read_bytes()


@pytest.fixture
def large(tmp_path):
    pixels = np.full((224, 416, 3), 128, np.uint8)
    for left, top in PLACES:
        pixels[top : top + 40, left : left + 40] = 220, 30, 30
    Image.fromarray(pixels).save(tmp_path / "large.png")
    rows = (f"0 {(x + 20) / 416} {(y + 20) / 224} {40 / 416} {40 / 224}\n" for x, y in PLACES)
    (tmp_path / "large.txt").write_text("".join(rows))
    return pixels


def test_tiles_of_every_kind_of_image(large, tmp_path):
    with Detector(*FILES, batch=3) as detector:
        found = detector.detect(large, threshold=0.4, tile=128)
        corners = sorted((each.left, each.top) for each in found)
        assert np.array(corners) == pytest.approx(np.array(PLACES), abs=8)
        same = [large / 255, tmp_path / "large.png"]
        assert detector.detect_batch(same, threshold=0.4, tile=np.array([128, 128])) == [found] * 2
        assert detector.detect(large[..., ::-1].copy(), threshold=0.4, tile=128, bgr=True) == found
        with pytest.raises(DarknetError, match="overlap by 1"):
            detector.detect(large, tile=128, tile_overlap=1)
        with pytest.raises(ValueError, match="tile must be"):
            detector.detect(large, tile=2**32 + 128)


@pytest.mark.usefixtures("large")
def test_evaluation_in_tiles(tmp_path):
    (tmp_path / "list").write_text(f"{tmp_path / 'large.png'}\n")
    (tmp_path / "large.data").write_text(f"valid={tmp_path / 'list'}\nnames=tiny.names\n")
    whole, tiled = (darknet.evaluate(tmp_path / "large.data", *FILES, tile=t) for t in (None, 128))
    assert whole.true_positives < tiled.true_positives == len(PLACES)
