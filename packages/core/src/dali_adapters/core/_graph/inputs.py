"""Which columns DALI can take, and in what form."""

from typing import Any

import numpy as np
from PIL import Image

from .._collate.batch import Column, Ragged
from .._collate.structure import describe
from .._errors import GraphFailure

_BYTES = (bytes, bytearray, memoryview)


def enters_graph(column: Column) -> bool:
    """Whether the graph sees `column` as a DataNode."""
    return isinstance(column, (np.ndarray, Ragged)) or any(
        isinstance(leaf, (*_BYTES, Image.Image)) for leaf in column
    )


def layout_of(column: Column) -> str | None:
    """The layout of `column` in DALI, where its type tells."""
    return "HWC" if type(column) is list and isinstance(column[0], Image.Image) else None


def feedable(name: str, column: Column) -> Any:
    """`column` as an array, or as a list of arrays."""
    if isinstance(column, np.ndarray):
        return column
    try:
        return [_feedable_leaf(name, leaf) for leaf in column]
    except Exception as error:
        raise GraphFailure(error) from None


def _feedable_leaf(name: str, leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf
    if isinstance(leaf, _BYTES):
        return np.frombuffer(leaf, np.uint8)
    if isinstance(leaf, Image.Image):
        # As arrays, these modes would pass for gray or RGBA.
        image = leaf.convert("RGB") if leaf.mode in ("CMYK", "YCbCr") else leaf
        return np.atleast_3d(np.asarray(image))
    raise TypeError(
        f"{describe(name)} is a {type(leaf).__name__}, but `graph` works on it as bytes or an image"
    )
