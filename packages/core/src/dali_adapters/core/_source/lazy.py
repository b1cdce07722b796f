"""Objects that read from their source's open file later on, perhaps on another thread."""

import io
import itertools
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from PIL import Image, ImageFile

from .._arrays.copies import IMMUTABLE, attributes_of
from .._images.pil import check_size

# An item may refer to large tables that all items share, so only its top is looked at.
_DEPTH = 4
_WIDTH = 32


def top_leaves(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """What the first entries of the outer containers of `value` hold."""
    if isinstance(value, (tuple, list)):
        entries: Any = value
    elif isinstance(value, dict):
        entries = value.values()
    elif is_dataclass(type(value)):
        entries = attributes_of(value).values()
    else:
        yield value
        return
    for entry in itertools.islice(entries, _WIDTH if depth else 0):
        if type(entry) in IMMUTABLE:
            yield entry
        else:
            yield from top_leaves(entry, depth - 1)


def holds_shared_file(item: Any) -> bool:
    """Whether `shares_a_file` is true of any of the `top_leaves`. Every item comes through here."""
    entries = item.values() if type(item) is dict else item if type(item) is tuple else (item,)
    for entry in entries:
        kind: type = type(entry)
        if not _is_inert(kind):
            return any(map(shares_a_file, top_leaves(item)))
    return False


def shares_a_file(value: object) -> bool:
    """Whether `value` depends on a position in a file that other items may move."""
    if isinstance(value, ImageFile.ImageFile):
        return _has_frames(value) or (_is_pending(value) and not value.filename)
    return isinstance(value, tarfile.ExFileObject) and not value.closed


def independent(value: Any) -> Any:
    """An image or a member of a tar file that needs its file no more; anything else as it is."""
    if isinstance(value, Image.Image):
        return _reopened(value) or _pixels_of(value)
    if isinstance(value, tarfile.ExFileObject) and not value.closed:
        position, member = value.tell(), _in_memory(value)
        member.seek(position)
        vars(member)["name"] = value.name
        return member
    return value


@lru_cache(maxsize=256)
def _is_inert(kind: type) -> bool:
    suspects = tuple, list, dict, ImageFile.ImageFile, tarfile.ExFileObject
    return not (issubclass(kind, suspects) or is_dataclass(kind))


def _reopened(image: Image.Image) -> Image.Image | None:
    """The image opened anew, so that it is still decoded by whichever worker first uses it."""
    if not (isinstance(image, ImageFile.ImageFile) and _is_pending(image)) or image.tell():
        return None
    if image.fp is None or getattr(image.fp, "closed", False):
        return image  # Its size is all that is left of it.
    large = image.filename and _has_frames(image)
    twin = type(image)(image.filename if large else _in_memory(image.fp))
    twin.filename, twin.info = image.filename, dict(image.info)
    return twin if (twin.size, twin.mode) == (image.size, image.mode) else None  # As after draft().


def _pixels_of(image: Image.Image) -> Image.Image:
    if isinstance(image, ImageFile.ImageFile) and _is_pending(image):
        check_size(*image.size)
    twin = image.copy()
    twin.format = image.format
    vars(twin)["filename"] = getattr(image, "filename", "")
    return twin


def _in_memory(file: Any) -> io.BytesIO:
    if position := file.tell():
        file.seek(0)
    data = file.read()
    with suppress(AttributeError, OSError):  # A tar file that is a stream cannot go back.
        file.seek(position)
    return io.BytesIO(data)


def _is_pending(image: ImageFile.ImageFile) -> bool:
    """Whether it has yet to be decoded. Pillow 11 renamed the attribute that holds the pixels."""
    held = vars(image)
    return bool(image.tile) or held.get("_im", held.get("im")) is None


def _has_frames(image: Image.Image) -> bool:
    return bool(getattr(image, "is_animated", False))
