"""Crop, resize, mirror and normalise on the CPU, straight into the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import fused, portable
from .geometry import Cuts
from .options import Target
from .shrunk import Pixels


def resample(images: Sequence[Pixels], cuts: Cuts, target: Target, out: NDArray[Any]) -> None:
    """Fill each row of `out` from its image. Mostly runs without the GIL."""
    (fused.resample if fused.kernel() else portable.resample)(images, cuts, target, out)


def resampled(images: Sequence[Pixels], cuts: Cuts, target: Target) -> NDArray[Any]:
    """The same, as a new array."""
    out = np.empty((len(images), *target.shape), target.encoding.dtype)
    resample(images, cuts, target, out)
    return out


def resized(images: Sequence[Pixels], cuts: Cuts) -> list[Pixels]:
    """Bilinear pixels, each as large as its cut's place, which is unmirrored and starts at 0, 0."""
    return (fused.resized if fused.kernel() else portable.resized)(images, cuts)
