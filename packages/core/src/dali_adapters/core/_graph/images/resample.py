"""Resize, mirror and normalise on the CPU, straight into the batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import fused
from .options import Options
from .portable import Portable


def resample(
    images: Iterable[NDArray[np.uint8]],
    mirrored: Iterable[Any],
    options: Options,
    out: NDArray[Any],
) -> None:
    """Fill each row of `out` from an HWC image of any size. Mostly runs without the GIL."""
    fill = fused.Fused(options) if fused.kernel() else Portable(options)
    floats = np.empty(options.shape, np.float32) if out.dtype == np.float16 else None
    for image, mirror, row in zip(images, mirrored, out, strict=True):
        fill(image, bool(mirror), row if floats is None else floats)
        if floats is not None:
            np.copyto(row, floats)
