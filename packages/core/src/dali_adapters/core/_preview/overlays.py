"""Find a batch's boxes and masks, and draw them over its pictures."""

import colorsys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

BOX_NAMES = ("boxes", "bboxes")
MASK_NAMES = ("mask", "masks")

Choice = str | Literal[False] | None
Font = ImageFont.ImageFont | ImageFont.FreeTypeFont

_OPACITY = 0.5
_HUE_STEP = 0.618  # The golden ratio keeps any run of hues far apart.


def rows_of(fields: Mapping[str, Any], name: str) -> list[NDArray[Any]] | None:
    """The rows of a field of arrays, without their padding."""
    values, lengths = fields.get(f"{name}.values"), fields.get(f"{name}.lengths")
    if values is not None and lengths is not None:
        rows = zip(values, lengths, strict=True)
        return [row[tuple(map(slice, np.ravel(length)))] for row, length in rows]
    field = fields.get(name, ())
    return list(field) if len(field) and isinstance(field[0], np.ndarray) else None


def fields_called(fields: Iterable[str], names: Sequence[str]) -> list[str]:
    """The fields, padded or not, whose last name is one of `names`."""
    stems = (name.removesuffix(".values") for name in fields)
    return [stem for stem in stems if stem.rpartition(".")[2] in names]


def find_boxes(fields: Mapping[str, Any], choice: Choice, count: int) -> list[NDArray[Any]]:
    """The boxes of each of `count` images, or an empty list."""
    for name in _candidates(fields, choice, BOX_NAMES):
        rows = rows_of(fields, name) or []
        if len(rows) == count and all(row.shape[-1:] == (4,) or not row.size for row in rows):
            return [row.reshape(-1, 4).astype(float) for row in rows]
    if choice:
        raise ValueError(f"field {choice!r} holds no boxes of shape (n, 4) for each image")
    return []


def find_masks(
    fields: Mapping[str, Any], choice: Choice, pictures: Sequence[Image.Image]
) -> list[NDArray[Any]]:
    """The masks of each picture as ``(n, H, W)``, or an empty list."""
    for name in _candidates(fields, choice, MASK_NAMES):
        rows = rows_of(fields, name) or []
        if len(rows) < len(pictures) or rows[0].ndim not in (2, 3):
            continue
        stacks = list(map(_stack, rows, pictures))
        for row, stack, picture in zip(rows, stacks, pictures, strict=False):
            if stack.shape[1:] != (picture.height, picture.width):
                warnings.warn(
                    f"field {name!r} is not drawn, as a mask of shape {row.shape} does not fit "
                    f"its image of height {picture.height} and width {picture.width}",
                    stacklevel=3,
                )
                return []
        return stacks
    if choice:
        raise ValueError(
            f"field {choice!r} holds no mask of shape (H, W) or (n, H, W) for each image"
        )
    return []


def tinted(picture: Image.Image, masks: NDArray[Any]) -> Image.Image:
    """`picture` with a colour over each object, or over each class but 0."""
    pixels = np.array(picture)
    for number, mask in enumerate(np.rint(np.nan_to_num(masks.astype(np.float32))).astype(int)):
        for value in np.unique(mask[mask != 0]).tolist():
            inside, colour = mask == value, np.array(_colour(number + value - 1))
            pixels[inside] = np.rint(pixels[inside] * (1 - _OPACITY) + colour * _OPACITY)
    return Image.fromarray(pixels)


def draw_boxes(tile: Image.Image, boxes: NDArray[Any], names: Sequence[str], font: Font) -> None:
    """Outline `boxes`, which are in the tile's pixels, and write `names` in their corners."""
    draw = ImageDraw.Draw(tile)
    for number, box in enumerate(boxes):
        # Rows of zeros or of -1 are padding.
        if not (np.isfinite(box).all() and box[0] < box[2] and box[1] < box[3]):
            continue
        left, top, right, bottom = np.rint(box.clip(-1, max(tile.size) + 1)).astype(int).tolist()
        if number < len(names):
            corner = max(left, 0) + 2, max(top, 0)
            draw.text(corner, names[number], "white", font, stroke_width=1, stroke_fill="black")
        outline = left, top, max(right - 1, left), max(bottom - 1, top)
        draw.rectangle(outline, outline=_colour(number))


def _candidates(fields: Mapping[str, Any], choice: Choice, names: Sequence[str]) -> list[str]:
    return fields_called(fields, names) if choice is None else [choice] if choice else []


def _stack(mask: NDArray[Any], picture: Image.Image) -> NDArray[Any]:
    size = picture.height, picture.width
    if not mask.size:
        return mask.reshape(0, *size)
    return mask.reshape(1, *size) if mask.shape in (size, (*size, 1)) else mask


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _HUE_STEP % 1, 0.85, 1))
