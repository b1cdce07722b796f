"""Shared memory in which one process lends large arrays to another.

It is a file with no name, so that nothing is left behind however either process ends.
"""

import mmap
import os
import tempfile
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Place(NamedTuple):
    """Some bytes of the file."""

    start: int
    size: int

    @property
    def room(self) -> int:
        """The size rounded up to a power of two. Pages that nothing was written to cost nothing."""
        return 1 << (self.size - 1).bit_length()


def nameless_file() -> int:
    """The descriptor of a new file, for a `Lender` and a `Borrower`."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("dali-adapters")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class _MappedFile:
    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._bytes: NDArray[np.uint8] = np.empty(0, np.uint8)

    def close(self) -> None:
        """Let go of the file. It lasts until its last array is dropped."""
        self._file.close()
        self._bytes = np.empty(0, np.uint8)

    def _at(self, place: Place) -> NDArray[np.uint8]:
        end = place.start + place.size
        if end > len(self._bytes):
            self._bytes = np.frombuffer(mmap.mmap(self._file.fileno(), 0), np.uint8)
        return self._bytes[place.start : end]


class Lender(_MappedFile):
    """The side that writes."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._used = 0

    def lend(self, data: memoryview) -> Place:
        """Copy `data` to a place that stays as it is until it is taken back."""
        place = Place(self._used, data.nbytes)
        if free := self._free[place.room]:
            place = place._replace(start=free.pop())
        else:
            self._used += place.room
            # Doubling keeps the maps few, each of which holds a descriptor.
            self._file.truncate(1 << (self._used - 1).bit_length())
        self._at(place)[:] = data
        return place

    def take_back(self, places: Iterable[Place]) -> None:
        """Use these places again."""
        for place in places:
            self._free[place.room].append(place.start)


class Borrower(_MappedFile):
    """The side that reads."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._dropped: deque[Place] = deque()

    def borrow(self, place: Place) -> memoryview:
        """The bytes at `place`, without a copy."""
        # An array of a memoryview is the base of all views and tensors that are made of it.
        array = np.frombuffer(self._at(place).data, np.uint8)
        weakref.finalize(array, self._dropped.append, place).atexit = False
        return array.data

    def returns(self) -> list[Place]:
        """The places whose last view has been dropped, on any thread, since the last call."""
        return [self._dropped.popleft() for _ in range(len(self._dropped))]
