"""Keep a photo's EXIF turn from moving its pixels away from its annotations."""

import io
import warnings

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from ..._images.formats import opened, pixels_of
from ..._images.headers import jpeg_headers
from ..._images.orientation import FIRST_SIDEWAYS, turned_back
from ..._images.pil import check_size, orientation_of

Size = tuple[int, int]

_AS_STORED = 1
_PNG_METADATA = b"eXIf", b"type exif", b"adobe.xmp"


def aligned(data: bytes, annotated: Size, upright: bool | None) -> tuple[bytes, Size]:
    """The file, such that it decodes to the pixels that were annotated; and their size.

    `annotated` is the width and height in the annotations, or zeros.
    """
    stored, orientation = _header(data)
    check_size(*stored)
    turned = (stored[1], stored[0]) if orientation >= FIRST_SIDEWAYS else stored
    if all(annotated) and annotated not in (stored, turned):
        raise ValueError(
            f"the image has {stored[0]} x {stored[1]} pixels, but was annotated at "
            f"{annotated[0]} x {annotated[1]}, so its boxes and masks would be misplaced"
        )
    if orientation == _AS_STORED:
        return data, stored
    if all(annotated) and turned != stored:
        # Some tools show the upright photo, and yet write down the size in its header.
        upright = upright or annotated == turned
    if upright is None:
        warnings.warn(
            "a photo is turned or mirrored by its EXIF data, and its size does not show whether it "
            "was annotated before or after that. It is taken as stored, as in COCO itself. Look at "
            "it with preview(), and pass upright=False or upright=True to coco()",
            stacklevel=1,
        )
    return (data, turned) if upright else (_as_stored(data, orientation), stored)


def _header(data: bytes) -> tuple[Size, int]:
    """The stored size, and the orientation."""
    [(width, height, orientation)] = jpeg_headers([data]).tolist()
    if orientation:
        return (width, height), orientation
    image = opened(data)
    check_size(*image.size)
    if isinstance(image, TiffImageFile):  # Some versions of Pillow give its upright size.
        return (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]), orientation_of(image)
    # Pillow would decode a PNG, to look for metadata after its pixels.
    is_plain = image.format == "PNG" and not any(mark in data for mark in _PNG_METADATA)
    return image.size, _AS_STORED if is_plain else orientation_of(image)


def _as_stored(data: bytes, orientation: int) -> bytes:
    """The stored pixels, in a file that asks for no turn."""
    if isinstance(image := opened(data), JpegImageFile):  # It only loses its EXIF and XMP.
        for content in (content for name, content in image.applist if name == "APP1"):
            segment = b"\xff\xe1" + (len(content) + 2).to_bytes(2, "big") + content
            data = data.replace(segment, b"", 1)
        return data
    # There and back, as Pillow turns some formats while it decodes them.
    pixels, file = turned_back(pixels_of(data, upright=True), orientation), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()
