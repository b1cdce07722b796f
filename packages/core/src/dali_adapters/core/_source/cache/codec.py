"""A sample as bytes, from which nothing but plain data can be made.

The bytes are the length of a MessagePack value (8 of them, little-endian), that value, and then the
data of its `Shrunk` images, whose pixels are thus read without a copy.
"""

import dataclasses
import struct
from collections.abc import Mapping
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import optree
from numpy.typing import NDArray
from PIL import Image

from ..._arrays.copies import IMMUTABLE, attributes_of
from ..._arrays.host import is_array_type, to_numpy
from ..._arrays.registry import adapter_for
from ..._images.pil import loaded
from ..._images.shrunk import Shrunk

_LENGTH = struct.Struct("<Q")
# Where its data start and end after the value; their height and width, or zeros for a JPEG; the
# original's width and height; its orientation.
_SHRUNK = struct.Struct("<QQIIIIB")
_TEXT = "surrogatepass"  # A file's name need not be valid text.


class _Kind(IntEnum):
    """MessagePack's extension types. The numbers are stored."""

    SHRUNK = 0
    TUPLE = 1
    ARRAY = 2
    SCALAR = 3
    INSTANCE = 4
    PIL = 5
    PATH = 6
    BIG_INT = 7
    COMPLEX = 8


class Unsupported(Exception):
    """A value is of a kind that cannot be kept. The message names that kind."""


class UnknownClass(Exception):
    """A sample holds a NamedTuple or a dataclass that the source has not given yet."""


class Codec:
    """Bytes never choose a class: a name is looked up among those that `encode` has met."""

    def __init__(self) -> None:
        self._classes: dict[tuple[str, ...], Any] = {}

    def encode(self, sample: object) -> list[bytes | memoryview]:
        """Pieces to join."""
        images: list[bytes | memoryview] = []
        try:
            value = self._pack(images, sample)
        except (RecursionError, ValueError) as error:
            if "recursion" not in str(error):  # MessagePack's own limit is a ValueError.
                raise
            raise Unsupported("containers that are nested too deep") from None
        return [_LENGTH.pack(len(value)), value, *images]

    def decode(self, content: memoryview) -> Any:
        """The sample. Only its pixels refer to `content`."""
        end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
        return self._unpack(content[end:], content[_LENGTH.size : end])

    def _pack(self, images: list[bytes | memoryview], value: object) -> bytes:
        extend = partial(self._extension, images)
        return bytes(msgpack.packb(value, default=extend, strict_types=True, unicode_errors=_TEXT))

    def _unpack(self, images: memoryview, data: bytes | memoryview) -> Any:
        restore = partial(self._restored, images)
        return msgpack.unpackb(data, ext_hook=restore, strict_map_key=False, unicode_errors=_TEXT)

    def _extension(self, images: list[bytes | memoryview], value: Any) -> object:
        if isinstance(value, Shrunk):
            return msgpack.ExtType(_Kind.SHRUNK, _set_aside(value, images))
        if isinstance(value, Mapping):
            return dict(value)
        kind, parts = self._parts(value)
        return msgpack.ExtType(kind, self._pack(images, parts))

    def _parts(self, value: Any) -> tuple[_Kind, object]:
        kind: Any = type(value)
        if kind is tuple:
            return _Kind.TUPLE, list(value)
        if isinstance(value, np.generic):
            return _Kind.SCALAR, _array_parts(np.asarray(value))
        if (adapter := adapter_for(kind)) and not adapter.is_plain(value):
            raise Unsupported(f"a {kind.__name__} that is no plain array")
        if is_array_type(kind):
            return _Kind.ARRAY, _array_parts(to_numpy(value))
        if optree.is_namedtuple_class(kind) or dataclasses.is_dataclass(kind):
            fields = value._asdict() if issubclass(kind, tuple) else attributes_of(value)
            self._classes[(kind.__qualname__, *fields)] = kind
            return _Kind.INSTANCE, [kind.__qualname__, fields]
        if isinstance(value, Image.Image):
            return _Kind.PIL, _pil_parts(loaded(value))
        if isinstance(value, Path):
            return _Kind.PATH, str(value)
        if kind is int:
            return _Kind.BIG_INT, hex(value)
        if kind is complex:
            return _Kind.COMPLEX, [value.real, value.imag]
        raise Unsupported(f"a {kind.__name__}")

    def _restored(self, images: memoryview, kind: int, data: bytes) -> object:
        if kind == _Kind.SHRUNK:
            return _shrunk(data, images)
        parts = self._unpack(images, data)
        match kind:
            case _Kind.TUPLE:
                return tuple(parts)
            case _Kind.ARRAY:
                return _array(*parts)
            case _Kind.SCALAR:
                return _array(*parts)[()]
            case _Kind.INSTANCE:
                return self._instance(*parts)
            case _Kind.PIL:
                return _pil(*parts)
            case _Kind.PATH:
                return Path(parts)
            case _Kind.BIG_INT:
                return int(parts, 16)
        return complex(*parts)

    def _instance(self, name: str, fields: dict[str, object]) -> object:
        if (kind := self._classes.get((name, *fields))) is None:
            raise UnknownClass(name)
        if issubclass(kind, tuple):
            return tuple.__new__(kind, fields.values())
        instance = object.__new__(kind)  # Its __post_init__ has had its effect already.
        for field, value in fields.items():
            object.__setattr__(instance, field, value)
        return instance


def _set_aside(image: Shrunk, images: list[bytes | memoryview]) -> bytes:
    if isinstance(image.data, bytes):
        shape, data = (0, 0), memoryview(image.data)
    else:
        shape, data = image.data.shape[:2], np.ascontiguousarray(image.data).data.cast("B")
    start = sum(map(len, images))
    images.append(data)
    original = image.width, image.height, image.orientation
    return _SHRUNK.pack(start, start + len(data), *shape, *original)


def _shrunk(data: bytes, images: memoryview) -> Shrunk:
    start, end, rows, columns, width, height, orientation = _SHRUNK.unpack(data)
    if not rows:
        return Shrunk(bytes(images[start:end]), width, height, orientation)
    pixels = np.ndarray((rows, columns, 3), np.uint8, images, start)
    return Shrunk(pixels, width, height, orientation)


def _array_parts(array: NDArray[Any]) -> list[object]:
    if array.dtype.kind in "OVT" or np.dtype(array.dtype.str) != array.dtype:
        raise Unsupported(f"an array of {array.dtype}")
    return [array.dtype.str, list(array.shape), array.tobytes()]


def _array(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    return np.frombuffer(data, dtype).reshape(shape).copy()  # Which refuses to make objects.


def _pil_parts(image: Image.Image) -> list[object]:
    palette = image.palette and [image.getpalette(image.palette.mode), image.palette.mode]
    info = {name: value for name, value in image.info.items() if _is_simple(value)}
    return [image.mode, list(image.size), image.tobytes(), palette, info]


def _is_simple(value: object) -> bool:
    return all(map(_is_simple, value)) if type(value) is tuple else type(value) in IMMUTABLE


def _pil(
    mode: str, size: list[int], data: bytes, palette: list[Any] | None, info: dict[Any, Any]
) -> Image.Image:
    image = Image.frombytes(mode, (size[0], size[1]), data)
    if palette:
        image.putpalette(*palette)
    image.info = info
    return image
