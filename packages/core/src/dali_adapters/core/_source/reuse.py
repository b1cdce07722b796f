"""Keep an item as it was given, while it waits in a queue and its source goes on."""

import array
import copy
import ctypes
import io
import itertools
import mmap
import os
import warnings
import zlib
from contextlib import suppress
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from .._arrays.copies import (
    ENDLESS,
    IMMUTABLE,
    attributes_of,
    copy_of_array,
    rebuilt,
    with_attributes,
)
from .._arrays.host import is_array_type, to_numpy
from .._arrays.structure import StructureError
from .lazy import holds_shared_file, independent, shares_a_file, top_leaves
from .table_copies import TableCopies, is_large_frame, table_bytes, table_content, table_kind

# Larger arrays are taken for tables that all items refer to, and are never copied to find out.
_LARGEST_BUFFER = 64 << 20

_BUFFERS = (bytearray, memoryview, array.array, ctypes.Array, mmap.mmap, Image.Image)

# An object with one of these does work or holds a resource. It is no record of one sample.
_SERVICE = ("__call__", "__del__", "__enter__", "__next__")

# Records in records are followed this far, as further ones tend to be shared by all items.
_NESTING = 3

# A group of `itertools.groupby`, which is empty once the stream has gone on to the next.
_GROUP = type(next(itertools.groupby([0]))[1])

_LOST = (
    "the same {} as the item before, with other values, so that one is lost; yield a new object "
    "each time, or make its class a dataclass"
)


class StreamItems:
    """Copies each item of one pass, as a stream may refill any of its buffers for the next."""

    def __init__(self) -> None:
        self._copies = _Copies()
        self._sightings: dict[int, _Sighting] = {}
        self._earlier: dict[int, _Sighting] = {}
        self._has_warned = False

    def keep(self, item: Any) -> Any:
        """A copy of all that may change in `item`."""
        if type(item) in IMMUTABLE:
            return item
        self._earlier, self._sightings = self._sightings, {}
        try:
            return rebuilt(item, partial(self._leaf, item))
        except RecursionError:
            raise StructureError(ENDLESS) from None

    def _leaf(self, item: object, value: object) -> object:
        kept = self._copies.of_object(value)
        kind: type = type(value)
        if kept is not value or isinstance(value, os.PathLike):
            return kept
        if value is item:
            if self._is_refilled(value, look_inside=True):
                raise StructureError(f"it is {_LOST.format(kind.__name__)}")
        # Beside other fields it may as well be something that they share, which keeps a count.
        elif not self._has_warned and _is_record(kind) and self._is_refilled(value):
            self._has_warned = True
            warnings.warn(
                f"an item of the stream holds {_LOST.format(kind.__name__)}", stacklevel=1
            )
        return kept

    def _is_refilled(self, value: object, *, look_inside: bool = False) -> bool:
        # What was absent or None may have been computed on demand since, by `read`.
        now = {name: held for name, held in attributes_of(value).items() if held is not None}
        if (before := self._earlier.get(id(value))) is None and not now:
            return False
        # Only an object that comes twice is looked into, as a new one may refer to large tables.
        contents = {name: _glance(now[name]) for name in now} if before and look_inside else {}
        self._sightings[id(value)] = _Sighting(value, now, contents)
        return before is not None and (
            any(now.get(name) is not held for name, held in before.attributes.items())
            or any(contents.get(name) != held for name, held in before.contents.items())
        )


class _Sighting(NamedTuple):
    """An object that was not copied, as it was when a stream gave it."""

    value: object
    attributes: dict[str, Any]
    contents: dict[str, list[object] | None]


class IndexedItems:
    """The same for a source that is not known to be thread-safe. One thread calls it at a time.

    To copy every item would multiply the tables that they share. So the first is copied, and the
    others only if looking up the second has changed the first.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._first: tuple[Any, list[object]] | None = None
        self._refills = False
        self._copies = _Copies()

    def keep(self, item: Any) -> Any:
        """`item`, in a form that later look-ups do not change."""
        self._calls += 1
        if self._first:
            (first, before), self._first = self._first, None
            self._refills = _glance(first) != before
        if self._calls == 1 and (glance := _glance(item)) is not None:
            with suppress(RecursionError):
                kept, self._first = rebuilt(item, self._copies.of_field), (item, glance)
                return kept
        if self._refills:
            return rebuilt(item, self._copies.of_field)
        return rebuilt(item, _without_shared_file) if holds_shared_file(item) else item


def _without_shared_file(value: Any) -> Any:
    return independent(value) if shares_a_file(value) else value


class _Copies:
    """What to keep of each leaf of one source's items."""

    def __init__(self) -> None:
        self._of_table = TableCopies()

    def of_field(self, value: Any) -> Any:
        """For a data set, whose images are left to be decoded by the workers."""
        if isinstance(value, ImageFile.ImageFile) or getattr(value, "requires_grad", False):
            return _without_shared_file(value)
        return self._of_buffer(value)

    def of_object(self, value: Any) -> Any:
        """Objects that can hold no changing data stay themselves, as `read` may go by identity."""
        kind: type = type(value)
        if kind is _GROUP:
            return iter([rebuilt(member, self.of_object) for member in value])
        if (twin := self._of_buffer(value)) is not value or isinstance(value, Image.Image):
            return twin
        if _is_service(kind):
            return value
        is_mutable = kind.__hash__ is None or is_array_type(kind)
        if is_mutable and hasattr(kind, "__deepcopy__"):
            return copy.deepcopy(value)
        if isinstance(value, tuple) and any(map(_holds_buffer, value)):
            twin = tuple.__new__(kind, rebuilt(tuple(value), self.of_object))
            getattr(twin, "__dict__", {}).update(attributes_of(value))
            return twin
        if attributes_of(value) and (is_mutable or _holds_buffer(value)):
            return with_attributes(value, lambda each: self._of_record(each, _NESTING))
        return value

    def _of_record(self, value: Any, depth: int) -> Any:
        def leaf(each: Any) -> Any:
            if is_large_frame(each):
                return each
            if depth and not _is_buffer(each) and _holds_buffer(each, depth):
                return with_attributes(each, lambda held: self._of_record(held, depth - 1))
            return self._of_buffer(each)

        return rebuilt(value, leaf)

    def _of_buffer(self, value: Any) -> Any:
        if (twin := copy_of_array(value)) is not value:
            return twin
        if table_kind(value):
            return self._of_table(value)
        if isinstance(value, (io.BytesIO, io.StringIO, ctypes.Array)):
            return copy.copy(value)
        if isinstance(value, mmap.mmap) and not memoryview(value).readonly:
            twin = mmap.mmap(-1, len(value))
            twin[:] = value
            twin.seek(value.tell())
            return twin
        return independent(value)


def _holds_buffer(value: Any, depth: int = _NESTING) -> bool:
    """Whether `value` is a buffer, or a plain record with one in it or in a record below it."""
    if _is_buffer(value):
        return True
    kind: type = type(value)
    if not depth or not _is_record(kind):
        return False
    held = top_leaves(tuple(attributes_of(value).values()))
    return any(_holds_buffer(each, depth - 1) for each in held)


@lru_cache(maxsize=256)
def _is_record(kind: type) -> bool:
    return not (kind in IMMUTABLE or hasattr(kind, "__getitem__") or _is_service(kind))


def _is_service(kind: type) -> bool:
    return issubclass(kind, ModuleType) or any(
        name in vars(base) for base in kind.__mro__ for name in _SERVICE
    )


def _is_buffer(value: object) -> bool:
    kind: type = type(value)
    if table_kind(value):
        return not is_large_frame(value)
    return is_array_type(kind) or isinstance(value, _BUFFERS)


def _glance(item: Any) -> list[object] | None:
    """What the top of `item` holds now; or None, if that is too much to look at."""
    seen: list[object] = []
    for leaf in top_leaves(item):
        kind: type = type(leaf)
        if isinstance(leaf, Image.Image):
            seen.append(
                leaf.tell() if isinstance(leaf, ImageFile.ImageFile) else zlib.crc32(leaf.tobytes())
            )
        elif isinstance(leaf, io.BytesIO):
            seen.append(leaf.closed or leaf.getvalue())
        elif table_kind(leaf):
            if table_bytes(leaf) > _LARGEST_BUFFER:
                return None
            seen.append(zlib.crc32(table_content(leaf) or b""))
        elif _is_buffer(leaf):
            try:
                values = to_numpy(leaf) if is_array_type(kind) else np.asarray(leaf)
            except (RuntimeError, TypeError, ValueError):  # Sparse, masked, or with no memory.
                return None
            if values.nbytes > _LARGEST_BUFFER:
                return None
            seen.append(zlib.crc32(values.tobytes()))
        else:
            seen.append(leaf if kind in IMMUTABLE else id(leaf))
    return seen
