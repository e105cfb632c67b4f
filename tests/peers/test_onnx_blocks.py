"""Networks of blocks, exported to ONNX, give our library's outputs in ONNX Runtime and OpenCV."""

import cv2
import numpy as np
import pytest
from models import IMAGES, Model, assert_close, planes, two_iterations
from test_onnx import assert_opencv_agrees

WIDTH, HEIGHT = 48, 32
# With bn_momentum=1, the rolling statistics are those of the last batch.
NET = f"""[net] width={WIDTH} height={HEIGHT} channels=3 batch={IMAGES} max_batches=2
    optimizer=adamw learning_rate=0.005 bn_momentum=1"""
STEM = "[conv_block] filters=8 size=3 stride=2"
DOWN = "[conv_block] filters=16 size=3 stride=2"
TWO_HEADS = f"{STEM} {DOWN} [detect] from=0,1 classes=2 bins=1 class_branch=depthwise one_to_one=1"
NETWORKS = {
    "anchors": f"[focus] filters=8 [c3] filters=8 repeats=2 {DOWN} [spp] filters=16 sizes=3,5 "
    "[detect_anchors] from=1,3 classes=2 anchors=3,4,6,5,9,12,20,14",
    "bins": f"{STEM} [c2f] filters=8 repeats=2 {DOWN} [c3k2] filters=16 unit=c3 [bottleneck] "
    "filters=16 [sppf] filters=16 first_activation=linear residual=1 [detect] from=1,5 classes=2",
    "one to many": TWO_HEADS,
    "one to one": f"{TWO_HEADS} nms=0",
    "attention": f"{STEM} [c3k2] filters=8 unit=attention {DOWN} [c2psa] filters=24 heads=2 "
    "[detect] from=1,3 classes=2",
}


def trained(folder, layers):
    (folder / "net.cfg").write_text("\n".join(f"{NET} {layers}".split()))
    pictures = np.random.default_rng(1).integers(0, 256, (IMAGES, HEIGHT, WIDTH, 3), np.uint8)
    for number, picture in enumerate(pictures):
        cv2.imwrite(str(folder / f"{number}.png"), picture)
        (folder / f"{number}.txt").write_text(f"{number % 2} 0.4 0.6 0.{number + 2} 0.3\n")
    (folder / "list.txt").write_text("".join(f"{number}.png\n" for number in range(IMAGES)))
    (folder / "net.names").write_text("a\nb\n")
    (folder / "net.data").write_text("train=list.txt\nnames=net.names\nbackup=.\n")
    two_iterations(folder)
    return Model(folder, folder / "net.cfg", folder / "net_final.weights", planes(pictures[0]))


@pytest.mark.parametrize("name", NETWORKS)
def test_every_block_gives_our_outputs(name, dnn_predict, tmp_path):
    model = trained(tmp_path, NETWORKS[name])
    (boxes, scores), (our_boxes, our_scores) = model.through_onnx(), model.through_library()
    assert_close([boxes], [our_boxes], 1e-4)
    # A new head scores near 0, so compare ratios, down to the error of ONNX Runtime's sigmoid.
    np.testing.assert_allclose(scores, our_scores, rtol=1e-3, atol=3e-7)
    assert_opencv_agrees(model, dnn_predict, 1e-4)
