"""A file of a store, for code that wants a file object."""

import io

from .store import File, Store

CHUNK = 8 << 20
"""How much is read at once from a file that is read from end to end."""


class RangeFile(io.RawIOBase):
    """Each read is one request, for just those bytes."""

    def __init__(self, store: Store, file: File) -> None:
        self._store = store
        self._file = file
        self._position = 0
        self._whole: bytes | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        start = self._position
        end = self._file.size if size < 0 else min(start + size, self._file.size)
        if end <= start:
            return b""
        self._position = end
        data = self._whole or self._store.read_range(self._file, start, end)
        if len(data) == end - start:
            return data
        self._whole = data
        return data[start:end]

    def readinto(self, buffer: memoryview, /) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def streamed(store: Store, file: File) -> io.BufferedReader:
    """The file, for reading from end to end."""
    return io.BufferedReader(RangeFile(store, file), min(file.size + 1, CHUNK))
