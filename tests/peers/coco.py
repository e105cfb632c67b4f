"""Scores detections with pycocotools. Images are numbered from 1, and classes from 0."""

import json

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def in_pixels(x, y, w, h, image):
    width, height = image["width"], image["height"]
    return [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]


def ground_truth(folder, paths, classes):
    images, boxes = [], []
    for number, path in enumerate(paths, 1):
        height, width, _ = cv2.imread(str(folder / path)).shape
        images.append({"id": number, "width": width, "height": height})
        labels = (folder / path).with_suffix(".txt")
        for line in labels.read_text().splitlines() if labels.exists() else []:
            category, *rect = line.split()
            bbox = in_pixels(*map(float, rect), images[-1])
            box = {"id": len(boxes) + 1, "image_id": number, "category_id": int(category)}
            boxes.append({**box, "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0})
    truth = COCO()
    categories = [{"id": category} for category in range(classes)]
    truth.dataset = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    truth.createIndex()
    return truth


def results_of_test(path, truth):
    """Converts the file of `detector test -out`."""
    return [
        {
            "image_id": number,
            "category_id": found["class_id"],
            "bbox": in_pixels(*found["relative_coordinates"].values(), truth.imgs[number]),
            "score": found["confidence"],
        }
        for number, record in enumerate(json.loads(path.read_text()), 1)
        for found in record["objects"]
    ]


def results_of_valid(folder):
    """Converts the file that `detector valid` writes with `eval=imagenet`."""
    rows = np.loadtxt(folder / "imagenet-detection.txt", ndmin=2).tolist()
    return [
        {"image_id": int(n), "category_id": int(c) - 1, "bbox": [x, y, r - x, b - y], "score": s}
        for n, c, s, x, y, r, b in rows
    ]


def evaluate(truth, detections, images=None):
    evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
    evaluation.params.imgIds = sorted(truth.imgs if images is None else images)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def score(truth, detections, images=None):
    """The twelve figures, of which the first are mAP50-95 and mAP50."""
    evaluation = evaluate(truth, detections, images)
    evaluation.summarize()
    return list(evaluation.stats)
