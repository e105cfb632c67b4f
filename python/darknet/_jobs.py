"""`train` and `evaluate`, and the dataclasses that they report."""

from __future__ import annotations

import ctypes as ct
import json
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from ._library import (
    TILE_OVERLAP,
    Job,
    ProgressCallback,
    StrPath,
    bind_checked,
    c_path,
    c_tiles,
    c_weights_path,
    free,
    weights_for,
)
from ._log import raise_deferred_exception
from ._signals import deferring_signals

_train = bind_checked("darknet_train", ct.c_void_p, ct.POINTER(Job))
_evaluate = bind_checked("darknet_evaluate", ct.c_void_p, ct.POINTER(Job))

_JsonObject = dict[str, Any]
_Result = TypeVar("_Result", "Progress", "Training", "ClassEvaluation", "Evaluation")


@dataclass(frozen=True, slots=True)
class Progress:
    """The state of training after an iteration. A loss that is not finite is `None`."""

    iteration: int
    max_iterations: int
    loss: float | None
    average_loss: float | None
    rate: float
    images: int
    hours_left: float | None
    map: float | None
    """The latest mAP, from 0 to 1."""
    best_map: float | None
    epoch: int | None = None
    """Counted from 1, if the cfg has `epochs`."""
    map50_95: float | None = None
    best_map50_95: float | None = None


@dataclass(frozen=True, slots=True)
class Training:
    """How training ended, and the paths of the saved weights."""

    ending: Literal["finished", "stopped", "no_improvement"]
    iteration: int
    weights: Path | None
    best_weights: Path | None
    average_loss: float | None
    map: float | None
    best_map: float | None
    best_map50_95: float | None = None


@dataclass(frozen=True, slots=True)
class ClassEvaluation:
    name: str
    ap: float
    truths: int
    true_positives: int
    false_positives: int


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The result of `evaluate`. Ratios are from 0 to 1, or `None` if the denominator is 0."""

    map: float
    images: int
    precision: float | None
    recall: float | None
    f1: float | None
    average_iou: float
    true_positives: int
    false_positives: int
    false_negatives: int
    classes: tuple[ClassEvaluation, ...]
    map50_95: float | None = None
    """The mean over IoU thresholds from 0.5 to 0.95. `None` for Darknet's heads."""


def train(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    callback: Callable[[Progress], bool | None] | None = None,
    map: bool = False,
    clear: bool = False,
    seed: int | None = None,
    patience: int | None = None,
    gpus: Sequence[int] | None = None,
    threads: int | None = None,
    verbose: bool = False,
) -> Training:
    """Does what `darknet detector train` does; most arguments are its flags.

    Args:
        callback: Called after each iteration. Returning true stops the run.
        gpus: By default the first GPU if there is one. Empty for the CPU.
        verbose: Print what the command would print.

    If the callback returns true or raises, or on Ctrl-C, the run first saves `*_last.weights`.
    On the main thread it also saves on SIGTERM, SIGHUP, SIGUSR1, SIGUSR2 and SIGXCPU.
    """
    job = _make_job(data, cfg, gpus, threads, verbose)
    job.weights = None if weights is None else c_path(weights)
    job.calc_map, job.clear, job.patience = map, clear, patience or 0
    if seed is not None:
        job.seed = ct.pointer(ct.c_uint64(seed))
    with deferring_signals(job.stop.contents):
        result = run_job(
            _train, job, lambda record: callback and callback(_from_json(Progress, record))
        )
    for key in ("weights", "best_weights"):
        result[key] = result[key] and Path(result[key])
    return _from_json(Training, result)


def evaluate(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    iou_threshold: float = 0.5,
    threshold: float = 0.25,
    points: int = 0,
    letterbox: bool = False,
    tile: int | tuple[int, int] | None = None,
    tile_overlap: float = TILE_OVERLAP,
    gpu: int | None = 0,
    threads: int | None = None,
    verbose: bool = False,
) -> Evaluation:
    """Does what `darknet detector map` does, on the .data file's `valid` images.

    Args:
        cfg: A cfg, or a `.pt` or `.safetensors` checkpoint, which also stands for the weights.
        threshold: The score above which a detection counts in precision and recall. mAP does not
            depend on it.
        points: 101 as in COCO, 11 as in VOC 2007, or 0 for the area under the whole curve.
        tile: As in `Detector.detect`.
        gpu: `None` for the CPU.
    """
    if not (0 < iou_threshold <= 1 and 0 < threshold <= 1):
        raise ValueError("a threshold must be above 0 and at most 1")
    job = _make_job(data, cfg, [] if gpu is None else [gpu], threads, verbose)
    job.weights = c_weights_path(weights_for(cfg, weights))
    job.thresh, job.iou_thresh = threshold, iou_threshold
    job.points, job.letter_box = points, letterbox
    job.tiles = c_tiles(tile, tile_overlap)
    result = run_job(_evaluate, job)
    result["classes"] = tuple(_from_json(ClassEvaluation, each) for each in result["classes"])
    return _from_json(Evaluation, {"map50_95": None} | result)


def _from_json(dataclass_type: type[_Result], record: _JsonObject) -> _Result:
    return dataclass_type(**{field.name: record[field.name] for field in fields(dataclass_type)})


def _make_job(
    data: StrPath, cfg: StrPath, gpus: Sequence[int] | None, threads: int | None, verbose: bool
) -> Job:
    job = Job(ct.sizeof(Job), c_path(data), c_path(cfg))
    job.threads, job.quiet = threads or 0, not verbose
    job.stop = ct.pointer(ct.c_int(0))
    if gpus is not None:
        numbers = list(gpus) or [-1]
        job.gpus, job.gpu_count = (ct.c_int * len(numbers))(*numbers), len(numbers)
    return job


def run_job(
    function: Callable[..., int],
    job: Job,
    should_stop: Callable[[_JsonObject], object] = lambda _: False,
) -> _JsonObject:
    """Runs a job on another thread, and passes its progress to `should_stop` on this thread.

    Python raises KeyboardInterrupt only on the main thread, and ctypes would swallow it if that
    thread were inside a callback.
    """
    reports: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    acknowledgements: queue.SimpleQueue[None] = queue.SimpleQueue()
    stop = job.stop.contents

    def report(text: bytes, _context: object) -> bool:
        if not stop.value:
            reports.put(text)
            acknowledgements.get()
        return bool(stop.value)

    def work() -> _JsonObject:
        text = function(ct.byref(job))
        try:
            return dict(json.loads(ct.string_at(text)))
        finally:
            free(text)

    job.progress = ProgressCallback(report)
    with ThreadPoolExecutor(1, "darknet") as worker:
        try:
            result: Future[_JsonObject] = worker.submit(work)
            result.add_done_callback(lambda _: reports.put(None))
            while (text := _next_report(reports)) is not None:
                if should_stop(json.loads(text)):
                    break
                acknowledgements.put(None)
        finally:
            stop.value = 1
            acknowledgements.put(None)
    return result.result()


def _next_report(reports: queue.SimpleQueue[bytes | None]) -> bytes | None:
    """Waits with a timeout, since a signal delivered to another thread does not end the wait."""
    while True:
        raise_deferred_exception()
        try:
            return reports.get(timeout=0.1)
        except queue.Empty:
            continue
