"""Turn segmentations into pixels, which pycocotools defines."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TRIANGLE = 6  # Coordinates. pycocotools would take a first polygon of four for a box.
_REACH = 100  # Times the image's longer side.


def require_pycocotools() -> None:
    """Say what to install, if masks cannot be drawn."""
    if find_spec("pycocotools") is None:
        raise ImportError(
            'masks=True needs pycocotools, which is not installed; install the "coco" extra: '
            'pip install "dali-adapters[coco]"'
        )


def draw_masks(segmentations: Sequence[Any], width: int, height: int) -> NDArray[np.uint8]:
    """Ones inside each object and zeros outside it, as ``(objects, height, width)``."""
    from pycocotools import mask as runs

    masks = np.zeros((len(segmentations), height, width), np.uint8)
    for mask, given in zip(masks, segmentations, strict=True):
        if isinstance(given, dict):
            _check_runs(given, width, height)
            is_listed = isinstance(given["counts"], list)
            encoded = runs.frPyObjects(given, height, width) if is_listed else given
        elif polygons := _polygons(given, max(width, height)):
            encoded = runs.merge(runs.frPyObjects(polygons, height, width))
        else:
            continue
        # Only the part that holds the object is turned from columns into rows, which is slow.
        left, top, across, down = runs.toBbox(encoded).astype(int)
        part = slice(top, top + down), slice(left, left + across)
        mask[part] = runs.decode(encoded)[part]
    return masks


def _polygons(given: Sequence[Any], side: int) -> list[list[float]]:
    """Those with an area. pycocotools walks along each edge, and crashes on one without end."""
    # One polygon as a list of its corners would read as several that draw nothing.
    is_corners = len(given) > 2 and all(_is_flat(each) and len(each) == 2 for each in given)
    for polygon in given:
        if is_corners or not _is_flat(polygon):
            raise ValueError(
                f"a segmentation must be polygons as [[x, y, x, y, ...], ...], not {given!r:.80}"
            )
        if not (np.abs(polygon) <= _REACH * side).all():
            raise ValueError(f"a polygon has a corner far outside the image: {polygon!r:.80}")
    return [polygon for polygon in given if len(polygon) >= _TRIANGLE]


def _is_flat(polygon: object) -> bool:
    if not isinstance(polygon, list) or len(polygon) % 2:
        return False
    return all(isinstance(number, (int, float)) for number in polygon)


def _check_runs(given: dict[str, Any], width: int, height: int) -> None:
    if not given.keys() >= {"size", "counts"}:
        raise ValueError(f'a mask of runs needs "size" and "counts", but has {list(given)}')
    if given["size"] != [height, width]:
        raise ValueError(
            f"a mask has the height and width {given['size']}, but the image has {[height, width]}"
        )
    # pycocotools would leave the pixels after the last run as it found their memory.
    counts = given["counts"] if isinstance(given["counts"], list) else _unpacked(given["counts"])
    if (total := sum(counts)) != width * height:
        raise ValueError(f"a mask's runs cover {total} pixels, but the image has {width * height}")
    if min(counts) < 0:
        raise ValueError(f"a mask has a run of {min(counts)} pixels")


def _unpacked(text: str) -> list[int]:
    """Signed numbers in groups of five bits. From the fourth on, each adds to the last but one."""
    counts: list[int] = []
    value = shift = 0
    for code in text.encode():
        group = code - ord("0")
        value, shift = value | (group & 0x1F) << shift, shift + 5
        if not group & 0x20:
            value -= (group & 0x10) << (shift - 4)
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    return counts
