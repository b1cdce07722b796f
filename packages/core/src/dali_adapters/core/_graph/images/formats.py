"""Vet an image from its header, and bring it into a form that DALI decodes as Pillow would."""

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ..._limits import limits

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_FRAMES = {0xC0, 0xC1, 0xC2}  # Baseline, extended and progressive.
_JPEG_SCAN = 0xDA
_CHANNELS = ((1,), (3,), (4,))

Encoded = NDArray[np.uint8]


def admitted(leaf: Any) -> Encoded:
    """An ordinary, whole JPEG as it is, for DALI's cropped decode; all else by way of Pillow."""
    if isinstance(leaf, np.ndarray) and leaf.dtype == np.uint8 and leaf.shape[2:] in _CHANNELS:
        leaf = Image.fromarray(leaf[..., 0] if leaf.shape[2] == 1 else leaf)
    if not isinstance(leaf, Image.Image):
        leaf = _bytes(leaf)
        if size := _whole_jpeg_size(leaf):
            _check_size(*size)
            return np.frombuffer(leaf, np.uint8)
    return through_pillow(leaf)


def through_pillow(leaf: Any) -> Encoded:
    """The upright RGB pixels of the first frame, as an uncompressed PPM."""
    image = leaf if isinstance(leaf, Image.Image) else _open(_bytes(leaf))
    _check_size(*image.size)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them.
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
        _check_size(*struct.unpack_from(">II", data, 16))
    try:
        return Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError(f"it is not an image in a known format; it starts {data[:16]!r}") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"{error} That limit is twice PIL.Image.MAX_IMAGE_PIXELS.") from None


def _check_size(width: int, height: int) -> None:
    if width * height > limits.max_pixels:
        raise ValueError(
            f"the image has {width} x {height} pixels, over the limit of {limits.max_pixels}; if "
            "that is intended, raise dali_adapters.core.limits.max_pixels"
        )


def _whole_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """The size of an 8-bit JPEG that is not cut short; None for anything else.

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
        if marker in _JPEG_FRAMES and size is None and bits == 8 and width and height:
            size = width, height
        at += 2 + length
    return None
