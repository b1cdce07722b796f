"""A view's crops and flips as plain data, which pixels, boxes, points and masks all follow.

Each table has a row for each sample, so that a chunk costs hardly more Python than one image.
Boxes are left, top, right and bottom, and the corner of the first pixel is at 0, 0.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .admission import IS_JPEG, ORIGINAL, STORED, Sizes
from .options import Framing

Crops = NDArray[np.float64]
"""The `BOX` of an image of `SIZE` becomes the `PLACE` of the result; then `MIRROR` flips it all."""

Cuts = NDArray[np.float64]
"""The same in stored pixels, with the `WINDOW` that the filter may read. `Cut` in fused.c."""

Regions = NDArray[np.int32]
"""The box of each stored image that is decoded."""

BOX, PLACE, MIRROR = slice(0, 4), slice(4, 8), 8
SIZE = slice(9, 11)
WINDOW = slice(9, 13)


def crops_of(
    framing: Framing,
    sizes: Sizes,
    corners: ArrayLike | None = None,
    extents: ArrayLike | None = None,
    mirrored: ArrayLike = 0,
) -> Crops:
    """The crops of some images. A random one takes drawn corners and extents, each as y and x."""
    size, result = sizes[:, ORIGINAL].astype(np.float64), (framing.width, framing.height)
    crops = np.zeros((len(sizes), SIZE.stop))
    crops[:, SIZE], crops[:, MIRROR] = size, mirrored
    box, place = crops[:, BOX], crops[:, PLACE]
    box[:, 2:], place[:, 2:] = size, result
    if framing.crop == "random":
        box[:, :2] = np.asarray(corners)[:, ::-1]
        box[:, 2:] = box[:, :2] + np.asarray(extents)[:, ::-1]
    elif framing.crop == "center":
        resized = _resized_for_centre(size, framing)
        start = np.round((resized - result) / 2)
        box[:, :2], box[:, 2:] = start * size / resized, (start + result) * size / resized
    elif framing.crop == "fit":
        fitted = np.maximum(np.round(size * (result / size).min(1, keepdims=True)), 1)
        place[:, :2] = (result - fitted) // 2
        place[:, 2:] = place[:, :2] + fitted
    return crops


def _resized_for_centre(size: NDArray[np.float64], framing: Framing) -> NDArray[np.float64]:
    """The size of the image from which torchvision, or for an oblong timm, cuts the middle."""
    # The margin keeps a `crop_pct` such as 224 / 232 from losing a pixel to rounding.
    least = [math.floor(side / framing.crop_pct + 1e-9) for side in (framing.width, framing.height)]
    if least[0] == least[1]:
        return np.asarray(np.floor(least[0] * size / size.min(1, keepdims=True)))
    return np.asarray(np.round(size / (size / least).min(1, keepdims=True)))


def cuts_of(crops: Crops, sizes: Sizes, framing: Framing, bicubic: bool) -> Cuts:
    """Where the crops lie in the images as they are stored.

    A random crop is cut out and then resized. For the others the filter reaches outside the box,
    as if the whole image had been resized.
    """
    cuts = np.empty((len(crops), WINDOW.stop))
    cuts[:, : WINDOW.start] = crops[:, : WINDOW.start]
    box, place, window, stored = cuts[:, BOX], cuts[:, PLACE], cuts[:, WINDOW], sizes[:, STORED]
    both_corners = box.reshape(-1, 2, 2)
    both_corners *= stored[:, None]
    both_corners /= crops[:, None, SIZE]
    reach: NDArray[np.float64] | float = 0.0
    if framing.crop != "random":
        step = (box[:, 2:] - box[:, :2]) / (place[:, 2:] - place[:, :2])
        reach = np.maximum(step, 1) * (2 if bicubic else 1)
    box[:, 2:] = np.minimum(box[:, 2:], stored)
    window[:, :2] = np.maximum(np.floor(box[:, :2] - reach), 0)
    window[:, 2:] = np.minimum(np.ceil(box[:, 2:] + reach), stored)
    return cuts


def regions_of(sizes: Sizes, cuts: list[Cuts]) -> Regions:
    """For a JPEG, the smallest box that holds all of its windows. For pixels, the whole image."""
    regions = np.zeros((len(sizes), 4), np.int32)
    regions[:, 2:] = sizes[:, STORED]
    if cuts:
        windows = np.array([table[:, WINDOW] for table in cuts], np.int32)
        is_jpeg = sizes[:, IS_JPEG, None] != 0
        np.copyto(regions[:, :2], windows[..., :2].min(0), where=is_jpeg)
        np.copyto(regions[:, 2:], windows[..., 2:].max(0), where=is_jpeg)
    return regions


def within(cuts: Cuts, regions: Regions) -> Cuts:
    """The cuts for images of which only these regions were decoded."""
    moved, corners = cuts.copy(), regions[:, [0, 1, 0, 1]]
    moved[:, BOX] -= corners
    moved[:, WINDOW] -= corners
    return moved
