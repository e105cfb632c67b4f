"""The functions of Darknet's `darknet.py`, with its names, arguments and results."""

from __future__ import annotations

import ctypes as ct
import importlib
import random
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_char_p, c_float, c_int, c_void_p
from typing import Any, TypeVar

from ._library import (
    IMAGE,
    METADATA,
    DarknetError,
    DETECTIONPtr,
    DETNUMPAIRPtr,
    FloatPtr,
    IntPtr,
    Layer,
    Network,
    StrPath,
    bind_boxes,
    bind_checked,
    bind_unchecked,
    c_path,
    c_weights_path,
    free,
)

Box = tuple[float, float, float, float]
"""Centre x, centre y, width, height."""
Colour = tuple[int, int, int]
Scored = tuple[str, float, Box]
"""A detection as (class name, score from 0 to 1, box)."""
Decoded = tuple[str, str, Box]
"""A detection from `decode_detection`: (class name, percent score as a string, box)."""
_Picture = TypeVar("_Picture")
_Entry = TypeVar("_Entry", bound=Sequence[Any])

_BOX_ARGTYPES = (c_int, c_int, c_float, c_float, IntPtr, c_int)

set_gpu = bind_unchecked("cuda_set_device", None, c_int)
init_cpu = bind_unchecked("init_cpu", None)
reset_rnn = bind_unchecked("reset_rnn", None, c_void_p)
load_net = bind_checked("load_network", c_void_p, c_char_p, c_char_p, c_int)
load_net_custom = bind_checked("load_network_custom", c_void_p, c_char_p, c_char_p, c_int, c_int)
load_meta = bind_checked("get_metadata", METADATA, c_char_p)
_class_names = bind_checked("darknet_class_names", METADATA, c_char_p, c_int)
_get_layer = bind_checked("get_network_layer", ct.POINTER(Layer), c_void_p, c_int)
network_width = bind_checked("network_width", c_int, c_void_p)
network_height = bind_checked("network_height", c_int, c_void_p)

make_image = bind_checked("make_image", IMAGE, c_int, c_int, c_int)
load_image = bind_checked("load_image_color", IMAGE, c_char_p, c_int, c_int)
letterbox_image = bind_checked("letterbox_image", IMAGE, IMAGE, c_int, c_int)
rgbgr_image = bind_checked("rgbgr_image", None, IMAGE)
_copy_image_from_bytes = bind_checked("copy_image_from_bytes", None, IMAGE, c_char_p)

predict = network_predict = bind_checked("network_predict_ptr", FloatPtr, c_void_p, FloatPtr)
predict_image = bind_checked("network_predict_image", FloatPtr, c_void_p, IMAGE)
predict_image_letterbox = bind_checked("network_predict_image_letterbox", FloatPtr, c_void_p, IMAGE)
network_predict_batch = bind_boxes(
    "network_predict_batch", DETNUMPAIRPtr, c_void_p, IMAGE, c_int, *_BOX_ARGTYPES, c_int
)
get_network_boxes = bind_boxes(
    "get_network_boxes", DETECTIONPtr, c_void_p, *_BOX_ARGTYPES, IntPtr, c_int
)
_make_network_boxes = bind_boxes("make_network_boxes", DETECTIONPtr, c_void_p, c_float, IntPtr)
do_nms_sort = bind_checked("do_nms_sort", None, DETECTIONPtr, c_int, c_int, c_float)
do_nms_obj = bind_checked("do_nms_obj", None, DETECTIONPtr, c_int, c_int, c_float)

free_network_ptr = bind_unchecked("free_network_ptr", None, c_void_p)
free_image = bind_unchecked("free_image", None, IMAGE)
free_detections = bind_unchecked("free_detections", None, DETECTIONPtr, c_int)
free_batch_detections = bind_unchecked("free_batch_detections", None, DETNUMPAIRPtr, c_int)
free_ptrs = bind_unchecked("free_ptrs", None, c_void_p, c_int)


def copy_image_from_bytes(image: IMAGE, pixels: bytes | c_char_p) -> None:
    """Fills `image` from interleaved 8-bit pixels."""
    needed = image.w * image.h * image.c
    if isinstance(pixels, bytes) and len(pixels) < needed:
        raise ValueError(f"the image needs {needed} bytes, but {len(pixels)} were given")
    _copy_image_from_bytes(image, pixels)


def make_network_boxes(network: int, thresh: float = 0.5, num: Any = None) -> Any:
    """Allocates zeroed detections, and writes their number through the int pointer `num`."""
    return _make_network_boxes(network, thresh, num)


def class_count(network: Network) -> int:
    """Returns the number of classes, or 0 for a network without a detection head."""
    return max(int(_get_layer(ct.byref(network), i).contents.classes) for i in range(network.n))


def names_in_data_file(data_file: StrPath, classes: int) -> list[str]:
    """Returns a name for each class. If `classes` is 0, the count comes from the .data file."""
    path = c_path(data_file)
    metadata = _class_names(path, classes) if classes else load_meta(path)
    names = [name.decode(errors="replace") for name in metadata.names[: metadata.classes]]
    free_ptrs(metadata.names, metadata.classes)
    if len(names) < classes:
        raise DarknetError(
            f"the cfg has {classes} classes, but {data_file} leads to {len(names)} names; "
            "write one name a line in the file that its `names` gives"
        )
    return names


def load_network(
    config_file: StrPath, data_file: StrPath, weights: StrPath, batch_size: int = 1
) -> tuple[int, list[str], dict[str, Colour]]:
    """Returns the network, a name for each of the cfg's classes, and a colour for each name."""
    network = load_net_custom(c_path(config_file), c_weights_path(weights), 0, batch_size)
    try:
        classes = class_count(Network.from_address(network))
        names = names_in_data_file(data_file, classes)
    except BaseException:
        free_network_ptr(network)
        free(network)
        raise
    return network, names, class_colors(names)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    """Picks a random colour for each name. `random.seed` makes the colours repeatable."""

    def random_channel() -> int:
        return random.randint(0, 255)

    return {name: (random_channel(), random_channel(), random_channel()) for name in names}


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Returns the left, top, right and bottom of a box, in whole pixels."""
    left, top, right, bottom = _edges(bbox)
    return round(left), round(top), round(right), round(bottom)


def _edges(bbox: Box) -> tuple[float, float, float, float]:
    x, y, width, height = bbox
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _box_of(found: Any) -> Box:
    return found.bbox.x, found.bbox.y, found.bbox.w, found.bbox.h


def remove_negatives(detections: Any, class_names: Sequence[str], num: int) -> list[Scored]:
    """Returns an entry for each box and class whose score is above 0."""
    return [
        (name, score, _box_of(found))
        for found in detections[:num]
        for name, score in zip(class_names, found.prob[: found.classes], strict=False)
        if score > 0
    ]


def remove_negatives_faster(detections: Any, class_names: Sequence[str], num: int) -> list[Scored]:
    """Returns an entry for each box, with the class that scored highest before NMS."""
    return [
        (class_names[found.best_class_idx], found.prob[found.best_class_idx], _box_of(found))
        for found in detections[:num]
        if found.best_class_idx >= 0
    ]


def decode_detection(detections: Iterable[Scored]) -> list[Decoded]:
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def detect_image(
    network: int,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Decoded]:
    """Returns the objects in `image`, with boxes in pixels, the most confident last."""
    count = c_int()
    struct = ct.cast(network, ct.POINTER(Network))
    letterbox = bool(struct) and struct.contents.letter_box
    (predict_image_letterbox if letterbox else predict_image)(network, image)
    options = image.w, image.h, thresh, hier_thresh, None, 0
    boxes = get_network_boxes(network, *options, ct.byref(count), letterbox)
    try:
        if nms:
            do_nms_sort(boxes, count, len(class_names), nms)
        found = decode_detection(remove_negatives(boxes, class_names, count.value))
    finally:
        free_detections(boxes, count)
    return sorted(found, key=lambda entry: float(entry[1]))


def non_max_suppression_fast(detections: Sequence[_Entry], overlap_thresh: float) -> list[_Entry]:
    """Removes overlapping detections, ignoring their scores. Each entry's last item is its box.

    Boxes are visited from the bottom of the image up. A box is dropped if one already kept covers
    more than `overlap_thresh` of its area.
    """

    def area(left: float, top: float, right: float, bottom: float) -> float:
        return max(0, right - left + 1) * max(0, bottom - top + 1)

    def covers(kept: Box, other: Box) -> bool:
        a, b = _edges(kept), _edges(other)
        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared > overlap_thresh * area(*b)

    chosen: list[_Entry] = []
    for entry in sorted(detections, key=lambda entry: _edges(entry[-1])[3])[::-1]:
        if not any(covers(kept[-1], entry[-1]) for kept in chosen):
            chosen.append(entry)
    return chosen


def print_detections(detections: Iterable[Scored | Decoded], coordinates: bool = False) -> None:
    print("\nObjects:")
    for name, score, (x, y, width, height) in detections:
        # Scripts parse this line. As in Darknet, "left_x" and "top_y" are really the centre.
        place = f"left_x: {x:.0f}   top_y:  {y:.0f}   width:   {width:.0f}   height:  {height:.0f}"
        print(f"{name}: {score}%" + (f"    ({place})" if coordinates else ""))


def draw_boxes(
    detections: Iterable[Scored | Decoded], image: _Picture, colors: Mapping[str, Colour]
) -> _Picture:
    """Draws on an array in place, and returns it. Only this function needs OpenCV."""
    try:
        cv2 = importlib.import_module("cv2")
    except ImportError as error:
        raise DarknetError("draw_boxes needs OpenCV; pip install opencv-python") from error
    for name, score, box in detections:
        left, top, right, bottom = bbox2points(box)
        caption = f"{name} [{float(score):.2f}]"
        cv2.rectangle(image, (left, top), (right, bottom), colors[name], 1)
        cv2.putText(image, caption, (left, top - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
    return image
