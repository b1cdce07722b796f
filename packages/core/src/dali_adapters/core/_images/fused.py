"""Call `fused.c`, which is compiled when the package is built for Linux on x86-64."""

import ctypes
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from cykooz_resizer import CpuExtensions, Resizer
from numpy.typing import NDArray

from .options import Options

_SOURCE = Path(__file__).with_name("fused.c")


class _Target(ctypes.Structure):
    _fields_ = (
        ("height", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("planar", ctypes.c_bool),
        ("floats", ctypes.c_bool),
        ("scale", ctypes.c_float * 3),
        ("shift", ctypes.c_float * 3),
    )


@cache
def kernel() -> Any:
    """The C function, which runs without the GIL; None where this machine cannot run it."""
    # Named after its source, so that a checkout never runs the build of another version.
    library = _SOURCE.with_name(f"fused-{zlib.crc32(_SOURCE.read_bytes()):08x}.so")
    if not library.exists() or Resizer().cpu_extensions != CpuExtensions.avx2:
        return None
    function = ctypes.CDLL(str(library)).resample
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    function.argtypes = pointer, size, size, ctypes.c_bool, ctypes.POINTER(_Target), pointer
    function.restype = ctypes.c_bool
    return function


class Fused:
    """Makes an image into uint8 or float32 in one pass."""

    def __init__(self, options: Options) -> None:
        self._shape, floats = options.shape, options.dtype != np.uint8
        self._dtype = np.dtype(np.float32 if floats else np.uint8)
        self._target = _Target(
            options.height,
            options.width,
            options.layout == "CHW",
            floats,
            tuple(options.scale),
            tuple(options.shift),
        )

    def __call__(self, image: NDArray[np.uint8], mirror: bool, out: NDArray[Any]) -> None:
        """Fill `out`. C checks nothing, so both arrays are checked here."""
        height, width = image.shape[:2]
        source = _address(image, (height, width, 3), np.dtype(np.uint8))
        target = _address(out, self._shape, self._dtype)
        if not kernel()(source, height, width, mirror, self._target, target):
            raise MemoryError(f"there is no memory to resize an image of {width} x {height}")


def _address(array: NDArray[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    if (array.shape, array.dtype) != (shape, dtype) or not (array.size and array.flags.contiguous):
        raise ValueError(
            f"the resize needs dense {dtype} pixels of shape {shape}, and at least one, but was "
            f"given {array.dtype} of shape {array.shape} with strides {array.strides}"
        )
    return array.ctypes.data
