"""Hands detections to the `supervision` package, which tracks, counts and draws them."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from ._detector import Detection


def to_supervision(detections: Iterable[Detection]) -> Any:
    """Returns one image's detections as a `supervision.Detections`, with their names."""
    found = list(detections)
    edges = [[each.left, each.top, each.right, each.bottom] for each in found]
    return import_module("supervision").Detections(
        xyxy=np.array(edges, np.float32).reshape(-1, 4),
        confidence=np.array([each.confidence for each in found], np.float32),
        class_id=np.array([each.class_id for each in found], int),
        data={"class_name": np.array([each.name for each in found], str)},
    )
