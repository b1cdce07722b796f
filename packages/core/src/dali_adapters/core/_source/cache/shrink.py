"""Bring an image into the form in which it is kept."""

import io
from typing import Any

import numpy as np
from PIL import Image

from ..._images.formats import decoded
from ..._images.resample import resized
from ..._images.shrunk import Shrunk

_LONGEST_JPEG_SIDE = 65_500


def shrink(leaf: Any, short_side: int | None, quality: int | None) -> Shrunk:
    """Whatever `vision` takes as an image, with the errors that `vision` gives."""
    image = decoded(leaf)
    pixels = np.asarray(image)
    height, width = pixels.shape[:2]
    if short_side is not None and (short := min(height, width)) > short_side:
        height, width = ((side * short_side + short // 2) // short for side in (height, width))
        pixels = resized(pixels, height, width)
    if quality is None or max(height, width) > _LONGEST_JPEG_SIDE:
        return Shrunk(pixels, image.width, image.height, image.orientation)
    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=quality)
    return Shrunk(jpeg.getvalue(), image.width, image.height, image.orientation)
