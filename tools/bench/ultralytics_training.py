"""Trains an Ultralytics model on the CPU until it is killed, and prints a line for each mini-batch.

It runs in the user's own Python that has Ultralytics, in a folder that it may write to. Only what
makes the work equal to ours differs from the defaults: the threads, and an update a mini-batch.
"""

import argparse
import itertools
import json
import os
from pathlib import Path

from cfg import read_cfg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="as yolo11n")
    parser.add_argument("cfg", type=Path, help="our cfg, for the size, the batch and the classes")
    parser.add_argument("images", type=Path, help="the list of images")
    parser.add_argument("threads", type=int)
    arguments = parser.parse_args()
    net, *_, head = read_cfg(arguments.cfg)
    size, batch = net.integer("width", 0), net.integer("batch", 1)
    if net.integer("height", 0) != size:
        parser.error("Ultralytics trains only on squares: give width and height the same value")

    # It must not install or download anything. It would fetch this font, which only plots use.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=os.getcwd())
    Path("Ultralytics").mkdir(exist_ok=True)
    Path("Ultralytics/Arial.ttf").touch()
    import torch
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    data, images = Path("data.yaml").resolve(), str(arguments.images)
    data.write_text(json.dumps({"train": images, "val": images, "nc": head.integer("classes", 80)}))
    model, count = YOLO(f"{arguments.model}.yaml"), itertools.count(1)
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(arguments.threads))
    model.add_callback(
        "on_train_batch_end", lambda _: print(f"\nmini-batch {next(count)}", flush=True)
    )
    equal_work = {"data": str(data), "imgsz": size, "batch": batch, "nbs": batch, "device": "cpu"}
    only_training = {"val": False, "save": False, "plots": False, "pretrained": False}
    model.train(**equal_work, **only_training, project=os.getcwd())


if __name__ == "__main__":
    main()
