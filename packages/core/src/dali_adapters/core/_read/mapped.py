"""Arrays in memory-mapped files, which a worker process maps in place of receiving a copy."""

import bisect
import mmap
import os
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class _Region(NamedTuple):
    """Addresses that show a file from `offset` on."""

    start: int
    end: int
    offset: int
    path: str


class _File(NamedTuple):
    path: str
    inode: int
    size: int
    writable: bool


class MappedFiles:
    """The files that this process has mapped, as Linux lists them. Elsewhere there are none."""

    def reduce(self, array: NDArray[Any]) -> Any:
        """How to pickle `array` as a place in a file; or `NotImplemented`, if it lies in none."""
        if array.flags.owndata or array.dtype.hasobject or not array.size:
            return NotImplemented
        address = array.ctypes.data
        reaches = [step * (n - 1) for step, n in zip(array.strides, array.shape, strict=True)]
        low = address + sum(reach for reach in reaches if reach < 0)
        high = address + sum(reach for reach in reaches if reach > 0) + array.itemsize
        place = bisect.bisect_right(self._regions, low, key=lambda region: region.start)
        if not place or high > (region := self._regions[place - 1]).end:
            return NotImplemented
        status = Path(region.path).stat()
        file = _File(region.path, status.st_ino, status.st_size, array.flags.writeable)
        offset = address - region.start + region.offset
        return _view, (file, type(array), array.shape, array.dtype, offset, array.strides)

    @cached_property
    def _regions(self) -> list[_Region]:
        regions = []
        with suppress(OSError):
            for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
                span, rights, offset, _, _, *name = line.split(maxsplit=5)
                # A private mapping that can be written may differ from its file.
                is_current = rights.endswith("s") or "w" not in rights
                # A deleted or replaced file is listed under a name that does not exist.
                if is_current and name and name[0].startswith("/") and Path(name[0]).is_file():
                    start, end = (int(address, 16) for address in span.split("-"))
                    regions.append(_Region(start, end, int(offset, 16), name[0]))
        return regions


_open_maps: "weakref.WeakValueDictionary[_File, mmap.mmap]" = weakref.WeakValueDictionary()


def _view(
    file: _File,
    kind: type[NDArray[Any]],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    offset: int,
    strides: tuple[int, ...],
) -> NDArray[Any]:
    if (memory := _open_maps.get(file)) is None:
        with Path(file.path).open("rb") as opened:
            if os.fstat(opened.fileno()).st_ino != file.inode:
                raise OSError(f"{file.path!r} was replaced while it was mapped; map it again")
            # What `read` writes into its item must not reach the file.
            access = mmap.ACCESS_COPY if file.writable else mmap.ACCESS_READ
            memory = _open_maps[file] = mmap.mmap(opened.fileno(), 0, access=access)
    return np.ndarray(shape, dtype, memory, offset, strides).view(kind)
