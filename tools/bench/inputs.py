"""Writes a benchmark's images. It runs as a separate process to keep bench.py small, since a
child's peak memory starts from its parent's.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

IMAGES = 128
WIDTH, HEIGHT = 640, 480
BOXES = 10


def write_images(folder: Path) -> None:
    """Textured JPEGs, about as costly to decode as photographs, with boxes of class 0."""
    random = np.random.default_rng(0)
    # In a subfolder, since Ultralytics writes a cache beside the folder of the labels.
    (folder / "jpegs").mkdir()
    paths = [folder / "jpegs" / f"{index}.jpg" for index in range(IMAGES)]
    for path in paths:
        coarse = random.integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
        cv2.imwrite(str(path), cv2.resize(coarse, (WIDTH, HEIGHT)), [cv2.IMWRITE_JPEG_QUALITY, 85])
        boxes = random.uniform([0.2, 0.2, 0.05, 0.05], [0.8, 0.8, 0.4, 0.4], (BOXES, 4))
        path.with_suffix(".txt").write_text("".join(f"0 {x} {y} {w} {h}\n" for x, y, w, h in boxes))
    (folder / "train.list").write_text("".join(f"{path}\n" for path in paths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_images(parser.parse_args().folder)
