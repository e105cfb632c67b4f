"""Models with NMS inside, and in Ultralytics' layout."""

import ast
import importlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from models import BUILT, Model, planes
from test_modern import HEIGHT, WIDTH, train_briefly


@pytest.fixture(autouse=True)
def package(monkeypatch):
    """Our Python package gives all detections, where `-out` leaves out the faintest."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "python")
    monkeypatch.setenv("DARKNET_LIBRARY", str(BUILT / "libdarknet.so"))


def our_rows(model, image, threshold):
    """The library's detections, as the model's rows in fractions, best first."""
    with importlib.import_module("darknet").Detector(model.cfg, model.weights) as detector:
        found = detector.detect(model.folder / image, threshold=threshold)
    height, width = model.image.shape[2:]
    rows = [[d.left, d.top, d.right, d.bottom, d.confidence, d.class_id] for d in found]
    return np.array(rows) / [width, height, width, height, 1, 1]


def rows_with_nms(model, threshold):
    """The image goes second in a batch of two, so that the batch axis is tested too."""
    session = model.export("-with_nms", "-thresh", threshold)
    batch = np.concatenate([np.zeros_like(model.image), model.image])
    rows = session.run(["detections"], {"images": batch})[0][1]
    count = np.count_nonzero(rows[:, 4])
    assert not rows[count:].any()
    return rows[:count]


def assert_same_rows(got, want):
    """Rows of nearly equal scores may change places."""
    assert len(got) == len(want) > 1
    assert np.abs(got[:, None] - want[None]).max(2).min(0).max() < 2e-4


@pytest.mark.parametrize("nms_kind", ["default", "greedynms", "diounms"])
def test_a_published_model_with_nms_gives_our_boxes(nms_kind, shared, tmp_path):
    stem = shared / "models" / "yolo-fastest-1.1" / "yolo-fastest-1.1"
    text, cfg = Path(f"{stem}.cfg").read_text(), tmp_path / "net.cfg"
    assert "=greedynms" in text and "beta_nms=0.6" in text
    cfg.write_text(text.replace("greedynms", nms_kind).replace("beta_nms=0.6", "beta_nms=0.3"))
    for path in sorted((shared / "data" / "coco-sample").rglob("*.jpg"))[:4]:
        pixels = cv2.resize(cv2.imread(str(path)), (320, 320))
        cv2.imwrite(str(tmp_path / "image.png"), pixels)
        model = Model(tmp_path, cfg, f"{stem}.weights", planes(pixels))
        assert_same_rows(rows_with_nms(model, 0.02), our_rows(model, "image.png", 0.02))
    assert len(rows_with_nms(model, 1)) == 0


@pytest.mark.parametrize(("name", "head_keys"), [("yolo11n", {}), ("yolo26n", {"nms": 0})])
def test_the_newer_heads_in_each_layout(name, head_keys, tmp_path):
    model = train_briefly(tmp_path, name, head_keys)
    boxes, scores = model.through_onnx()
    threshold = float(np.sort(scores.max(1))[-60:-58].mean())
    rows = rows_with_nms(model, threshold)
    clipped = np.hstack([rows[:, :4].clip(0, 1), rows[:, 4:]])
    assert_same_rows(clipped, our_rows(model, "0.png", threshold))

    session = model.export("-layout", "ultralytics", "-names", "project/obj.names")
    output, size = session.run(["output0"], {"images": model.image})[0][0], [WIDTH, HEIGHT] * 2
    if head_keys:
        assert output.shape == (300, 6)
        assert_same_rows(output[: len(rows)] / [*size, 1, 1], rows)
    else:
        assert np.abs(output.T - np.hstack([boxes * size, scores])).max() < 1e-4
    assert session.get_inputs()[0].shape == [1, 3, HEIGHT, WIDTH]
    metadata = session.get_modelmeta().custom_metadata_map
    assert ast.literal_eval(metadata["names"]) == {n: f"class_{n}" for n in range(3)}
    facts = [ast.literal_eval(metadata[key]) for key in ("stride", "imgsz", "end2end")]
    assert facts == [32, [HEIGHT, WIDTH], bool(head_keys)]
