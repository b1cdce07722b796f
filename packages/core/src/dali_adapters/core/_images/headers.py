"""Find the ordinary JPEG files in a chunk, which any decoder reads as Pillow does.

Those are 8-bit, gray or YCbCr in a common sampling, turned by nothing but a regular EXIF block,
and whole. A cropped decode may stop before a missing part, and so would accept a truncated file
in one epoch and refuse it in the next.
"""

import ctypes
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._native import library

_SOURCE = Path(__file__).with_name("headers.c")

_FRAMES = range(0xC0, 0xC3)  # Baseline, extended and progressive.
_NO_SEGMENTS = {*range(0xC0), *range(0xD0, 0xDA)}  # Reserved, or without a length.
_SCAN, _METADATA, _ADOBE = 0xDA, 0xE1, 0xEE
_LUMA = rb"\x01[\x11\x21\x12\x22\x41]."
# Bits, height, width, the number of components, and for each its name, sampling and table.
_ORDINARY_FRAME = re.compile(
    rb"\x08....(\x01%b|\x03%b\x02\x11.\x03\x11.)" % (_LUMA, _LUMA),
    re.DOTALL,
)
_BYTE_ORDERS = {b"MM\0*": ">", b"II*\0": "<"}
_ORIENTATION_TAG, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12
_WIDTHS = dict(enumerate([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8]))  # By TIFF type.
_TURNED_IN_XMP = re.compile(rb'tiff:Orientation(="|>)[2-8]')  # DALI reads only EXIF.
_NONE = 0, 0, 0


def jpeg_headers(leaves: Sequence[object]) -> NDArray[np.int32]:
    """For each leaf, the stored width and height and the EXIF orientation, from 1 to 8.

    The row is all zeros unless the leaf is a `bytes` object with an ordinary JPEG file.
    """
    files = [leaf if type(leaf) is bytes else b"" for leaf in leaves]
    count, compiled = len(files), library(_SOURCE, keeps_gil=True)
    if compiled is None:
        return np.array(list(map(_header, files)), np.int32).reshape(count, 3)
    headers = np.empty((count, 3), np.int32)
    compiled.jpeg_headers(ctypes.py_object(files), ctypes.c_int64(count), headers.ctypes)
    return headers


def _header(data: bytes) -> tuple[int, int, int]:
    at, width, height, orientation = 2, 0, 0, 0
    is_gray, is_ycbcr = False, True
    while data.startswith(b"\xff\xd8") and at + 4 <= len(data) and data[at] == 0xFF:
        marker, length = struct.unpack_from(">xBH", data, at)
        start, at = at + 4, at + 2 + length
        if not start <= at < len(data) or marker in _NO_SEGMENTS:
            break
        if marker == _SCAN:
            is_known = width and (is_gray or is_ycbcr)
            is_whole = data.rfind(b"\xff\xd9") >= at
            return (width, height, orientation or 1) if is_known and is_whole else _NONE
        if marker == _METADATA and data.startswith(b"Exif\0\0", start, at):
            if orientation or not (orientation := _exif_orientation(data[start + 6 : at])):
                break
        elif marker == _METADATA and _TURNED_IN_XMP.search(data, start, at):
            break
        elif marker == _ADOBE and at - start >= 12 and data.startswith(b"Adobe", start):
            is_ycbcr = is_ycbcr and data[start + 11] == 1
        elif marker in _FRAMES:
            if width or not _ORDINARY_FRAME.fullmatch(data, start, at):
                break
            height, width, channels = struct.unpack_from(">xHHB", data, start)
            is_gray = channels == 1
            if not (height and width):
                break
    return _NONE


def _exif_orientation(tiff: bytes) -> int:
    """From 1 to 8; or 0 if the block is irregular, as decoders then disagree."""
    order = _BYTE_ORDERS.get(tiff[:4])
    if order is None or len(tiff) < 8:
        return 0
    start = struct.unpack_from(order + "I", tiff, 4)[0] + 2
    if start > len(tiff):
        return 0
    end = start + _ENTRY_BYTES * struct.unpack_from(order + "H", tiff, start - 2)[0]
    if end > len(tiff):
        return 0
    # Pillow gives up at a value that lies outside the block, and so misses the entries after it.
    for kind, count, offset in struct.iter_unpack(order + "xxHII", tiff[start:end]):
        if (length := _WIDTHS.get(kind, 0) * count) > 4 and offset + length > len(tiff):
            return 0
    entries = struct.iter_unpack(order + "HHIHxx", tiff[start:end])
    found = [entry[1:] for entry in entries if entry[0] == _ORIENTATION_TAG]
    return next((n for n in range(1, 9) if found == [(_SHORT, 1, n)]), 0) if found else 1
