"""Train and run YOLO detectors with Darknet.

`Detector`, `init`, `import_checkpoint`, `train` and `evaluate` are the interface for new code, and
are imported by name.
`import *` gives the same names as Darknet's `darknet.py`, including the modules that it imports.
It also gives `POINTER` and `c_float`, which Darknet's example scripts expect to find here.
"""

import ctypes as ct
import importlib.util
import os
import random
import sys
from ctypes import POINTER, c_float
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from . import _library
from ._classic import (
    bbox2points,
    class_colors,
    copy_image_from_bytes,
    decode_detection,
    detect_image,
    do_nms_obj,
    do_nms_sort,
    draw_boxes,
    free_batch_detections,
    free_detections,
    free_image,
    free_network_ptr,
    free_ptrs,
    get_network_boxes,
    init_cpu,
    letterbox_image,
    load_image,
    load_meta,
    load_net,
    load_net_custom,
    load_network,
    make_image,
    make_network_boxes,
    network_height,
    network_predict,
    network_predict_batch,
    network_width,
    non_max_suppression_fast,
    predict,
    predict_image,
    predict_image_letterbox,
    print_detections,
    remove_negatives,
    remove_negatives_faster,
    reset_rnn,
    rgbgr_image,
    set_gpu,
)
from ._detector import Detection as Detection
from ._detector import Detector as Detector
from ._jobs import ClassEvaluation as ClassEvaluation
from ._jobs import Evaluation as Evaluation
from ._jobs import Progress as Progress
from ._jobs import Training as Training
from ._jobs import evaluate as evaluate
from ._jobs import train as train
from ._library import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    IMAGE,
    METADATA,
    DETECTIONPtr,
    DETNUMPAIRPtr,
    FloatPtr,
    IntPtr,
    lib,
)
from ._library import DarknetError as DarknetError
from ._log import DarknetWarning as DarknetWarning
from ._projects import ImportedModel as ImportedModel
from ._projects import Project as Project
from ._projects import import_checkpoint as import_checkpoint
from ._projects import init as init
from ._supervision import to_supervision as to_supervision

__version__ = _library.version
cwd = os.path.dirname(lib._name)
"""The library's folder."""

__all__ = [
    "BOX",
    "DETECTION",
    "DETNUMPAIR",
    "IMAGE",
    "METADATA",
    "POINTER",
    "DETECTIONPtr",
    "DETNUMPAIRPtr",
    "FloatPtr",
    "IntPtr",
    "bbox2points",
    "c_float",
    "class_colors",
    "copy_image_from_bytes",
    "ct",
    "cwd",
    "decode_detection",
    "detect_image",
    "do_nms_obj",
    "do_nms_sort",
    "draw_boxes",
    "free_batch_detections",
    "free_detections",
    "free_image",
    "free_network_ptr",
    "free_ptrs",
    "get_network_boxes",
    "init_cpu",
    "letterbox_image",
    "lib",
    "load_image",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "make_image",
    "make_network_boxes",
    "network_height",
    "network_predict",
    "network_predict_batch",
    "network_width",
    "non_max_suppression_fast",
    "np",
    "os",
    "predict",
    "predict_image",
    "predict_image_letterbox",
    "print_detections",
    "random",
    "remove_negatives",
    "remove_negatives_faster",
    "reset_rnn",
    "rgbgr_image",
    "set_gpu",
]

# OpenCV is optional and slow to load, so it is imported only on first access.
if not TYPE_CHECKING and (sys.modules.get("cv2") or importlib.util.find_spec("cv2")):
    __all__ += ["cv2"]

    def __getattr__(name: str) -> ModuleType:
        if name != "cv2":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(name)
