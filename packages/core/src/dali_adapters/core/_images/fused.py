"""Call `fused.c`, which needs x86-64 with AVX2."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import library
from .geometry import WINDOW, Cuts
from .options import Target
from .shrunk import Pixels

_NO_MEMORY, _BAD_CUT = 1, 2
_RGB = {(np.dtype(np.uint8), (3,))}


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
def kernel() -> Callable[..., int] | None:
    """The C function, which runs without the GIL; None where this machine cannot run it."""
    compiled = library(Path(__file__).with_name("fused.c"))
    if compiled is None or not compiled.usable():
        return None
    function, pointer = compiled.resample, ctypes.c_void_p
    function.argtypes = ctypes.c_int64, pointer, pointer, ctypes.POINTER(_Target), pointer
    return function


def resample(images: Sequence[Pixels], cuts: Cuts, target: Target, out: NDArray[Any]) -> None:
    """Fill the rows of `out` in one call. C checks the cuts; the memory is checked here."""
    encoding, count, function = target.encoding, len(images), kernel()
    assert function
    cuts = np.ascontiguousarray(cuts, np.float64)
    if (
        {(image.dtype, image.shape[2:]) for image in images} != _RGB
        or cuts.shape != (count, WINDOW.stop)
        or (out.shape, out.dtype) != ((count, *target.shape), encoding.dtype)
        or not out.flags.carray
    ):
        raise ValueError("the resize needs uint8 RGB images, and a cut and a dense result for each")
    table = np.array([(x.ctypes.data, *x.shape[:2], *x.strides) for x in images], np.int64)
    status = function(count, table.ctypes.data, cuts.ctypes.data, _packed(target), out.ctypes.data)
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
