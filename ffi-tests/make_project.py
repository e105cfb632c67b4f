"""Writes a tiny project, red and green rectangles on grey, into the folder given."""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

COLOURS = ((220, 30, 30), (30, 220, 30))
Shape = tuple[int, int, int, int, int]
"""Class, left, top, width, height."""
RANDOM = np.random.default_rng(1)


def convolution(filters: int, stride: int) -> str:
    return (
        f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize=3\nstride={stride}\npad=1\n"
        "activation=leaky\n"
    )


def network(side: int, body: str, head: str = "yolo", entries: int = 7) -> str:
    anchors = (
        "num=1\nanchors=2,2\nsoftmax=1" if head == "region" else "num=1\nanchors=20,20\nmask=0"
    )
    return (
        f"[net]\nbatch=8\nsubdivisions=1\nwidth={side}\nheight={side}\nchannels=3\nmomentum=0.9\n"
        "learning_rate=0.005\nburn_in=50\nmax_batches=600\npolicy=steps\nsteps=450\nscales=0.1\n"
        f"{body}[convolutional]\nfilters={entries}\nsize=1\nactivation=linear\n"
        f"[{head}]\nclasses=2\n{anchors}\njitter=0.1\n"
    )


def modern_network() -> str:
    down = "[conv_block]\nfilters=16\nsize=3\nstride=2\n"
    return (
        "[net]\nbatch=8\nwidth=64\nheight=64\nchannels=3\nletter_box=1\nletter_box_fill=114\n"
        "letter_box_stride=16\nepochs=16\noptimizer=adamw\nlearning_rate=0.005\npolicy=linear\n"
        f"bn_momentum=0.1\naugmentation=affine\nmosaic=0\nzoom=0.1\n{down * 3}[c2f]\nfilters=16\n{down}"
        "[detect]\nfrom=3,4\nclasses=2\nbox_filters=16\n"
    )


def write_image(path: Path, width: int, height: int, shapes: list[Shape]) -> None:
    pixels = RANDOM.integers(112, 144, (height, width, 3), dtype=np.uint8)
    labels = ""
    for kind, left, top, w, h in shapes:
        pixels[top : top + h, left : left + w] = COLOURS[kind]
        box = (left + w / 2) / width, (top + h / 2) / height, w / width, h / height
        labels += f"{kind} {' '.join(map(str, box))}\n"
    path.write_bytes(png(pixels))
    path.with_suffix(".txt").write_text(labels)


def png(pixels: NDArray[np.uint8]) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">II5B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def random_shape(half: int) -> Shape:
    w, h = RANDOM.integers(12, 26, 2).tolist()
    left, top = RANDOM.integers((32 - w, 64 - h)).tolist()
    return int(RANDOM.integers(2)), 32 * half + left, top, w, h


def main(folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    (folder / "backup").mkdir()
    names = [f"images/{index}.png" for index in range(240)]
    for name in names:
        write_image(folder / name, 64, 64, [random_shape(0), random_shape(1)])
    # c/check.h and python/conftest.py know where these shapes are.
    write_image(folder / "square.png", 128, 128, [(0, 20, 20, 40, 40), (1, 70, 66, 40, 40)])
    write_image(folder / "wide.png", 128, 96, [(0, 20, 20, 40, 40)])
    body = convolution(8, 2) + convolution(16, 2) + convolution(16, 2) + convolution(16, 1) * 2
    # These run on random weights, with which batch norm has no statistics.
    plain = "[convolutional]\nfilters=4\nsize=3\nstride=2\npad=1\nactivation=leaky\n"
    files = {
        "train.txt": "\n".join(names[:200]) + "\n",
        "valid.txt": "\n".join(names[200:]) + "\n",
        "tiny.names": "red\ngreen\n",
        "tiny.data": "classes=2\ntrain=train.txt\nvalid=valid.txt\nnames=tiny.names\nbackup=backup\n",
        "tiny.cfg": network(64, body),
        "modern.cfg": modern_network(),
        "micro.cfg": network(8, plain),
        "region.cfg": network(8, plain, "region"),
        "gaussian.cfg": network(8, plain, "Gaussian_yolo", entries=11),
    }
    for name, text in files.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
