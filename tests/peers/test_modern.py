"""The newer families, exported at tiny widths, give our outputs in ONNX Runtime and in OpenCV."""

import cv2
import numpy as np
import onnx
import pytest
from models import IMAGES, Model, assert_close, darknet, planes
from test_onnx import assert_opencv_agrees

from cfg import read_cfg, write_cfg

WIDTH, HEIGHT = 128, 96


def train_briefly(folder, name, head_keys):
    """Trains one iteration on noise, and leaves that batch's statistics as the rolling ones."""
    shape = IMAGES + 1, HEIGHT, WIDTH, 3
    pictures = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    for number, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{number}.png"), picture)
        (folder / f"{number}.txt").write_text(f"{number % 3} 0.4 0.6 0.{number + 2} 0.3\n")
    flags = "-size", f"{WIDTH}x{HEIGHT}", "-epochs", 1, "-out_dir", "project"
    darknet(folder, "detector", "init", ".", "-model", name, *flags)
    cfg = folder / "project" / f"{name}.cfg"
    sections = read_cfg(cfg)
    sections[0].options.update(width_multiple=0.125, bn_momentum=1, mosaic=0, zoom=0, translate=0)
    sections[0].options.pop("close_mosaic", None)
    sections[-1].options.update(head_keys)
    write_cfg(cfg, sections)
    darknet(folder, "detector", "train", "project/obj.data", cfg, "-dont_show", "-seed", 1)
    return Model(folder, cfg, folder / f"project/backup/{name}_final.weights", planes(pictures[0]))


@pytest.mark.parametrize(
    ("name", "head_keys"),
    [
        *((name, {}) for name in ("yolov5n", "yolov5nu", "yolov8n", "yolo11n", "yolo26n")),
        ("yolo26n", {"nms": 0}),
    ],
)
def test_every_family_gives_our_outputs(name, head_keys, dnn_predict, tmp_path):
    model = train_briefly(tmp_path, name, head_keys)
    (boxes, scores), (our_boxes, our_scores) = model.through_onnx(), model.through_library()
    # An untrained network's scores are so small that any two would be close.
    assert_close((boxes, np.log(scores)), (our_boxes, np.log(our_scores)))
    assert_opencv_agrees(model, dnn_predict, 1e-3)

    metadata = {
        entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props
    }
    rule = {"nms": "0"} if head_keys else {"nms_threshold": "0.6" if name == "yolov5n" else "0.7"}
    common = {"letter_box": "1", "letter_box_fill": "114", "max_detections": "300"}
    assert metadata == {"names": metadata["names"], "model_version": "1"} | common | rule
