"""Call `fused.c`, which needs x86-64 with AVX2."""

import ctypes
import itertools
import math
import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import library
from .geometry import PLACE, WINDOW, Cuts
from .options import Target
from .shrunk import Pixels

_NO_MEMORY, _BAD_CUT = 1, 2
_RGB = {(np.dtype(np.uint8), (3,))}
_IMAGE = struct.Struct("P5q")
_WRONG_FORM = "the resize needs uint8 RGB images, and a cut and a dense result for each"


class _Target(ctypes.Structure):
    _fields_ = (
        ("height", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("item_size", ctypes.c_int64),
        ("planar", ctypes.c_bool),
        ("bicubic", ctypes.c_bool),
        ("fill", ctypes.c_uint32),
        ("scale", ctypes.c_float * 3),
        ("shift", ctypes.c_float * 3),
    )


@cache
def kernel() -> ctypes.CDLL | None:
    """The C functions, which run without the GIL; None where this machine cannot run them."""
    compiled = library(Path(__file__).with_name("fused.c"))
    if compiled is None or not compiled.usable():
        return None
    count, pointer = ctypes.c_int64, ctypes.c_void_p
    compiled.resample.argtypes = count, pointer, pointer, ctypes.POINTER(_Target), pointer
    compiled.resize.argtypes = count, pointer, pointer, pointer
    return compiled


def resample(images: Sequence[Pixels], cuts: Cuts, target: Target, out: NDArray[Any]) -> None:
    """Fill the rows of `out` in one call. C checks the cuts; the memory is checked here."""
    form = (len(images), *target.shape), target.encoding.dtype
    if (out.shape, out.dtype) != form or not out.flags.carray:
        raise ValueError(_WRONG_FORM)
    _call("resample", images, cuts, _packed(target), out.ctypes.data)


def resized(images: Sequence[Pixels], cuts: Cuts) -> list[Pixels]:
    """Bilinear pixels of differing sizes from one call. They share one allocation."""
    shapes = [(int(bottom), int(right), 3) for _, _, right, bottom in cuts[:, PLACE].tolist()]
    *starts, end = itertools.accumulate(map(math.prod, shapes), initial=0)
    out = np.empty(end, np.uint8)
    results: list[Pixels] = [
        np.ndarray(shape, np.uint8, out, start) for shape, start in zip(shapes, starts, strict=True)
    ]
    _call("resize", images, cuts, out.ctypes.data)
    return results


def _call(name: str, images: Sequence[Pixels], cuts: Cuts, *others: object) -> None:
    forms = {(image.dtype, image.shape[2:]) for image in images}
    if forms != _RGB or cuts.shape != (len(images), WINDOW.stop):
        raise ValueError(_WRONG_FORM)
    table = b"".join([_IMAGE.pack(x.ctypes.data, *x.shape[:2], *x.strides) for x in images])
    numbers = cuts.astype(np.float64, copy=False).tobytes()
    status = getattr(kernel(), name)(len(images), table, numbers, *others)
    if status == _NO_MEMORY:
        raise MemoryError("there is no memory to resize an image")
    if status == _BAD_CUT:
        raise ValueError("a crop is empty, or does not lie within its image")


@lru_cache(64)
def _packed(target: Target) -> _Target:
    encoding = target.encoding
    return _Target(
        target.height,
        target.width,
        encoding.dtype.itemsize,
        encoding.layout == "CHW",
        target.bicubic,
        int.from_bytes(bytes(target.fill), "little"),
        tuple(np.broadcast_to(encoding.scale, 3).tolist()),
        tuple(np.broadcast_to(encoding.shift, 3).tolist()),
    )
