"""Resize, mirror and normalise on the CPU, straight into the batch."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import fused
from .options import Options
from .portable import Portable


def resample(
    images: Iterator[NDArray[np.uint8]],
    mirrored: Iterable[Any],
    options: Options,
    out: NDArray[Any],
) -> None:
    """Fill each row of `out` from an HWC image of any size. Mostly runs without the GIL."""
    fill = fused.Fused(options) if fused.kernel() else Portable(options)
    floats = np.empty(options.shape, np.float32) if out.dtype == np.float16 else None
    for mirror, row in zip(mirrored, out, strict=True):
        # No name holds an image, so each can be freed before the next is made.
        fill(next(images), bool(mirror), row if floats is None else floats)
        if floats is not None:
            np.copyto(row, floats)
