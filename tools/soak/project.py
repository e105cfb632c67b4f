"""Generated Darknet projects for measuring memory."""

import random
import re
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = [(220, 40, 40), (40, 200, 60)]

SMALL_NETWORK = """[net]
batch=2
subdivisions=2
width=64
height=64
channels=3
learning_rate=0.001
burn_in=100
max_batches=1
saturation=1.5
exposure=1.5
hue=.1
mosaic=1
{convolutions}
[convolutional]
filters=21
size=1
activation=linear

[yolo]
classes=2
num=3
mask=0,1,2
anchors=8,8, 14,14, 24,24
iou_loss=ciou
iou_normalizer=0.07
max_delta=5
jitter=.3
random=1
"""

CONVOLUTION = """
[convolutional]
batch_normalize=1
filters={}
size=3
stride=2
pad=1
activation=leaky
"""


def small_network() -> str:
    """A cfg with mosaic and random=1 that trains in a millisecond or so."""
    return SMALL_NETWORK.format(convolutions="".join(map(CONVOLUTION.format, (8, 16, 32))))


def edited(cfg: str, **net: int | str) -> str:
    """The cfg with these values. A key that it lacks goes into its last section, the head."""
    for key, value in net.items():
        cfg, found = re.subn(rf"(?m)^{key}\s*=.*$", f"{key}={value}", cfg)
        cfg += "" if found else f"\n{key}={value}\n"
    return cfg


def write_images(
    folder: Path, count: int, size: tuple[int, int], boxes: int, prefix: str = ""
) -> list[str]:
    """Writes JPEGs of coloured boxes with their labels, and returns their names."""
    rng = random.Random(1)
    width, height = size
    side = min(0.3, 0.6 / boxes**0.5)
    for number in range(count):
        image = Image.new("RGB", size, (120, 120, rng.randrange(90, 150)))
        draw, labels = ImageDraw.Draw(image), []
        for _ in range(boxes):
            kind, w, h = rng.randrange(2), rng.uniform(side / 2, side), rng.uniform(side / 2, side)
            x, y = rng.uniform(0, 1 - w), rng.uniform(0, 1 - h)
            corners = (x * width, y * height, (x + w) * width, (y + h) * height)
            draw.rectangle(corners, fill=COLOURS[kind])
            labels.append(f"{kind} {x + w / 2:.6f} {y + h / 2:.6f} {w:.6f} {h:.6f}\n")
        image.save(folder / f"{prefix}{number}.jpg", quality=85)
        (folder / f"{prefix}{number}.txt").write_text("".join(labels))
    return [f"{prefix}{number}.jpg" for number in range(count)]


def write_project(folder: Path, cfg: str, train: list[str], valid: list[str]) -> None:
    """Writes net.cfg, obj.data and the files that it names."""
    classes = int(re.findall(r"classes\s*=\s*(\d+)", cfg)[-1])
    (folder / "backup").mkdir(exist_ok=True)
    files = {
        "net.cfg": [cfg],
        "train.txt": train,
        "valid.txt": valid,
        "obj.names": [f"class {number}" for number in range(classes)],
        "obj.data": ["train=train.txt", "valid=valid.txt", "names=obj.names", "backup=backup"],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
