"""PyTorch's side of the loader: decoded images in memory, augmented by OpenCV in worker processes.

It does the work that the cfg asks of Darknet's loader, and only on the pixels that are seen.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from cfg import read_cfg

# One core is left for the process that drives the card.
WORKERS = min(max(len(os.sched_getaffinity(0)) - 1, 1), 32)
PREFETCHED = 2
GREY = 114
LEVELS = np.arange(256, dtype=np.float32)

Pixels = NDArray[np.uint8]
# Rows of class, left, top, right and bottom.
Boxes = NDArray[Any]


def read_image(path: Path) -> tuple[Pixels, Boxes]:
    """The boxes are in shares of the image's sides."""
    pixels = cv2.imread(str(path))
    if pixels is None:
        raise OSError(f"cannot read {path}")
    labels = np.array(path.with_suffix(".txt").read_text().split(), np.float32).reshape(-1, 5)
    classes, centres, extents = np.split(labels, [1, 3], axis=1)
    boxes = np.hstack([classes, centres - extents / 2, centres + extents / 2])
    return np.ascontiguousarray(pixels[..., ::-1], np.uint8), boxes


def place(
    target: Pixels, image: tuple[Pixels, Boxes], x: float, y: float, width: float, height: float
) -> Boxes:
    """Draws an image at this place and size, which may overhang. Returns the boxes in sight."""
    (pixels, boxes), (rows, columns) = image, target.shape[:2]
    left, right = max(round(x), 0), min(round(x + width), columns)
    top, bottom = max(round(y), 0), min(round(y + height), rows)
    across, down = pixels.shape[1] / width, pixels.shape[0] / height
    seen = pixels[
        max(int((top - y) * down), 0) : max(int((bottom - y) * down), 0),
        max(int((left - x) * across), 0) : max(int((right - x) * across), 0),
    ]
    if left >= right or top >= bottom or seen.size == 0:
        return boxes[:0]
    cv2.resize(seen, (right - left, bottom - top), target[top:bottom, left:right])
    boxes = boxes * (1, width, height, width, height) + (0, x, y, x, y)
    boxes = boxes.clip((0, 0, 0, 0, 0), (np.inf, columns, rows, columns, rows))
    return boxes[(boxes[:, 3:] - boxes[:, 1:3]).min(axis=1) >= 1]


def recolour(pixels: Pixels, turn: float, saturation: float, value: float) -> None:
    curves = [(LEVELS + 180 * turn) % 180, LEVELS * saturation, LEVELS * value]
    table = np.dstack(curves).clip(0, 255).astype(np.uint8)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    cv2.cvtColor(cv2.LUT(hsv, table, hsv), cv2.COLOR_HSV2RGB, pixels)


def mirror(pixels: Pixels, boxes: Boxes) -> None:
    cv2.flip(pixels, 1, pixels)
    boxes[:, [1, 3]] = pixels.shape[1] - boxes[:, [3, 1]]


class MiniBatches(IterableDataset):  # type: ignore[type-arg]
    """An endless stream of mini-batches: their pixels, and their boxes after each image's index."""

    def __init__(self, cfg: Path, paths: list[Path]) -> None:
        net, *_, head = read_cfg(cfg)
        self.options = head.options | net.options
        self.batch, self.height, self.width = (
            net.integer(key, 1) for key in ("batch", "height", "width")
        )
        with ThreadPoolExecutor() as pool:
            self.images = list(pool.map(read_image, paths))
        self.random = np.random.default_rng()

    def number(self, key: str, default: float = 0) -> float:
        return float(self.options.get(key, default))

    def spread(self, key: str) -> float:
        return self.random.uniform(-1, 1) * self.number(key)

    def factor(self, key: str) -> float:
        return self.number(key, 1) ** self.random.uniform(-1, 1)

    def draw(self) -> tuple[Pixels, Boxes]:
        return self.images[self.random.integers(len(self.images))]

    def darknet_tile(self, tile: Pixels) -> Boxes:
        """Shows a part of an image whose edges have been moved at random."""
        zoom = self.factor("resize")
        left, top, right, bottom = (self.spread("jitter") for _ in range(4))
        width = self.width * zoom / (1 - left - right)
        height = self.height * zoom / (1 - top - bottom)
        x = -left * width - self.random.uniform(0, self.width - tile.shape[1])
        y = -top * height - self.random.uniform(0, self.height - tile.shape[0])
        boxes = place(tile, self.draw(), x, y, width, height)
        recolour(tile, self.spread("hue"), self.factor("saturation"), self.factor("exposure"))
        if self.random.random() < 0.5:
            mirror(tile, boxes)
        return boxes

    def darknet_sample(self, sample: Pixels) -> Boxes:
        if not self.number("mosaic") or self.random.random() < 0.5:
            return self.darknet_tile(sample)
        x, y = (int(side * self.random.uniform(0.2, 0.8)) for side in (self.width, self.height))
        return np.vstack(
            [
                np.add(self.darknet_tile(sample[top:bottom, left:right]), (0, left, top, left, top))
                for top, bottom in ((0, y), (y, self.height))
                for left, right in ((0, x), (x, self.width))
            ]
        )

    def affine_sample(self, sample: Pixels) -> Boxes:
        """Four images that meet at a point, then zoomed, shifted, recoloured and mirrored."""
        zoom, parts = 1 + self.spread("zoom"), []
        x, y = (
            side * (0.5 + self.spread("translate") + zoom * self.random.uniform(-0.5, 0.5))
            for side in (self.width, self.height)
        )
        for before, above in ((1, 1), (0, 1), (1, 0), (0, 0)):
            image = self.draw()
            rows, columns = image[0].shape[:2]
            scale = zoom * min(self.width / columns, self.height / rows)
            width, height = scale * columns, scale * rows
            parts.append(
                place(sample, image, x - before * width, y - above * height, width, height)
            )
        boxes = np.vstack(parts)
        recolour(sample, self.spread("hsv_h"), 1 + self.spread("hsv_s"), 1 + self.spread("hsv_v"))
        if self.random.random() < 0.5:
            mirror(sample, boxes)
        return boxes

    def __iter__(self) -> Iterator[list[Tensor]]:
        # Each worker has a seed of its own.
        self.random = np.random.default_rng(torch.initial_seed())
        is_affine = self.options.get("augmentation") == "affine"
        render = self.affine_sample if is_affine else self.darknet_sample
        # A mini-batch is sent through shared memory, so it is drawn there. One is reused only
        # once the worker has been asked for later ones, and so after it was pinned.
        shape = (self.batch, self.height, self.width, 3)
        ring = [
            torch.empty(shape, dtype=torch.uint8).share_memory_() for _ in range(PREFETCHED + 1)
        ]
        for pixels in cycle(ring):
            boxes = []
            for index, sample in enumerate(pixels.numpy()):
                sample.fill(GREY)
                boxes.append(np.insert(render(sample), 0, index, axis=1))
            yield [pixels, torch.from_numpy(np.vstack(boxes).astype(np.float32))]


def mini_batches(cfg: Path, image_list: Path, *, pinned: bool) -> Iterator[list[Tensor]]:
    cv2.setNumThreads(0)
    dataset = MiniBatches(cfg, [Path(line) for line in image_list.read_text().splitlines()])
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=WORKERS,
        prefetch_factor=PREFETCHED,
        pin_memory=pinned,
        multiprocessing_context="fork",
    )
    return iter(loader)
