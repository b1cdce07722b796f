"""Draw a batch as a labelled sheet of pictures."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .._arrays.host import is_array_type, to_numpy
from .._arrays.structure import Structure
from . import overlays

_CHANNELS = (3, 1, 4)
_LABEL_NAMES = ("label", "labels", "target", "targets")
_LEAST_TILE, _MOST_TILE = 96, 256
_MOST_NAMES = 1000
_GAP, _CAPTION, _FONT_SIZE = 6, 20, 13


def preview(
    batch: Any,
    *,
    classes: Sequence[str] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    field: str | None = None,
    layout: Literal["HWC", "CHW"] | None = None,
    boxes: str | Literal[False] | None = None,
    masks: str | Literal[False] | None = None,
    limit: int = 32,
    columns: int = 8,
) -> Image.Image:
    """A sheet of the images in `batch`, with their labels, boxes and masks, for a notebook.

    Args:
        batch: A batch of any framework, on any device, or its images alone.
        classes: The names of the labels, such as a source's `classes`.
        mean: What was subtracted, in units of 0 to 1. Without `mean` and `std`, normalised
            images are stretched to fill the range, which gives only roughly the right colours.
        std: What was divided by, likewise.
        field: The dotted name of the images in `batch`; by default, the first that look like any.
        layout: The order of an image's axes, where its shape does not tell.
        boxes: The dotted name of the boxes, which are x0 y0 x1 y1 in pixels; by default, a field
            called "boxes" or "bboxes". False draws none.
        masks: Likewise for the masks, each (H, W) with a class for each pixel or (n, H, W) with
            a plane for each object; by default, a field called "mask" or "masks".
        limit: The most images to draw.
        columns: The most images in a row.
    """
    if limit < 1 or columns < 1:
        raise ValueError(f"limit and columns must be 1 or more, not {limit} and {columns}")
    if layout not in (None, "HWC", "CHW"):
        raise ValueError(f'layout must be "HWC" or "CHW", not {layout!r}')
    fields = _fields(batch)
    field = _image_field(fields, field)
    images = [_channels_last(image, layout) for image in fields[field][:limit]]
    pictures = _pictures(images, mean, std)
    found = overlays.find_masks(
        fields, False if masks is None and _is_mask(field) else masks, pictures
    )
    tiles = _tiles(list(map(overlays.tinted, pictures, found)) or pictures)
    names, font = [_names(label, classes) for label in _labels(fields, field)[:limit]], _font()
    all_boxes = overlays.find_boxes(fields, boxes, len(fields[field]))
    for number, (picture, tile, own) in enumerate(zip(pictures, tiles, all_boxes, strict=False)):
        tags = names[number] if names and len(names[number]) == len(own) else []
        overlays.draw_boxes(tile, own * np.tile(np.divide(tile.size, picture.size), 2), tags, font)
    return _sheet(tiles, [", ".join(each[:16]) for each in names], columns, font)


def _fields(batch: Any) -> dict[str, Any]:
    """Each field of `batch` that has rows, on the host: an array, or a list."""
    # torch's DataLoader and DALI's iterators use a list where others use a tuple.
    if isinstance(batch, list) and not all(map(_is_one_image, batch)):
        batch = tuple(batch)
    structure = Structure(batch)
    leaves = zip(structure.names, map(_on_host, structure.leaves(batch)), strict=True)
    return {name: leaf for name, leaf in leaves if isinstance(leaf, list) or np.ndim(leaf) > 0}


def _is_one_image(value: Any) -> bool:
    return isinstance(value, Image.Image) or len(getattr(value, "shape", ())) == 3


def _on_host(value: Any) -> Any:
    if isinstance(value, list):
        return [_on_host(item) for item in value]
    if isinstance(value, Image.Image):
        return np.asarray(value.convert("RGB"))
    kind: type = type(value)
    return to_numpy(value) if is_array_type(kind) else value


def _image_field(fields: dict[str, Any], field: str | None) -> str:
    shapes = {
        name: rows[0].shape
        for name, rows in fields.items()
        if len(rows) and isinstance(rows[0], np.ndarray) and field in (None, name)
    }
    coloured = [
        name for name, s in shapes.items() if len(s) == 3 and {s[0], s[2]}.intersection(_CHANNELS)
    ]
    gray = [name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 4]
    for name in sorted(coloured + gray, key=_is_mask):
        return name
    found = ", ".join(
        f"{name or 'the batch'}: {getattr(rows, 'shape', 'a list')}"
        for name, rows in fields.items()
    )
    raise ValueError(
        f"found no batch of images{f' in field {field!r}' if field else ''} ({found or 'no arrays'}"
        "); preview needs decoded pixels, shaped NHWC, NCHW or NHW, as vision.decode gives"
    )


def _is_mask(name: str) -> bool:
    return bool(overlays.fields_called([name], overlays.MASK_NAMES))


def _labels(fields: dict[str, Any], image_field: str) -> Any:
    """The field that is called a label, or the second of a pair of images and labels."""
    names = overlays.fields_called(fields, _LABEL_NAMES)
    if image_field.rpartition(".")[2] == "0":
        names.append(image_field[:-1] + "1")
    found = (overlays.rows_of(fields, name) or fields.get(name, ()) for name in names)
    return next((rows for rows in found if len(rows) == len(fields[image_field])), [])


def _names(label: Any, classes: Sequence[str] | None) -> list[str]:
    """A line of printable text for each value of a label."""
    values = [] if label is None else np.ravel(label)[:_MOST_NAMES].tolist()
    names = (_name_of(value, classes or ()) for value in values)
    return [" ".join(name.encode(errors="replace").decode().split()) for name in names]


def _name_of(value: Any, classes: Sequence[str]) -> str:
    if type(value) is int and 0 <= value < len(classes):
        return classes[value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _channels_last(image: NDArray[Any], layout: str | None) -> NDArray[Any]:
    if image.ndim == 2:
        return image[..., None]
    sides = {"HWC": image.shape[2], "CHW": image.shape[0]}
    layout = layout or next(name for n in _CHANNELS for name in sides if sides[name] == n)
    if sides[layout] not in _CHANNELS:
        raise ValueError(f"as {layout}, images of shape {image.shape} have too many channels")
    return (image if layout == "HWC" else image.transpose(1, 2, 0))[..., :3]


def _pictures(images: list[NDArray[Any]], mean: Any, std: Any) -> list[Image.Image]:
    if images[0].dtype != np.uint8:
        images = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
        scale, shift = _to_levels(images, mean, std)
        images = [np.rint(image * scale + shift).clip(0, 255).astype(np.uint8) for image in images]
    return [Image.fromarray(np.broadcast_to(image, (*image.shape[:2], 3))) for image in images]


def _to_levels(images: list[NDArray[Any]], mean: Any, std: Any) -> tuple[Any, Any]:
    """What to multiply by, and then add, to get levels of 0 to 255. The same for all images."""
    if mean is not None or std is not None:
        return 255 * np.ravel(1 if std is None else std), 255 * np.ravel(
            0 if mean is None else mean
        )
    low = np.min([image.min(axis=(0, 1)) for image in images], axis=0)
    high = np.max([image.max(axis=(0, 1)) for image in images], axis=0)
    if low.min() >= 0 and high.max() <= 1.001:
        return 255, 0
    # Standardised values stay well under 16.
    if low.min() >= 0 and 16 < high.max() <= 255.5:
        return 1, 0
    scale = 255 / np.maximum(high - low, 1e-6)
    return scale, -low * scale


def _tiles(pictures: list[Image.Image]) -> list[Image.Image]:
    longest = max(max(picture.size) for picture in pictures)
    zoom = min(math.ceil(_LEAST_TILE / longest), _MOST_TILE / longest)
    # Small images are enlarged by a whole factor, so that their pixels stay as they are.
    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BILINEAR
    return [
        picture.resize(
            (max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))), resampling
        )
        for picture in pictures
    ]


def _sheet(
    tiles: list[Image.Image], captions: list[str], columns: int, font: overlays.Font
) -> Image.Image:
    width, height = (max(sides) for sides in zip(*(tile.size for tile in tiles), strict=True))
    step_x, step_y = width + _GAP, height + _GAP + (_CAPTION if any(captions) else 0)
    rows = math.ceil(len(tiles) / columns)
    columns = math.ceil(len(tiles) / rows)

    sheet = Image.new("RGB", (_GAP + columns * step_x, _GAP + rows * step_y), "white")
    draw = ImageDraw.Draw(sheet)
    for index, tile in enumerate(tiles):
        x, y = _GAP + index % columns * step_x, _GAP + index // columns * step_y
        sheet.paste(tile, (x, y))
        text = captions[index][:100] if captions else ""
        while len(text) > 1 and draw.textlength(text, font) > width:
            text = text[:-2] + "…"
        draw.text((x, y + height + 3), text, fill="#222222", font=font)
    return sheet


def _font() -> overlays.Font:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _FONT_SIZE)
    except OSError:
        # Pillow's own font has little beyond ASCII.
        return ImageFont.load_default(_FONT_SIZE)
