"""A detector that takes paths or arrays and returns plain objects."""

from __future__ import annotations

import ctypes as ct
import os
import warnings
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from ctypes import c_char_p, c_float, c_int, c_void_p
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any, NoReturn, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._classic import (
    class_count,
    free_batch_detections,
    free_image,
    free_network_ptr,
    free_ptrs,
    names_in_data_file,
)
from ._library import (
    CHECKPOINTS,
    IMAGE,
    TILE_OVERLAP,
    ByteImage,
    DarknetError,
    DETNUMPAIRPtr,
    FloatPtr,
    Network,
    StrPath,
    Tiles,
    bind_checked,
    c_path,
    c_tiles,
    c_weights_path,
    free,
    has_suffix,
    weights_for,
)
from ._log import DarknetWarning

_load = bind_checked("darknet_load", c_void_p, c_char_p, c_char_p, c_int, c_int, c_int)
_DETECT_OPTIONS = c_int, c_float, c_float, c_int, ct.POINTER(Tiles)
_detect = bind_checked(
    "darknet_detect_tiled", DETNUMPAIRPtr, c_void_p, ct.POINTER(IMAGE), *_DETECT_OPTIONS
)
_detect_bytes = bind_checked(
    "darknet_detect_bytes_tiled", DETNUMPAIRPtr, c_void_p, ct.POINTER(ByteImage), *_DETECT_OPTIONS
)
_load_image = bind_checked("load_image", IMAGE, c_char_p, c_int, c_int, c_int)
_get_labels = bind_checked("get_labels", ct.POINTER(c_char_p), c_char_p)

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_SUPPORTED_PILLOW_MODES = "L", "F", "RGB", "RGBA", "RGBX"


@dataclass(frozen=True, slots=True)
class Detection:
    """A detected object. The edges are in pixels; those of Darknet's heads may leave the image."""

    class_id: int
    name: str
    confidence: float
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top


@final
class Detector:
    """A trained network. Threads may share one: their calls run one at a time.

    Args:
        cfg: A cfg, or a `.pt` or `.safetensors` checkpoint, which also stands for the weights.
        names: A .names, .data or data.yaml file, or the names themselves. By default those of a
            checkpoint, or else the class numbers.
        batch: How many images of `detect_batch`, or tiles, run at once.
        gpu: `None` for the CPU. 0 falls back to the CPU if the build or the machine has no CUDA.
        threads: By default, one for each core.
    """

    def __init__(
        self,
        cfg: StrPath,
        weights: StrPath | None = None,
        names: StrPath | Sequence[str] | None = None,
        *,
        batch: int = 1,
        gpu: int | None = 0,
        threads: int | None = None,
    ) -> None:
        if batch < 1:
            raise ValueError(f"batch must be at least 1, not {batch}")
        weights = weights_for(cfg, weights)
        loaded = _load(
            c_path(cfg), c_weights_path(weights), batch, -1 if gpu is None else gpu, threads or 0
        )
        # Python owns this copy of the struct, so `close` cannot free it while a thread uses it.
        self._network = Network.from_buffer_copy(Network.from_address(loaded))
        free(loaded)
        self._finalizer = weakref.finalize(self, free_network_ptr, ct.byref(self._network))
        self._batch = batch
        if names is None and has_suffix(weights, CHECKPOINTS):
            names = weights
        self._names = _class_names(names, class_count(self._network))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each class."""
        return self._names

    @property
    def size(self) -> tuple[int, int]:
        """The width and height within which images are resized."""
        return self._network.w, self._network.h

    def detect(
        self,
        image: StrPath | ArrayLike,
        *,
        threshold: float = 0.25,
        nms: float | None = None,
        letterbox: bool | None = None,
        bgr: bool = False,
        tile: int | tuple[int, int] | None = None,
        tile_overlap: float = TILE_OVERLAP,
    ) -> list[Detection]:
        """Returns the objects in an image, the most confident first.

        Args:
            image: A path, or an array of height x width (x 1, 3 or 4 channels) holding 8-bit
                values, or floats in 0..1.
            nms: The overlap above which the weaker of two boxes is dropped. 0 keeps all. By
                default as the cfg says, or else 0.45.
            letterbox: Keep the image's proportions. By default, as the cfg says.
            bgr: The array's channels are in OpenCV's order, not RGB.
            tile: Detect in tiles of this side, or width and height, in pixels of the image.
            tile_overlap: The least share of a tile's side that the next also covers, up to 0.5.
        """
        return self.detect_batch(
            [image],
            threshold=threshold,
            nms=nms,
            letterbox=letterbox,
            bgr=bgr,
            tile=tile,
            tile_overlap=tile_overlap,
        )[0]

    def detect_batch(
        self,
        images: Iterable[StrPath | ArrayLike],
        *,
        threshold: float = 0.25,
        nms: float | None = None,
        letterbox: bool | None = None,
        bgr: bool = False,
        tile: int | tuple[int, int] | None = None,
        tile_overlap: float = TILE_OVERLAP,
    ) -> list[list[Detection]]:
        """Runs `detect` on each of any number of images, which may differ in size."""
        if isinstance(images, str | os.PathLike) or getattr(images, "ndim", 4) != 4:
            raise TypeError(
                "expected a list of images or a 4-dimensional array; for one, use detect"
            )
        if not self._finalizer.alive:
            raise DarknetError("the detector is closed")
        fit = -1 if letterbox is None else int(letterbox)
        options = threshold, -1 if nms is None else nms, fit, c_tiles(tile, tile_overlap)
        results: list[list[Detection]] = []
        remaining = iter(images)
        while batch := list(islice(remaining, self._batch if tile is None else 1)):
            with ExitStack() as cleanup:
                network, count = ct.byref(self._network), len(batch)
                packed = [each for image in batch if (each := self._to_byte_image(image, bgr))]
                if len(packed) == count:
                    found = _detect_bytes(network, (ByteImage * count)(*packed), count, *options)
                else:
                    inputs = [self._to_c_image(image, bgr, cleanup) for image in batch]
                    found = _detect(network, (IMAGE * count)(*inputs), count, *options)
                cleanup.callback(free_batch_detections, found, count)
                results += (self._from_c(pair.dets[: pair.num]) for pair in found[:count])
        return results

    def close(self) -> None:
        """Releases the network's memory."""
        self._finalizer()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Detector cannot be pickled or copied; make one in each process")

    def _to_byte_image(self, image: object, bgr: bool) -> ByteImage | None:
        """Points to a colour image that the library can read as it is, such as a frame of video."""
        if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size > 0):
            return None
        if image.shape[2:] != (3,) or self._network.c != 3 or not image.flags.c_contiguous:
            return None
        return ByteImage(image.shape[1], image.shape[0], 3, bgr, image.ctypes.data)

    def _to_c_image(self, image: StrPath | ArrayLike, bgr: bool, cleanup: ExitStack) -> IMAGE:
        if isinstance(image, str | os.PathLike):
            loaded: IMAGE = _load_image(c_path(image), 0, 0, self._network.c)
            cleanup.callback(free_image, loaded)
            return loaded
        # In other modes, the array of a Pillow image holds palette indices, CMYK or the like.
        if (
            isinstance(mode := getattr(image, "mode", None), str)
            and mode not in _SUPPORTED_PILLOW_MODES
        ):
            raise TypeError(f"the image's mode is {mode}; pass image.convert('RGB')")
        planes = _planes(np.asarray(image), self._network.c, bgr)
        channels, height, width = planes.shape
        # The struct holds only an address, so keep the array alive until the call is over.
        cleanup.callback(lambda: planes)
        return IMAGE(width, height, channels, planes.ctypes.data_as(FloatPtr))

    def _from_c(self, boxes: Iterable[Any]) -> list[Detection]:
        objects = []
        for found in boxes:
            x, y, half_w, half_h = found.bbox.x, found.bbox.y, found.bbox.w / 2, found.bbox.h / 2
            edges = x - half_w, y - half_h, x + half_w, y + half_h
            for class_id, score in enumerate(found.prob[: found.classes]):
                if score > 0:
                    objects.append(Detection(class_id, self._names[class_id], score, *edges))
        return sorted(objects, key=lambda each: -each.confidence)


# Other frameworks list one of these first. Darknet has no such class, so every name would shift.
_BACKGROUND_NAMES = ("background", "bg", "unlabeled", "unlabelled", "none", "???")


def _class_names(names: StrPath | Sequence[str] | None, classes: int) -> tuple[str, ...]:
    if names is None:
        return tuple(map(str, range(classes)))
    if isinstance(names, str | os.PathLike):
        is_data = has_suffix(names, (".data", ".yaml", ".yml", *CHECKPOINTS))
        names = names_in_data_file(names, classes) if is_data else _read_names_file(names, classes)
    mismatch = f"the network has {classes} classes, but there are {len(names)} names"
    if len(names) < classes:
        raise DarknetError(f"{mismatch}; give a name for each class")
    if len(names) > classes:
        if names[0].lower().strip("_") in _BACKGROUND_NAMES:
            raise DarknetError(f"{mismatch}; delete `{names[0]}`, which is no class in Darknet")
        warnings.warn(f"{mismatch}; the rest are ignored", DarknetWarning, stacklevel=3)
    return tuple(names[:classes])


def _read_names_file(path: StrPath, classes: int) -> list[str]:
    """Reads a .names file. Blank lines are kept only if the file has exactly `classes` lines."""
    labels = _get_labels(c_path(path))
    names = [name.decode() for name in takewhile(lambda name: name is not None, labels)]
    free_ptrs(labels, len(names))
    return names if len(names) == classes else [name for name in names if name]


def _planes(pixels: NDArray[Any], channels: int, bgr: bool) -> NDArray[np.float32]:
    """Converts height x width x channels pixels to the planar floats that the library takes."""
    if pixels.dtype != np.uint8 and not np.issubdtype(pixels.dtype, np.floating):
        raise TypeError(f"expected a path, or an array of uint8 or floats, not of {pixels.dtype}")
    if pixels.ndim == 2:
        pixels = pixels[..., np.newaxis]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4, channels) or pixels.size == 0:
        raise ValueError(f"expected height x width x 1, 3 or 4 channels, not {pixels.shape}")
    if channels in (1, 3) and pixels.shape[2] > 1:
        pixels = pixels[..., 2::-1] if bgr else pixels[..., :3]
    elif bgr and pixels.shape[2] == 4:
        pixels = pixels[..., [2, 1, 0, 3]]
    planes = np.array(pixels.transpose(2, 0, 1), dtype=np.float32, order="C")
    if pixels.dtype == np.uint8:
        planes /= 255
    # The margin around 0..1 allows for the overshoot of cubic resizing. NaN fails the comparison.
    elif not -0.5 <= (low := planes.min()) <= planes.max() <= 1.5:
        raise ValueError(f"floats must be in 0..1, but these span {low:g} to {planes.max():g}")
    if len(planes) == 1 and channels > 1:
        return planes.repeat(channels, axis=0)
    if channels == 1 and len(planes) > 1:
        return np.tensordot(_LUMA_WEIGHTS, planes, 1).astype(np.float32)[np.newaxis]
    return planes
