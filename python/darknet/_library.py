"""Loads libdarknet.so, declares its structs, and binds its functions with ctypes."""

from __future__ import annotations

import atexit
import ctypes as ct
import operator
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from . import _log

StrPath = str | os.PathLike[str]
TILE_OVERLAP = 0.25
CHECKPOINTS = ".pt", ".pth", ".safetensors"


class DarknetError(RuntimeError):
    """A failure in the library. The message names the file and the cause."""


FloatPtr = ct.POINTER(ct.c_float)
IntPtr = ct.POINTER(ct.c_int)


class BOX(ct.Structure):
    _fields_ = (("x", ct.c_float), ("y", ct.c_float), ("w", ct.c_float), ("h", ct.c_float))


class DETECTION(ct.Structure):
    _fields_ = (
        ("bbox", BOX),
        ("classes", ct.c_int),
        ("best_class_idx", ct.c_int),
        ("prob", FloatPtr),
        ("mask", FloatPtr),
        ("objectness", ct.c_float),
        ("sort_class", ct.c_int),
        ("uc", FloatPtr),
        ("points", ct.c_int),
        ("embeddings", FloatPtr),
        ("embedding_size", ct.c_int),
        ("sim", ct.c_float),
        ("track_id", ct.c_int),
    )


DETECTIONPtr = ct.POINTER(DETECTION)


class DETNUMPAIR(ct.Structure):
    _fields_ = (("num", ct.c_int), ("dets", DETECTIONPtr))


DETNUMPAIRPtr = ct.POINTER(DETNUMPAIR)


class IMAGE(ct.Structure):
    _fields_ = (("w", ct.c_int), ("h", ct.c_int), ("c", ct.c_int), ("data", FloatPtr))


class ByteImage(ct.Structure):
    _fields_ = (
        ("w", ct.c_int),
        ("h", ct.c_int),
        ("c", ct.c_int),
        ("bgr", ct.c_int),
        ("data", ct.c_void_p),
    )


class Tiles(ct.Structure):
    _fields_ = (("w", ct.c_int), ("h", ct.c_int), ("overlap", ct.c_float))


class METADATA(ct.Structure):
    _fields_ = (("classes", ct.c_int), ("names", ct.POINTER(ct.c_char_p)))


class Network(ct.Structure):
    """C's `network`, with only the fields that are read here."""

    _fields_ = (
        ("n", ct.c_int),
        ("_before_size", ct.c_byte * 272),
        ("h", ct.c_int),
        ("w", ct.c_int),
        ("c", ct.c_int),
        ("_before_letter_box", ct.c_byte * 60),
        ("letter_box", ct.c_int),
        ("_rest", ct.c_uint64 * 38),
    )


class Layer(ct.Structure):
    """The start of C's `layer`."""

    _fields_ = (("_before_classes", ct.c_byte * 396), ("classes", ct.c_int))


ProgressCallback = ct.CFUNCTYPE(ct.c_int, ct.c_char_p, ct.c_void_p)


class Job(ct.Structure):
    _fields_ = (
        ("size", ct.c_size_t),
        ("data", ct.c_char_p),
        ("cfg", ct.c_char_p),
        ("weights", ct.c_char_p),
        ("progress", ProgressCallback),
        ("context", ct.c_void_p),
        ("gpus", IntPtr),
        ("gpu_count", ct.c_int),
        ("threads", ct.c_int),
        ("quiet", ct.c_int),
        ("clear", ct.c_int),
        ("calc_map", ct.c_int),
        ("patience", ct.c_int),
        ("seed", ct.POINTER(ct.c_uint64)),
        ("thresh", ct.c_float),
        ("iou_thresh", ct.c_float),
        ("points", ct.c_int),
        ("letter_box", ct.c_int),
        ("stop", IntPtr),
        ("out_dir", ct.c_char_p),
        ("names", ct.c_char_p),
        ("width", ct.c_int),
        ("height", ct.c_int),
        ("epochs", ct.c_int),
        ("batch", ct.c_int),
        ("backbone", ct.c_char_p),
        ("tiles", ct.POINTER(Tiles)),
    )


def _library_path() -> str:
    """Tries $DARKNET_LIBRARY, the package's folder, the checkout's root, then the system's path."""
    if override := os.environ.get("DARKNET_LIBRARY"):
        return override
    package = Path(__file__).resolve().parent
    candidates = (folder / "libdarknet.so" for folder in (package, package.parent.parent))
    return next((str(path) for path in candidates if path.exists()), "libdarknet.so")


try:
    lib = ct.CDLL(_library_path())
    _last_error, _set_log_callback = lib.darknet_last_error, lib.darknet_set_log_callback
except (OSError, AttributeError) as error:
    raise ImportError(
        f"cannot use Darknet's library: {error}; install the package with pip, "
        "or set DARKNET_LIBRARY to the libdarknet.so that make built"
    ) from error

_last_error.restype = ct.c_char_p
_set_log_callback(_log.callback)
# The library's threads must not call into an interpreter that is shutting down.
atexit.register(_set_log_callback, None)


def _raise_on_failure(result: Any, _function: Any, _arguments: Any) -> Any:
    _log.raise_deferred_exception()
    if (cause := _last_error()) is not None:
        raise DarknetError(cause.decode(errors="replace"))
    return result


def bind_unchecked(name: str, restype: Any, *argtypes: Any) -> Callable[..., Any]:
    """Binds a C function that does not set `darknet_last_error`."""
    function = getattr(lib, name)
    function.restype, function.argtypes = restype, argtypes
    return function  # type: ignore[no-any-return]


def bind_checked(name: str, restype: Any, *argtypes: Any) -> Callable[..., Any]:
    """Binds a C function, so that its failure raises `DarknetError`."""
    getattr(lib, name).errcheck = _raise_on_failure
    return bind_unchecked(name, restype, *argtypes)


def bind_boxes(name: str, restype: Any, *argtypes: Any) -> Callable[..., Any]:
    """Like `bind_checked`, for a function of Darknet's that makes arrays of `DETECTION`."""

    def check(*call: Any) -> Any:
        if lib.darknet_detection_size() != ct.sizeof(DETECTION):
            raise DarknetError("hank-ai's darknet.py has changed `detection`; use its functions")
        return _raise_on_failure(*call)

    getattr(lib, name).errcheck = check
    return bind_unchecked(name, restype, *argtypes)


def c_path(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"a path cannot hold a null byte: {path!r}")
    return encoded


def c_tiles(tile: int | tuple[int, int] | None, overlap: float) -> ct._Pointer[Tiles] | None:
    if tile is None:
        if overlap != TILE_OVERLAP:
            raise ValueError("tile_overlap needs tile")
        return None
    sides = [
        operator.index(side) for side in (tile if isinstance(tile, Iterable) else (tile, tile))
    ]
    # ctypes would wrap a large number around.
    if len(sides) != 2 or not all(0 < side < 2**31 for side in sides):
        raise ValueError(f"tile must be a side in pixels, or a width and a height, not {tile!r}")
    return ct.pointer(Tiles(*sides, overlap))


def has_suffix(path: StrPath, suffixes: tuple[str, ...]) -> bool:
    return os.fsdecode(path).lower().endswith(suffixes)


def weights_for(cfg: StrPath, weights: StrPath | None) -> StrPath:
    if weights is None and not has_suffix(cfg, CHECKPOINTS):
        raise ValueError("the weights are missing: only a .pt or .safetensors stands for both")
    return cfg if weights is None else weights


def c_weights_path(path: StrPath) -> bytes:
    """Refuses an empty path, which the library would take as a request for random weights."""
    if not path:
        raise ValueError(f"the path of the weights is {path!r}")
    return c_path(path)


free: Callable[..., None] = ct.CFUNCTYPE(None, ct.c_void_p)(("free", ct.CDLL(None)))
version: str = bind_unchecked("darknet_version", ct.c_char_p)().decode()
