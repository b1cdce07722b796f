"""Resize with Pillow, and finish with NumPy. This defines the pixels, and runs on every CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .geometry import BOX, MIRROR, PLACE, WINDOW, Cuts
from .options import Target
from .shrunk import Pixels


def resample(images: Sequence[Pixels], cuts: Cuts, target: Target, out: NDArray[Any]) -> None:
    """Fill each row of `out`."""
    kind = Image.Resampling.BICUBIC if target.bicubic else Image.Resampling.BILINEAR
    for pixels, cut, row in zip(images, cuts, out, strict=True):
        left, top, _, _ = map(int, cut[PLACE])
        result = Image.new("RGB", (target.width, target.height), target.fill)
        result.paste(_resized(pixels, cut, kind), (left, top))
        if cut[MIRROR]:
            result = result.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        row[...] = target.encoding.apply(np.asarray(result))


def resized(images: Sequence[Pixels], cuts: Cuts) -> list[Pixels]:
    """Bilinear pixels of differing sizes."""
    pairs = zip(images, cuts, strict=True)
    return [np.array(_resized(pixels, cut, Image.Resampling.BILINEAR)) for pixels, cut in pairs]


def _resized(pixels: Pixels, cut: Cuts, kind: Image.Resampling) -> Image.Image:
    left, top, right, bottom = map(int, cut[WINDOW])
    window = Image.fromarray(pixels[top:bottom, left:right])
    box = tuple(cut[BOX] - (left, top, left, top))
    left, top, right, bottom = map(int, cut[PLACE])
    return window.resize((right - left, bottom - top), kind, box)
