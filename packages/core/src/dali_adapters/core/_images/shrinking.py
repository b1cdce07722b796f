"""Bring an image into the form in which a cache keeps it: at once, or only where it is needed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import DTypeLike, NDArray

from . import fused
from .formats import decoded
from .headers import jpeg_headers
from .orientation import turned
from .pil import check_size
from .resample import resized
from .shrunk import Shrunk

Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""

_LONGEST_JPEG_SIDE = 65_500
# Shrunk by more, the order of the kernel's passes depends on the size of the part.
_STEEP = 512
# Chroma is interpolated, so at the edge of a cropped decode it differs from that of a whole one.
_CHROMA_MARGIN = 4


def shrink(leaf: object, short_side: int | None, quality: int | None) -> Shrunk:
    """Whatever `vision` takes as an image, with the errors that `vision` gives."""
    image = _ordinary_jpeg(leaf) or decoded(leaf)
    pixels = np.asarray(image)
    scale = Scale(pixels.shape[1], pixels.shape[0], short_side)
    if (scale.height, scale.width) != pixels.shape[:2]:
        whole = scale.cut((0, 0, scale.width, scale.height), (0, 0, *scale.original))
        [pixels] = resized([pixels], np.array([whole]))
    if quality is None or max(pixels.shape) > _LONGEST_JPEG_SIDE:
        return Shrunk(pixels, image.width, image.height, image.orientation)
    jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")
    return Shrunk(jpeg, image.width, image.height, image.orientation)


def postponed(leaves: Sequence[Any], short_side: int | None) -> dict[int, Shrunk]:
    """The pixels of `shrink` as promises, for rows where a part can be made alone, bit for bit."""
    promises = {}
    for row, (width, height, orientation) in enumerate(jpeg_headers(leaves).tolist()):
        if orientation == 1 and fused.kernel():
            check_size(width, height)
            if max((scale := Scale(width, height, short_side)).steps) < _STEEP:
                promises[row] = Shrunk(Unmade(leaves[row], scale), width, height)
    return promises


class Scale:
    """The bilinear resize of an image to a short side."""

    def __init__(self, width: int, height: int, short_side: int | None) -> None:
        self.original = width, height
        short = min(width, height)
        self.short_side = short if short_side is None else min(short_side, short)
        self.width, self.height = (
            (side * self.short_side + short // 2) // short for side in self.original
        )
        # With so few bits every position is exact, so a part gets the very weights of the whole.
        self.steps = (width << 24) // self.width / 2**24, (height << 24) // self.height / 2**24

    def reach(self, box: Box) -> Box:
        """What must be decoded of the original, for this box of the result."""
        (left, top, right, bottom), (across, down) = box, self.steps
        return (
            max(int((left - 1) * across) - _CHROMA_MARGIN, 0),
            max(int((top - 1) * down) - _CHROMA_MARGIN, 0),
            min(int((right + 1) * across) + _CHROMA_MARGIN, self.original[0]),
            min(int((bottom + 1) * down) + _CHROMA_MARGIN, self.original[1]),
        )

    def cut(self, box: Box, reach: Box) -> tuple[float, ...]:
        """The row of `Cuts` that makes a box of the result, from that reach of the original."""
        (left, top, right, bottom), (across, down), (x, y, x1, y1) = box, self.steps, reach
        source = left * across - x, top * down - y, right * across - x, bottom * down - y
        return *source, 0, 0, right - left, bottom - top, 0, 0, 0, x1 - x, y1 - y


class Unmade:
    """Stands for the shrunk pixels of a JPEG file, which `numpy.asarray` makes."""

    def __init__(self, file: bytes, scale: Scale) -> None:
        self.file = file
        self.scale = scale
        self.shape = scale.height, scale.width, 3

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(shrink(self.file, self.scale.short_side, None), dtype)


def _ordinary_jpeg(leaf: object) -> Shrunk | None:
    """The pixels that Pillow would give, which holds the GIL for a quarter of its time."""
    [[width, height, orientation]] = jpeg_headers([leaf]).tolist()
    if width:
        check_size(width, height)
        with suppress(ValueError):  # Pillow reads some damaged files, and explains the others.
            pixels = turned(simplejpeg.decode_jpeg(leaf), orientation)
            return Shrunk(pixels, pixels.shape[1], pixels.shape[0], orientation)
    return None
