"""PIL images as sample fields."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from .._limits import limits

# An opened image reads its file on first use, and may be in several rows or decoders at once.
_LOCKS = [threading.Lock() for _ in range(61)]


def check_size(width: int, height: int) -> None:
    """Refuse an image that is over the limit."""
    if width * height > limits.max_pixels:
        raise ValueError(
            f"the image has {width} x {height} pixels, over the limit of {limits.max_pixels}; if "
            "that is intended, raise dali_adapters.core.limits.max_pixels"
        )


def loaded(image: Image.Image) -> Image.Image:
    """`image` with its pixels read, after which any number of threads may use it."""
    check_size(*image.size)
    with _LOCKS[id(image) % len(_LOCKS)]:
        image.load()
    return image


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation of a loaded image, from 1 to 8. A damaged block turns nothing."""
    with _LOCKS[id(image) % len(_LOCKS)]:
        try:
            value = image.getexif().get(ExifTags.Base.Orientation)
        except Exception:  # Pillow's parser raises nearly every kind.
            return 1
    return int(value) if value and value in range(1, 9) else 1


def stored_pixels(image: Image.Image) -> NDArray[Any]:
    """HWC pixels as they are stored: not turned upright, and a palette's indices, as masks need."""
    image = loaded(image)
    if image.mode in ("CMYK", "YCbCr"):  # As arrays, these would pass for RGBA or RGB.
        image = image.convert("RGB")
    pixels = np.atleast_3d(np.asarray(image))
    return pixels.view(np.uint8) != 0 if image.mode == "1" else pixels  # Pillow's True is 255.
