"""One file of records, which only grows, and which all processes map.

A record is its content, its key of 16 bytes, and the XXH3-64 of those two. No byte is ever written
twice, so what a reader has checked stays true. The key is last so that a cut takes it away.
"""

import mmap
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_digest

from .index import Place

_CHECKSUM = 8
_TRAILER = 16 + _CHECKSUM
# A record of this size is checked only once, and a byte for each such stretch remembers that.
_LARGE = 64 * 1024
# Each map holds a descriptor, until the last sample that was read from it is dropped.
_MOST_MAPS = 8
_WILL_NEED: int | None = getattr(mmap, "MADV_WILLNEED", None)


def sealed(key: bytes, content: Sequence[bytes | memoryview]) -> bytes:
    """The record of `key`."""
    checksum = xxh3_64()
    for piece in (*content, key):
        checksum.update(piece)
    return b"".join([*content, key, checksum.digest()])


def content_of(record: bytes | memoryview) -> memoryview:
    """What was sealed."""
    return memoryview(record)[:-_TRAILER]


class Records:
    """The open file. Any thread may call `content`, and one at a time the rest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._status = os.fstat(self._file.fileno())
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._map: mmap.mmap
        self._view = memoryview(b"")
        self.size = self._status.st_size
        self._checked = bytearray(self.size // _LARGE + 1)

    def refresh(self) -> bool:
        """Learn the size, as to touch a map beyond it is fatal. False if the file was removed."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        self.size = status.st_size
        self._checked += bytes(max(self.size // _LARGE + 1 - len(self._checked), 0))
        return os.path.samestat(status, self._status)

    def at(self, place: Place | None) -> memoryview | None:
        """The bytes at a place, if the file has it. They are fetched from the disk meanwhile."""
        start, size = place or (0, 0)
        end = start + size
        if start < 0 or size < _TRAILER or end > self.size:
            return None
        if end > len(self._view) and not self._map_again():
            self._file.seek(start)
            return memoryview(self._file.read(size))
        if _WILL_NEED is not None:
            page = start - start % mmap.PAGESIZE
            self._map.madvise(_WILL_NEED, page, end - page)
        return self._view[start:end]

    def content(self, record: memoryview, key: bytes, start: int) -> memoryview | None:
        """What was sealed for `key`, if these are the very bytes."""
        if record[-_TRAILER:-_CHECKSUM].tobytes() != key:
            return None
        is_large = len(record) >= _LARGE
        if not (is_large and self._checked[start // _LARGE]):
            if xxh3_64_digest(record[:-_CHECKSUM]) != record[-_CHECKSUM:]:
                return None
            if is_large:
                self._checked[start // _LARGE] = True
        return record[:-_TRAILER]

    def append(self, records: dict[bytes, bytes]) -> dict[bytes, Place]:
        """Write all of the records or none. The caller keeps other writers out."""
        places = {}
        start = end = self.size
        try:
            with self._path.open("ab") as file:
                for key, record in records.items():
                    places[key] = end, len(record)
                    end += file.write(record)
        except OSError:
            if self.refresh() and self.size > start:
                os.truncate(self._path, start)  # Give a full disk its last bytes back.
            raise
        return places

    def _map_again(self) -> bool:
        if len(self._maps) >= _MOST_MAPS:
            return False
        self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self._view = memoryview(self._map)
        self._maps.add(self._map)
        return True
