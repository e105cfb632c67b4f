"""ultralytics_detect.py CHECKPOINT SIZE predict|val NMS: runs Ultralytics on the folder `images`.

It runs in a Python of its own, which has Ultralytics, and writes COCO's result format to
`theirs.json`, with classes counted from 0. The images are named by numbers.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import matplotlib

# `detector test -out` records nothing below this.
LOWEST_SCORE = 0.005


def open_offline(checkpoint):
    config = Path("config").resolve()
    (config / "Ultralytics").mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(config))
    # Without a font in place, validation tries to download one.
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copyfile(font, config / "Ultralytics/Arial.ttf")
    import ultralytics

    return ultralytics.YOLO(checkpoint)


def predict(model, options):
    for path in Path("images").glob("*.jpg"):
        [result] = model.predict(path, conf=LOWEST_SCORE, **options)
        for left, top, right, bottom, score, kind in result.boxes.data.tolist():
            box = [left, top, right - left, bottom - top]
            yield {
                "image_id": int(path.stem),
                "category_id": int(kind),
                "bbox": box,
                "score": score,
            }


def validate(model, options):
    names = list(model.names.values())
    described = {"path": os.getcwd(), "train": "images", "val": "images", "names": names}
    Path("peer.yaml").write_text(json.dumps(described))
    output = {"project": os.getcwd(), "name": "val", "exist_ok": True, "plots": False}
    model.val(data="peer.yaml", save_json=True, **output, **options)
    for found in json.loads(Path("val/predictions.json").read_text()):
        yield found | {"category_id": found["category_id"] - 1}


def main(checkpoint, size, mode, nms):
    options = {"imgsz": int(size), "device": "cpu", "verbose": False}
    if nms == "0":
        options["nms"] = False
    run = predict if mode == "predict" else validate
    Path("theirs.json").write_text(json.dumps(list(run(open_offline(checkpoint), options))))


if __name__ == "__main__":
    main(*sys.argv[1:])
