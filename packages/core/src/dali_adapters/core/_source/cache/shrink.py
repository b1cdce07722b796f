"""Bring an image into the form in which it is kept."""

from contextlib import suppress

import numpy as np
import simplejpeg

from ..._images.formats import decoded
from ..._images.headers import jpeg_headers
from ..._images.orientation import turned
from ..._images.pil import check_size
from ..._images.resample import resized
from ..._images.shrunk import Shrunk

_LONGEST_JPEG_SIDE = 65_500


def shrink(leaf: object, short_side: int | None, quality: int | None) -> Shrunk:
    """Whatever `vision` takes as an image, with the errors that `vision` gives."""
    image = _ordinary_jpeg(leaf) or decoded(leaf)
    pixels = np.asarray(image)
    height, width = pixels.shape[:2]
    if short_side is not None and (short := min(height, width)) > short_side:
        height, width = ((side * short_side + short // 2) // short for side in (height, width))
        pixels = resized(pixels, height, width)
    if quality is None or max(height, width) > _LONGEST_JPEG_SIDE:
        return Shrunk(pixels, image.width, image.height, image.orientation)
    jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")
    return Shrunk(jpeg, image.width, image.height, image.orientation)


def _ordinary_jpeg(leaf: object) -> Shrunk | None:
    """The pixels that Pillow would give, which holds the GIL for a quarter of its time."""
    [[width, height, orientation]] = jpeg_headers([leaf]).tolist()
    if width:
        check_size(width, height)
        with suppress(ValueError):  # Pillow reads some damaged files, and explains the others.
            pixels = turned(simplejpeg.decode_jpeg(leaf), orientation)
            return Shrunk(pixels, pixels.shape[1], pixels.shape[0], orientation)
    return None
