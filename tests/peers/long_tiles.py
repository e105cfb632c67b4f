"""Tiles find in one large picture what the model finds in its parts."""

import json
import shutil

import cv2
import numpy as np
from models import darknet

COLUMNS, ROWS = 9, 8


def make_mosaic(folder):
    """Joins the 72 validation images, of 640 x 480 each, and their labels."""
    paths = [folder / line for line in (folder / "valid.txt").read_text().split()]
    assert len(paths) == COLUMNS * ROWS
    images = [cv2.imread(str(path)) for path in paths]
    rows = [np.hstack(images[start : start + COLUMNS]) for start in range(0, len(paths), COLUMNS)]
    cv2.imwrite(str(folder / "mosaic.png"), np.vstack(rows))
    lines = []
    for index, path in enumerate(paths):
        row, column = divmod(index, COLUMNS)
        for kind, x, y, w, h in np.loadtxt(path.with_suffix(".txt"), ndmin=2):
            box = (column + x) / COLUMNS, (row + y) / ROWS, w / COLUMNS, h / ROWS
            lines.append(" ".join(map(str, [int(kind), *box])))
    (folder / "mosaic.txt").write_text("\n".join(lines))
    (folder / "mosaic.list").write_text("mosaic.png\n")
    (folder / "mosaic.data").write_text("classes=3\nvalid=mosaic.list\nnames=bccd.names\n")


def test_tiles_come_within_3_points_of_the_separate_images(shared, tmp_path):
    folder, cfg = tmp_path / "bccd", shared / "accuracy/bccd-small.cfg"
    shutil.copytree(shared / "data/bccd", folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    darknet(folder, "detector", "train", "bccd.data", cfg, "-dont_show", "-seed", 1)
    make_mosaic(folder)

    def score(data, *flags):
        words = "detector", "map", data, cfg, "backup/bccd-small_final.weights", "-json", *flags
        return json.loads(darknet(folder, *words).stdout)["map"]

    separate, tiled = score("bccd.data"), score("mosaic.data", "-tile", "640x480")
    assert separate > 0.7 and tiled > separate - 0.03, (separate, tiled)
