"""Tests darknet.Detector."""

import json
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import supervision
from darknet import DarknetError, DarknetWarning, Detector, to_supervision
from darknet._detector import _planes
from PIL import Image

MODEL = "tiny.cfg", "backup/tiny_final.weights"


@pytest.fixture
def detector():
    with Detector(*MODEL, "tiny.names", batch=2) as detector:
        yield detector


def red_square(height=128):
    pixels = np.full((height, 128, 3), 128, np.uint8)
    pixels[20:60, 20:60] = 220, 30, 30
    return pixels


def assert_red_square(found):
    [square] = (each for each in found if each.confidence > 0.4)
    assert (square.name, square.class_id) == ("red", 0)
    edges = square.left, square.top, square.right, square.bottom
    assert edges == pytest.approx((20, 20, 60, 60), abs=8)


def test_supervision_takes_the_detections(detector):
    found = detector.detect(red_square())
    converted = to_supervision(found)
    assert converted.box_area == pytest.approx([each.width * each.height for each in found], 1e-4)
    assert (converted.class_id[0], converted["class_name"][0]) == (0, "red")
    assert converted.confidence[0] == pytest.approx(found[0].confidence)
    assert len(supervision.Detections.merge([converted, to_supervision([])])) == len(found)


def test_paths_and_arrays(detector):
    assert detector.names == ("red", "green") and detector.size == (64, 64)
    assert_red_square(detector.detect(Path("wide.png"), letterbox=True))
    found = detector.detect(red_square())
    assert_red_square(found)
    assert detector.detect(Image.fromarray(red_square())) == found
    assert detector.detect(red_square()[..., ::-1], bgr=True) == found
    assert detector.detect(red_square()[..., ::-1].copy(), bgr=True) == found
    assert detector.detect(np.dstack([red_square(), np.zeros((128, 128), np.uint8)])) == found
    assert detector.detect(red_square().astype(np.float32) / 255) == found
    assert detector.detect(np.full((9, 9), 128, np.uint8)) == []


@pytest.mark.parametrize(("text", "names"), [("\nb\n", ("", "b")), ("a\n\nb\n\n", ("a", "b"))])
def test_blank_lines_are_read_as_the_command_reads_them(tmp_path, text, names):
    (tmp_path / "blank.names").write_text(text)
    with Detector(*MODEL, tmp_path / "blank.names") as detector:
        assert detector.names == names


def test_extra_names_give_a_warning():
    with pytest.warns(DarknetWarning, match="3 names"), Detector(*MODEL, list("abc")) as detector:
        assert detector.names == ("a", "b")


def test_a_surplus_name_for_the_background_is_refused():
    with pytest.raises(DarknetError, match="delete `__background__`"):
        Detector(*MODEL, ["__background__", "a", "b"])


def test_opencvs_order_is_undone_for_a_network_of_four_channels():
    planes = _planes(np.array([[[0.0, 0.25, 0.5, 1.0]]]), channels=4, bgr=True)
    assert planes.ravel().tolist() == [0.5, 0.25, 0.0, 1.0]


def test_batches_of_mixed_images(detector):
    images = [red_square(), "wide.png", red_square(100)]
    results = detector.detect_batch(iter(images), letterbox=True)
    assert len(results) == 3
    for found in results:
        assert_red_square(found)
    assert detector.detect_batch([]) == []


def test_threads_share_a_detector(detector):
    images = [f"images/{index}.png" for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detector.detect, images)) == list(map(detector.detect, images))


def detect_in_child(path):
    with Detector(*MODEL, "tiny.data") as detector:
        return detector.detect(path, letterbox=True)


def test_forked_processes_load(detector):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for found in pool.map_async(detect_in_child, ["wide.png"] * 2).get(timeout=120):
            assert_red_square(found)


@pytest.mark.parametrize(
    ("image", "error", "text"),
    [
        ("absent.png", DarknetError, "absent.png"),
        ("tiny.cfg", DarknetError, "tiny.cfg"),
        ("wide.png\0", ValueError, "null byte"),
        (None, TypeError, "expected a path"),
        (np.zeros((3, 9, 9), np.uint8), ValueError, r"\(3, 9, 9\)"),
        (np.zeros((0, 9, 3), np.uint8), ValueError, r"\(0, 9, 3\)"),
        (np.full((9, 9, 3), 255.0), ValueError, "0..1"),
        (np.full((9, 9, 3), -1.0), ValueError, "0..1"),
        (np.full((9, 9, 3), np.nan), ValueError, "0..1"),
        (Image.new("P", (9, 9)), TypeError, "convert"),
        (Image.new("CMYK", (9, 9)), TypeError, "convert"),
    ],
)
def test_a_bad_image_does_no_harm(detector, image, error, text):
    with pytest.raises(error, match=text):
        detector.detect(image)
    assert_red_square(detector.detect(red_square()))


def test_misuse(detector):
    with pytest.raises(DarknetError, match=r"absent\.cfg"):
        Detector("absent.cfg", MODEL[1])
    with pytest.raises(DarknetError, match="2 classes"):
        Detector(*MODEL, ["one"])
    with pytest.raises(DarknetError, match="from 0 to 1"):
        detector.detect("wide.png", threshold=25)
    with pytest.raises(TypeError, match="use detect"):
        detector.detect_batch(red_square())
    with pytest.raises(TypeError, match="each process"):
        pickle.dumps(detector)
    detector.close()
    with pytest.raises(DarknetError, match="closed"):
        detector.detect("wide.png")


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_published_models_give_darknets_boxes(shared, name):
    model, images = shared("models") / name, shared("data/coco-sample")
    frames = json.loads((model / "detections-coco-sample.json").read_text())[:20]
    with Detector(model / f"{name}.cfg", model / f"{name}.weights", batch=3) as detector:
        results = detector.detect_batch(images / frame["filename"] for frame in frames)
    for frame, found in zip(frames, results, strict=True):
        expected = sorted(frame["objects"], key=lambda each: -each["confidence"])
        assert [each.class_id for each in found] == [each["class_id"] for each in expected]
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.confidence == pytest.approx(theirs["confidence"], abs=1e-3)
            box = theirs["relative_coordinates"]
            centre = (ours.left / ours.width + 0.5, ours.top / ours.height + 0.5)
            relative_to_size = box["center_x"] / box["width"], box["center_y"] / box["height"]
            assert centre == pytest.approx(relative_to_size, rel=2e-3)
