"""Which columns DALI can take, and in what form."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..._arrays.structure import StructureError, describe
from ..._collate.batch import Column, Ragged
from ..._errors import GraphFailure
from ..._images.pil import stored_pixels
from ..._images.shrunk import Shrunk
from ..internals.pipelines import Feed

_BYTES = (bytes, bytearray, memoryview)
_FILE = np.dtype(np.uint8), 1
_IMAGE_OBJECTS = (Image.Image, Shrunk)


def dali_has(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is one of DALI's types."""
    is_extension = dtype.isbuiltin == 2  # Such as bfloat16.
    return dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8 and not is_extension


def enters_graph(column: Column) -> bool:
    """Whether the graph sees `column` as a DataNode."""
    return isinstance(column, (np.ndarray, Ragged)) or any(
        isinstance(leaf, (*_BYTES, *_IMAGE_OBJECTS)) for leaf in column
    )


def has_image_objects(column: Column) -> bool:
    """Whether `column` would lose palettes, orientations or original sizes by entering DALI."""
    return type(column) is list and any(isinstance(leaf, _IMAGE_OBJECTS) for leaf in column)


def layout_of(column: Column) -> str | None:
    """The layout of `column` in DALI, where its type tells."""
    return "HWC" if type(column) is list and isinstance(column[0], Image.Image) else None


def feedable(name: str, column: Column) -> Feed:
    """`column` in a form that DALI takes."""
    if type(column) is list and set(map(type, column)) == {bytes}:
        return column
    if not isinstance(column, (np.ndarray, Ragged)):
        if Shrunk in map(type, column):  # Its boxes and masks would no longer fit it.
            raise TypeError(
                f"{describe(name)} holds images from a cache, which only `vision` takes; pass it "
                "to vision.decode or vision.view before any other operator"
            )
        try:
            column = [_as_array(name, leaf) for leaf in column]
        except Exception as error:
            raise GraphFailure(error) from None
        if forms := mixed_forms(column):
            raise StructureError(
                f"{describe(name)} is {forms} within one batch; convert its images to one mode in "
                "`read`"
            )
    rows: Feed = column
    if not dali_has(dtype := form_of(rows[0])[0]):
        raise TypeError(
            f"{describe(name)} is {dtype}, which DALI's operators do not take; convert it in "
            "`read`, or return it from `graph` untouched"
        )
    return rows


def form_of(row: NDArray[Any] | bytes | bytearray) -> tuple[np.dtype[Any], int]:
    """The type and rank of a row of what `feedable` gives."""
    return _FILE if isinstance(row, (bytes, bytearray)) else (row.dtype, row.ndim)


def mixed_forms(rows: Iterable[NDArray[Any]]) -> str | None:
    """The ranks and types of `rows` in words, if they are not all alike."""
    forms = {(row.ndim, row.dtype) for row in rows}
    return " and ".join(sorted(f"{n}-D {dtype}" for n, dtype in forms)) if len(forms) > 1 else None


def _as_array(name: str, leaf: object) -> NDArray[Any]:
    if isinstance(leaf, _BYTES):
        return np.frombuffer(leaf, np.uint8)
    if isinstance(leaf, Image.Image):
        return stored_pixels(leaf)
    raise TypeError(
        f"{describe(name)} is a {type(leaf).__name__}, but `graph` works on it as bytes or an image"
    )
