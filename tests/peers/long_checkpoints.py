"""Imported checkpoints score as the originals do, by pycocotools on the same images.

DARKNET_CHECKPOINTS lists .pt files, as PATH lists folders. DARKNET_PEER_PYTHON is a Python that has
Ultralytics. `detector test` is compared with its `predict`, and `detector valid` with its `val`.

A model of COCO's or BCCD's classes is scored on that set. For any other, the labels are the
original's own best detections on COCO's images.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from coco import ground_truth, results_of_test, results_of_valid, score
from models import darknet
from pycocotools import mask

from cfg import read_cfg

CHECKPOINTS = [
    Path(path).resolve()
    for path in os.environ.get("DARKNET_CHECKPOINTS", "").split(os.pathsep)
    if path
]
TOLERANCE = 0.002
# How many of the original's best detections are compared box by box, or serve as labels.
BEST = 200
# Ultralytics cannot run anchor-based YOLOv5. These are its mAP50-95 and mAP50 on the sample.
KNOWN = {"yolov5n": [0.355, 0.544]}


class Comparison:
    """A folder with an imported checkpoint and a copy of the images, which are named by numbers."""

    def __init__(self, checkpoint, shared, folder):
        darknet(folder, "import", checkpoint, "-out_dir", ".")
        self.checkpoint, self.folder = checkpoint, folder
        self.model = ["set.data", f"{checkpoint.stem}.cfg", f"{checkpoint.stem}.weights"]
        self.sections = read_cfg(folder / self.model[1])
        names = (folder / f"{checkpoint.stem}.names").read_text().splitlines()
        self.classes, is_bccd = len(names), "Platelets" in names
        self.is_labelled = is_bccd or self.classes == 80
        source = shared / "data" / ("bccd" if is_bccd else "coco-sample")
        (folder / "images").mkdir()
        (folder / "labels").mkdir()
        self.paths = []
        for number, path in enumerate((source / "valid.txt").read_text().split(), 1):
            self.paths.append(f"images/{number}.jpg")
            shutil.copyfile(source / path, folder / self.paths[-1])
            labels = (source / path).with_suffix(".txt")
            self.label(number, labels.read_text() if self.is_labelled and labels.exists() else "")
        (folder / "valid.txt").write_text("\n".join(self.paths))
        lines = f"valid=valid.txt\nnames={checkpoint.stem}.names\neval=imagenet\nresults=.\n"
        (folder / "set.data").write_text(lines)

    def label(self, number, text):
        for place in "images", "labels":
            (self.folder / place / f"{number}.txt").write_text(text)

    def label_with(self, detections):
        for number, image in self.truth().imgs.items():
            width, height, text = image["width"], image["height"], ""
            for found in (found for found in detections if found["image_id"] == number):
                left, top, w, h = found["bbox"]
                box = (left + w / 2) / width, (top + h / 2) / height, w / width, h / height
                text += f"{found['category_id']} {' '.join(map(str, box))}\n"
            self.label(number, text)

    def truth(self):
        return ground_truth(self.folder, self.paths, self.classes)

    def theirs(self, mode, nms):
        if "DARKNET_PEER_PYTHON" not in os.environ:
            pytest.skip("DARKNET_PEER_PYTHON does not name a Python with Ultralytics")
        script = Path(__file__).with_name("ultralytics_detect.py")
        words = script, self.checkpoint, self.sections[0].options["width"], mode, str(int(nms))
        subprocess.run([os.environ["DARKNET_PEER_PYTHON"], *words], cwd=self.folder, check=True)
        return json.loads((self.folder / "theirs.json").read_text())

    def test(self, *flags):
        output = "-thresh", 0.005, "-out", "ours.json", "-dont_show"
        darknet(self.folder, "detector", "test", *self.model, *self.paths, *output, *flags)
        return results_of_test(self.folder / "ours.json", self.truth())

    def valid(self, *flags):
        darknet(self.folder, "detector", "valid", *self.model, *flags)
        return results_of_valid(self.folder)


def best(detections):
    return sorted(detections, key=lambda found: -found["score"])[:BEST]


def padded_by_chance(truth):
    """`val` pads each 16 images alike, in an order that is undefined among equal aspect ratios."""
    ratios = {number: image["height"] / image["width"] for number, image in truth.imgs.items()}
    order = sorted(ratios.values())
    split = {order[i] for i in range(16, len(order), 16) if order[i] == order[i - 1]}
    return {number for number in ratios if ratios[number] in split and order[0] != order[-1]}


def has_twin(box, detections):
    same = ("image_id", "category_id")
    others = [found for found in detections if all(found[key] == box[key] for key in same)]
    near = [found["bbox"] for found in others if abs(found["score"] - box["score"]) < 0.001]
    return bool(near) and mask.iou(near, [box["bbox"]], [0]).max() > 0.99


@pytest.mark.parametrize("checkpoint", CHECKPOINTS, ids=lambda path: path.stem)
def test_an_imported_checkpoint_scores_as_the_original(checkpoint, shared, tmp_path):
    run, pairs = Comparison(checkpoint, shared, tmp_path), {}
    head = run.sections[-1]
    if head.name == "detect_anchors":
        if checkpoint.stem not in KNOWN:
            pytest.skip("its score is not known")
        pairs["known"] = score(run.truth(), run.valid()), KNOWN[checkpoint.stem]
    else:
        for nms in [True, False] if head.integer("one_to_one", 0) else [True]:
            flags = [] if nms else ["-one_to_one"]
            theirs = run.theirs("predict", nms)
            if not run.is_labelled:
                run.label_with(best(theirs))
            truth, ours = run.truth(), run.test(*flags)
            twins = np.mean([has_twin(box, ours) for box in best(theirs)])
            print(f"{checkpoint} nms={nms}: {twins:.1%} of {len(best(theirs))} boxes agree")
            assert twins >= 0.99
            pairs[f"predict nms={nms}"] = score(truth, ours), score(truth, theirs)
            validated = run.valid(*flags), run.theirs("val", nms)
            images = set(truth.imgs) - padded_by_chance(truth)
            pairs[f"val nms={nms}"] = tuple(score(truth, found, images) for found in validated)
    for name, (ours, theirs) in pairs.items():
        print(
            f"{checkpoint} {name}: ours {np.round(ours[:2], 4)}, theirs {np.round(theirs[:2], 4)}"
        )
    for name, (ours, theirs) in pairs.items():
        assert ours[:2] == pytest.approx(theirs[:2], abs=TOLERANCE), name
