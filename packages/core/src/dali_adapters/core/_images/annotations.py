"""Move one sample's boxes, points and masks as its crop moves the image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from .._arrays.numpy import held_as
from .formats import file_bytes, is_file, opened
from .geometry import BOX, MIRROR, PLACE, SIZE
from .options import Framing
from .orientation import turned
from .pil import loaded, orientation_of

Crop = NDArray[np.float64]
"""One row of `Crops`."""


def moved_boxes(
    framing: Framing, min_visible: float, crop: Crop, boxes: ArrayLike, *alongside: ArrayLike
) -> list[NDArray[Any]]:
    """The boxes that stay visible, clipped; and their rows of each array alongside."""
    given = _numbers("boxes", boxes)
    if given.shape[1:] != (4,) and given.shape != (0,):
        raise ValueError(f"boxes must have the shape (n, 4), not {given.shape}")
    corners = given.reshape(-1, 2, 2).astype(np.float64)
    extents = corners[:, 1] - corners[:, 0]
    if not (valid := ((extents >= 0) & np.isfinite(extents)).all(1)).all():
        raise ValueError(
            f"boxes must be x0, y0, x1, y1 with x0 <= x1 and y0 <= y1, but one is "
            f"{given[valid.argmin()].tolist()}; convert x, y, width, height in `read`"
        )
    clipped = np.minimum(np.maximum(corners, crop[BOX][:2]), crop[BOX][2:])
    visible = (clipped[:, 1] - clipped[:, 0]).prod(1)
    kept = (visible > 0) & (visible >= min_visible * extents.prod(1))
    moved = _moved(clipped[kept], crop, framing.width)
    if crop[MIRROR]:
        moved[..., 0] = moved[:, ::-1, 0]
    results = [moved.reshape(-1, 4).astype(np.float32)]
    for number, rows in enumerate(map(np.asarray, alongside), 1):
        if rows.shape[:1] != kept.shape:
            raise ValueError(
                f"there are {len(kept)} boxes, but array {number} alongside them has the shape "
                f"{rows.shape}; it needs a row for each box"
            )
        results.append(rows[kept])
    return results


def moved_points(framing: Framing, crop: Crop, points: ArrayLike) -> list[NDArray[Any]]:
    """All points, also those that now lie outside the result; in a list, like the boxes."""
    given = _numbers("points", points)
    result = given.astype(np.float64 if given.dtype == np.float64 else np.float32)
    if given.shape == (0,):
        return [result]
    if given.shape[-1:] < (2,):
        raise ValueError(f"the last axis of points must start with x and y, not be {given.shape}")
    if not np.array_equal(result[..., 2:], given[..., 2:], equal_nan=True):
        raise ValueError("points hold integers that float32 would change; make them float64")
    result[..., :2] = _moved(given[..., :2], crop, framing.width)
    return [result]


def _numbers(name: str, value: ArrayLike) -> NDArray[Any]:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be numbers, not {array.dtype}")
    return array


def _moved(points: NDArray[Any], crop: Crop, width: int) -> NDArray[np.float64]:
    box, place = crop[BOX], crop[PLACE]
    # Divided first, so that an edge of the box lands exactly on the edge of the place.
    shares = (points - box[:2]) / (box[2:] - box[:2])
    moved: NDArray[np.float64] = shares * (place[2:] - place[:2]) + place[:2]
    if crop[MIRROR]:
        moved[..., 0] = width - moved[..., 0]
    return moved


def mask_values(mask: object, upright: bool) -> NDArray[Any]:
    """A mask as an array. A palette image gives its indices, and a bilevel one 0 and 1."""
    if is_file(mask):
        mask = opened(file_bytes(mask))
    if not isinstance(mask, Image.Image):
        return np.asarray(mask)
    if len(mask.getbands()) > 1:
        raise ValueError(
            f"the mask is an {mask.mode} image, but must have one channel or a palette; turn its "
            "colours into class numbers in `read`"
        )
    values = np.asarray(loaded(mask))
    if mask.mode == "1":  # Pillow's True is 255.
        values = values.view(np.uint8) & 1
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return turned(values, orientation_of(mask)) if upright else values


def moved_mask(framing: Framing, fill: float, crop: Crop, mask: object) -> NDArray[Any]:
    """The nearest value of an (H, W) or (n, H, W) mask, for each pixel of the result."""
    values = mask_values(mask, framing.upright)
    _check_mask(values, *map(int, crop[SIZE]))
    left, top, right, bottom = map(int, crop[PLACE])
    columns = _nearest(crop[BOX][::2], right - left, values.shape[-1])
    rows = _nearest(crop[BOX][1::2], bottom - top, values.shape[-2])
    if crop[MIRROR]:
        columns, left, right = columns[::-1], framing.width - right, framing.width - left
    picked: NDArray[Any]
    # Picking columns is the slow step, so it gets as few rows as can be.
    if rows[-1] - rows[0] < len(rows):
        picked = values[..., rows[0] : rows[-1] + 1, :].take(columns, -1).take(rows - rows[0], -2)
    else:
        picked = values.take(rows, -2).take(columns, -1)
    if framing.crop != "fit":
        return picked
    if (padding := held_as(fill, values.dtype)) is None:
        raise ValueError(f"fill={fill!r} does not fit the mask's type, {values.dtype}")
    result = np.full((*values.shape[:-2], framing.height, framing.width), padding)
    result[..., top:bottom, left:right] = picked
    return result


def _check_mask(values: NDArray[Any], width: int, height: int) -> None:
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf":
        raise TypeError(
            "a mask must be the bytes of an image file, a PIL image, or an array (H, W) or "
            f"(n, H, W), not {values.dtype} {values.shape}"
        )
    if values.shape[-2:] != (height, width):
        is_sideways = values.shape[-2:] == (width, height)
        hint = "; if EXIF turns only one of them, pass upright=False" if is_sideways else ""
        raise ValueError(
            f"the mask has the shape {values.shape}, but must end in the image's height and "
            f"width, {(height, width)}{hint}"
        )


def _nearest(span: NDArray[np.float64], count: int, length: int) -> NDArray[np.intp]:
    """The pixels under the centres of `count` equal parts of `span`."""
    first, step = int(span[0]), (span[1] - span[0]) / count
    steps = np.full(count, step)
    steps[0] = span[0] - first + step / 2
    # Added up one by one, as Pillow does, so that a centre on an edge goes the same way.
    return np.minimum(steps.cumsum().astype(np.intp) + first, length - 1)
