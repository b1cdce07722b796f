"""Crop, resize, mirror and normalise on the CPU, straight into the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import fused, portable
from .geometry import Cuts, whole_cuts
from .options import Target, checked_encoding
from .shrunk import Pixels

_LEVELS = checked_encoding(None, None, "HWC", None)


def resample(images: Sequence[Pixels], cuts: Cuts, target: Target, out: NDArray[Any]) -> None:
    """Fill each row of `out` from its image. Mostly runs without the GIL."""
    (fused.resample if fused.kernel() else portable.resample)(images, cuts, target, out)


def resampled(images: Sequence[Pixels], cuts: Cuts, target: Target) -> NDArray[Any]:
    """The same, as a new array."""
    out = np.empty((len(images), *target.shape), target.encoding.dtype)
    resample(images, cuts, target, out)
    return out


def resized(pixels: Pixels, height: int, width: int) -> Pixels:
    """The whole image at another size, by the bilinear filter."""
    cuts = whole_cuts(pixels.shape[1], pixels.shape[0], width, height)
    result: Pixels = resampled([pixels], cuts, Target(height, width, False, (0, 0, 0), _LEVELS))[0]
    return result
