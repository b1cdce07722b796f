"""Decode anything that holds an image, with Pillow."""

import io
import struct

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from .headers import jpeg_headers
from .orientation import FIRST_SIDEWAYS, turned, turned_back
from .pil import check_size, loaded, orientation_of
from .shrunk import Pixels, Shrunk

_PNG = b"\x89PNG\r\n\x1a\n"
_CHANNELS = ((), (1,), (3,), (4,))
_WIDENED = {("I", "PNG"), ("I", "PPM")}  # Pillow may hold their 16 bits in 32.
_DIMMEST_FLOAT = 16  # If none is brighter, they are more likely shares of 1 than levels.


def decoded(leaf: object) -> Shrunk:
    """The upright pixels of a file's first frame, a PIL image or an array, at their full size."""
    if isinstance(leaf, Shrunk):
        return Shrunk(np.asarray(leaf), leaf.width, leaf.height, leaf.orientation)
    if isinstance(leaf, np.ndarray) and leaf.dtype == np.uint8 and leaf.ndim > 1:
        pixels, orientation = _rgb(leaf), 1
    else:
        image = loaded(leaf if isinstance(leaf, Image.Image) else opened(file_bytes(leaf)))
        orientation = orientation_of(image)
        pixels = turned(_rgb(_levels(image)), orientation)
    return Shrunk(pixels, pixels.shape[1], pixels.shape[0], orientation)


def pixels_of(leaf: object, upright: bool) -> Pixels:
    """Likewise, but only the pixels, and upright only on request."""
    image = decoded(leaf)
    return np.asarray(image) if upright else turned_back(np.asarray(image), image.orientation)


def original_size(image: Shrunk, upright: bool) -> tuple[int, int]:
    """The width and height of the image from which this one was made."""
    swap = not upright and image.orientation >= FIRST_SIDEWAYS
    return (image.height, image.width) if swap else (image.width, image.height)


def is_file(leaf: object) -> bool:
    """Whether `leaf` has a form in which the bytes of a file come."""
    if isinstance(leaf, np.ndarray):
        return leaf.ndim == 1 and leaf.dtype == np.uint8
    return isinstance(leaf, (bytes, bytearray, memoryview))


def file_bytes(leaf: object) -> bytes:
    """The bytes of a file, or an error that says what images may be."""
    if not is_file(leaf):
        raise _no_image(leaf)
    return bytes(leaf)  # type: ignore[call-overload, no-any-return]


def opened(data: bytes) -> Image.Image:
    """An image file of which only the header has been read."""
    if not data:
        raise ValueError("the file is empty")
    if data.startswith(_PNG) and data[12:16] == b"IHDR" and len(data) >= 24:
        check_size(*struct.unpack_from(">II", data, 16))
    # Image.open would apply Pillow's limit on pixels, which is lower than ours.
    is_ordinary_jpeg = data.startswith(b"\xff\xd8") and jpeg_headers([data]).any()
    try:
        return (JpegImageFile if is_ordinary_jpeg else Image.open)(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError(f"it is not an image in a known format; it starts {data[:16]!r}") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"{error} That limit is twice PIL.Image.MAX_IMAGE_PIXELS.") from None


def _levels(image: Image.Image) -> Pixels:
    """Gray or colour in 8 bits. Pillow's own conversion would clip wider values."""
    if image.mode.startswith("I;16") or (image.mode, image.format) in _WIDENED:
        return np.asarray(np.asarray(image).clip(0, 65535) >> 8, np.uint8)
    if image.mode in ("I", "F"):
        values = np.asarray(image)
        low, high = values.min(), values.max()
        if not 0 <= low <= high <= 255 or (image.mode == "F" and 0 < high < _DIMMEST_FLOAT):
            raise ValueError(
                f"its pixels are {values.dtype} from {low:g} to {high:g}, and the file does not "
                "say which is white; convert them to uint8 in `read`"
            )
        return values.astype(np.uint8)
    if image.mode == "P":
        image = image.convert("RGBA")  # Straight to RGB, a palette with transparency warns.
    return np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB"))


def _rgb(pixels: Pixels) -> Pixels:
    if pixels.shape[2:] not in _CHANNELS or not pixels.size:
        raise _no_image(pixels)
    height, width = pixels.shape[:2]
    check_size(width, height)
    if pixels.shape[2:] in ((), (1,)):
        return np.broadcast_to(np.atleast_3d(pixels), (height, width, 3))
    return pixels[..., :3]


def _no_image(leaf: object) -> TypeError:
    found = f"{leaf.dtype} {leaf.shape}" if isinstance(leaf, np.ndarray) else type(leaf).__name__
    return TypeError(
        "vision takes the bytes of an image file, a PIL image or uint8 HWC pixels, but was given "
        f"{found}"
    )
