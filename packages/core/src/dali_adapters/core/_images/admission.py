"""Find the sizes of a chunk of images, and decode those that the fast decoders must not get."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .formats import file_bytes, is_file, original_size, pixels_of
from .headers import jpeg_headers
from .orientation import FIRST_SIDEWAYS
from .pil import check_size
from .shrunk import Shrunk, Stored

Sizes = NDArray[np.int32]
"""A row for each image, with the columns below. Sizes are width and height."""

ORIGINAL, STORED, IS_JPEG = slice(0, 2), slice(2, 4), 4


class Admitted(NamedTuple):
    """Images that are ready to be cropped."""

    data: list[Stored]
    """An ordinary, whole JPEG as it is, so that a crop can be decoded alone; all else as pixels."""

    sizes: Sizes


def admit(leaves: Sequence[object], upright: bool) -> Admitted:
    """Vet images. Those that are JPEG bytes or RGB pixels already are not copied."""
    data = [leaf if type(leaf) is bytes else _content(leaf, upright) for leaf in leaves]
    headers = jpeg_headers(data)
    sizes = np.empty((len(data), IS_JPEG + 1), np.int32)
    sideways = headers[:, 2:] >= FIRST_SIDEWAYS
    sizes[:, STORED] = np.where(sideways & upright, headers[:, 1::-1], headers[:, :2])
    sizes[:, IS_JPEG] = headers[:, 0] > 0
    check_size(*sizes[sizes[:, STORED].prod(1, np.int64).argmax(), STORED].tolist())

    if others := np.flatnonzero(sizes[:, IS_JPEG] == 0).tolist():
        shapes = []
        for row in others:
            content = data[row]
            pixels = data[row] = pixels_of(content, upright) if type(content) is bytes else content
            shapes.append(pixels.shape[1::-1])  # type: ignore[union-attr]
        sizes[others, STORED] = shapes

    sizes[:, ORIGINAL] = sizes[:, STORED]
    if shrunk := {n: original_size(x, upright) for n, x in enumerate(leaves) if type(x) is Shrunk}:
        sizes[list(shrunk), ORIGINAL] = list(shrunk.values())
    return Admitted(data, sizes)


def needs_decoding(leaves: Sequence[object]) -> bool:
    """Whether `admit` would have to decode or convert any of these."""
    kinds = set(map(type, leaves))
    if kinds == {bytes}:
        return not jpeg_headers(leaves).all()
    return not all(type(x) is Shrunk and isinstance(x.data, bytes | np.ndarray) for x in leaves)


def _content(leaf: object, upright: bool) -> Stored:
    if type(leaf) is Shrunk and (upright or leaf.orientation == 1):
        return leaf.data
    return file_bytes(leaf) if is_file(leaf) else pixels_of(leaf, upright)
