"""Keep a photo's EXIF turn from moving its pixels away from its annotations."""

import io
import warnings

from PIL import ExifTags, Image, ImageOps

from ..._images.headers import jpeg_headers
from ..._images.pil import check_size

Size = tuple[int, int]

_QUARTER_TURNS = range(5, 9)
_AS_STORED = 1
_TURNS_BACK = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def aligned(data: bytes, annotated: Size, upright: bool | None) -> tuple[bytes, Size]:
    """The file, such that it decodes to the pixels that were annotated; and their size.

    `annotated` is the width and height in the annotations, or zeros.
    """
    stored, orientation = _header(data)
    check_size(*stored)
    turned = (stored[1], stored[0]) if orientation in _QUARTER_TURNS else stored
    if all(annotated) and annotated not in (stored, turned):
        raise ValueError(
            f"the image has {stored[0]} x {stored[1]} pixels, but was annotated at "
            f"{annotated[0]} x {annotated[1]}, so its boxes and masks would be misplaced"
        )
    if orientation == _AS_STORED:
        return data, stored
    if all(annotated) and turned != stored:
        upright = annotated == turned
    if upright is None:
        warnings.warn(
            "a photo is turned or mirrored by its EXIF data, and its size does not show whether it "
            "was annotated before or after that. It is taken as stored, as in COCO itself. Look at "
            "it with preview(), and pass upright=False or upright=True to coco()",
            stacklevel=1,
        )
    return (data, turned) if upright else (_as_stored(data, orientation), stored)


def _header(data: bytes) -> tuple[Size, int]:
    [(width, height, orientation)] = jpeg_headers([data]).tolist()
    if orientation:
        return (width, height), orientation
    image = Image.open(io.BytesIO(data))
    check_size(*image.size)
    # Pillow decodes a PNG to look for metadata after its pixels.
    if image.format == "PNG" and not any(m in data for m in (b"eXIf", b"type exif", b"adobe.xmp")):
        return image.size, _AS_STORED
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if image.format == "TIFF":  # Pillow gives its upright size.
        return (image.tag_v2[256], image.tag_v2[257]), _known(orientation)  # type: ignore[attr-defined]
    return image.size, _known(orientation)


def _known(orientation: object) -> int:
    return next((n for n in _TURNS_BACK if n == orientation), _AS_STORED)


def _as_stored(data: bytes, orientation: int) -> bytes:
    """The stored pixels, in a file that asks for no turn."""
    image = Image.open(io.BytesIO(data))
    if segments := getattr(image, "applist", None):  # A JPEG only loses its EXIF and XMP.
        for content in (content for name, content in segments if name == "APP1"):
            data = data.replace(
                b"\xff\xe1" + (len(content) + 2).to_bytes(2, "big") + content, b"", 1
            )
        return data
    # There and back, as Pillow turns some formats while it decodes them.
    stored = ImageOps.exif_transpose(image).transpose(_TURNS_BACK[orientation])
    file = io.BytesIO()
    (stored.convert("RGB") if stored.mode == "CMYK" else stored).save(file, "PNG", compress_level=0)
    return file.getvalue()
