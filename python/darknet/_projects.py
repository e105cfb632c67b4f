"""`init` and `import_checkpoint`, which write the files that `train` and `Detector` take."""

from __future__ import annotations

import ctypes as ct
from dataclasses import dataclass
from pathlib import Path

from ._jobs import run_job
from ._library import Job, StrPath, bind_checked, c_path

_init = bind_checked("darknet_init", ct.c_void_p, ct.POINTER(Job))
_import = bind_checked("darknet_import", ct.c_void_p, ct.POINTER(Job))

_LARGEST_INT = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Project:
    """The files of a new project. `weights` is `None` if training starts from random ones."""

    data: Path
    cfg: Path
    weights: Path | None
    names: Path


@dataclass(frozen=True, slots=True)
class ImportedModel:
    """The files of an imported checkpoint, and the licence that it states."""

    cfg: Path
    weights: Path
    names: Path
    licence: str | None


def init(
    folder: StrPath,
    model: StrPath | None = None,
    *,
    weights: StrPath | None = None,
    backbone: StrPath | None = None,
    size: int | tuple[int, int] | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    names: StrPath | None = None,
    out_dir: StrPath | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> Project:
    """Does what `darknet detector init` does; the arguments are its flags.

    Args:
        folder: Labelled images, in Darknet's layout or Ultralytics'.
        model: A name such as `yolo11n`, a cfg, or a `.pt` or `.safetensors` to fine-tune.
        weights: A file, an address, or the name of a published model such as `yolov4-tiny`.
        backbone: In place of those two, a name on the Hugging Face hub such as
            `timm/resnet18.a1_in1k`, or the folder of such a model.
        size: The side of the network's input, or its width and height. Ultralytics' `imgsz`.
        batch: For a model that trains by epochs, the images at once, as in Ultralytics.
        out_dir: By default a folder in `folder`, named after the model.
    """
    job = _make_job(weights, size, out_dir, verbose)
    job.data, job.cfg, job.names = c_path(folder), _optional(model), _optional(names)
    job.epochs, job.batch = _count("epochs", epochs), _count("batch", batch)
    job.backbone = _optional(backbone)
    job.seed = ct.pointer(ct.c_uint64(seed))
    files = run_job(_init, job)
    return Project(**{key: path and Path(path) for key, path in files.items()})


def import_checkpoint(
    checkpoint: StrPath,
    out_dir: StrPath,
    *,
    size: int | tuple[int, int] | None = None,
    verbose: bool = False,
) -> ImportedModel:
    """Does what `darknet import` does: converts a `.pt` or a model's `.safetensors`.

    Args:
        size: The side of the network's input, or its width and height. By default, as trained.
    """
    files = run_job(_import, _make_job(checkpoint, size, out_dir, verbose))
    cfg, weights, names = (Path(files[key]) for key in ("cfg", "weights", "names"))
    return ImportedModel(cfg, weights, names, files["licence"])


def _make_job(
    weights: StrPath | None,
    size: int | tuple[int, int] | None,
    out_dir: StrPath | None,
    verbose: bool,
) -> Job:
    job = Job(ct.sizeof(Job))
    job.weights, job.out_dir, job.quiet = _optional(weights), _optional(out_dir), not verbose
    job.stop = ct.pointer(ct.c_int(0))
    sides = size if isinstance(size, tuple) else (size, size)
    job.width, job.height = (_count("size", side) for side in sides)
    return job


def _optional(path: StrPath | None) -> bytes | None:
    return None if path is None else c_path(path)


def _count(name: str, value: int | None) -> int:
    """The library takes 0 for the default, and ctypes would wrap a large number around."""
    if value is not None and not 0 < value <= _LARGEST_INT:
        raise ValueError(f"{name} cannot be {value}")
    return value or 0
