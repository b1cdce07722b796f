"""Vet an image from its header, and bring it into a form that DALI decodes as Pillow would."""

import io
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .pil import check_size, loaded

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_FRAMES = {0xC0, 0xC1, 0xC2}  # Baseline, extended and progressive.
_JPEG_SCAN = 0xDA
_JPEG_METADATA = 0xE1
_CHANNELS = ((), (1,), (3,), (4,))
_WIDENED = {("I", "PNG"), ("I", "PPM")}  # Pillow may hold their 16 bits in 32.
_TURNED_IN_XMP = re.compile(rb'tiff:Orientation(="|>)[2-8]')  # DALI reads only EXIF.

Encoded = NDArray[np.uint8]


def admitted(leaf: Any) -> Encoded:
    """An ordinary, whole JPEG as it is, for DALI's cropped decode; all else by way of Pillow."""
    is_pixels = isinstance(leaf, np.ndarray) and leaf.ndim > 1 and leaf.shape[2:] in _CHANNELS
    if is_pixels and leaf.dtype == np.uint8:
        leaf = Image.fromarray(leaf[..., 0] if leaf.shape[2:] == (1,) else leaf)
    if not isinstance(leaf, Image.Image):
        leaf = _bytes(leaf)
        if size := _whole_jpeg_size(leaf):
            check_size(*size)
            return np.frombuffer(leaf, np.uint8)
    return through_pillow(leaf)


def through_pillow(leaf: Any) -> Encoded:
    """The upright RGB pixels of the first frame, as an uncompressed PPM."""
    image = loaded(leaf if isinstance(leaf, Image.Image) else _open(_bytes(leaf)))
    has_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) in _WIDENED
    image = ImageOps.exif_transpose(image)
    if has_16_bits:  # Pillow's own conversion would clip them, not scale them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")  # Straight to RGB, a palette with transparency warns.
    pixels = image.convert("RGB").tobytes()
    return np.frombuffer(b"P6\n%d %d\n255\n" % image.size + pixels, np.uint8)


def _bytes(leaf: Any) -> bytes:
    if isinstance(leaf, (bytes, bytearray, memoryview)):
        return bytes(leaf)
    if isinstance(leaf, np.ndarray) and leaf.ndim == 1 and leaf.dtype == np.uint8:
        return leaf.tobytes()
    found = f"{leaf.dtype} {leaf.shape}" if isinstance(leaf, np.ndarray) else type(leaf).__name__
    raise TypeError(
        "vision.decode takes the bytes of an image file, a PIL image or uint8 HWC pixels, but was "
        f"given {found}"
    )


def _open(data: bytes) -> Image.Image:
    if not data:
        raise ValueError("the file is empty")
    if data.startswith(_PNG) and data[12:16] == b"IHDR" and len(data) >= 24:
        check_size(*struct.unpack_from(">II", data, 16))
    try:
        return Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError(f"it is not an image in a known format; it starts {data[:16]!r}") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"{error} That limit is twice PIL.Image.MAX_IMAGE_PIXELS.") from None


def _whole_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """The size of an 8-bit JPEG that is whole and that DALI turns upright; None for anything else.

    A cropped decode may stop before the missing part, and so would accept a truncated file in
    one epoch and refuse it in the next.
    """
    if not data.startswith(_JPEG_START):
        return None
    at, size = 2, None
    while at + 9 <= len(data) and data[at] == 0xFF:
        marker, length, bits, height, width = struct.unpack_from(">xBHBHH", data, at)
        if marker == _JPEG_SCAN:
            return size if data.rfind(_JPEG_END) > at else None
        if marker == _JPEG_METADATA and _TURNED_IN_XMP.search(data, at, at + 2 + length):
            return None
        if marker in _JPEG_FRAMES and size is None and bits == 8 and width and height:
            size = width, height
        at += 2 + length
    return None
