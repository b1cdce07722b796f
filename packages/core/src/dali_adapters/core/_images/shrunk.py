"""An image that is stored smaller than it was."""

import io
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
"""RGB pixels as HWC, with any strides."""


class Promised(Protocol):
    """Pixels that are made when they are needed."""

    shape: tuple[int, int, int]

    def __array__(self) -> Pixels: ...


Stored = Pixels | Promised | bytes


class Shrunk:
    """An upright image, and the size of its original, in whose coordinates `vision` works.

    Nothing changes one, so batches share it and its memory. `numpy.asarray` gives its pixels.

    Attributes:
        data: Its pixels, or the bytes of a JPEG file without EXIF.
        width: That of the upright original.
        height: Likewise.
        orientation: The EXIF orientation by which the original was turned upright.
    """

    # Not a dataclass, which collation would take apart.
    __slots__ = ("data", "height", "orientation", "width")

    def __init__(self, data: Stored, width: int, height: int, orientation: int = 1) -> None:
        self.data = data
        self.width = width
        self.height = height
        self.orientation = orientation

    def __repr__(self) -> str:
        form = "a JPEG" if isinstance(self.data, bytes) else "pixels"
        return f"<image of {self.width} x {self.height}, stored as {form}>"

    def __reduce__(self) -> tuple[type["Shrunk"], tuple[Stored, int, int, int]]:
        return Shrunk, (self.data, self.width, self.height, self.orientation)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        image = Image.open(io.BytesIO(self.data)) if isinstance(self.data, bytes) else self.data
        return np.array(image, dtype) if copy else np.asarray(image, dtype)
