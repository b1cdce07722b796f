"""Memory for large batches, used again once the caller has dropped every view of it."""

import bisect
import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

_ALIGNMENT = 64  # JAX and TensorFlow copy what is aligned to less.
SMALL = 64 * 1024  # Below this, malloc already recycles memory without page faults.
_MOST_SPARE = 8
_HEAP_BITS = 26  # The size and alignment of the heaps that glibc gives to threads.
_MOST_ANCHORS, _LARGEST_ANCHOR = 32, 1 << 20


class _Block(NamedTuple):
    memory: NDArray[np.uint8]
    interface: dict[str, Any]


class Buffers:
    """An allocator that spares each batch the page faults of fresh memory."""

    def __init__(self) -> None:
        self._spare: deque[_Block] = deque(maxlen=_MOST_SPARE)
        self._anchors: dict[int, bytes] = {}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Like `numpy.empty`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < SMALL:
            return np.empty(shape, dtype)
        lease = _Lease(self._block(size), self._spare)
        return np.asarray(lease).view(dtype).reshape(shape)

    def anchor(self, files: Sequence[bytes]) -> None:
        """Keep the memory of these objects with the process once they are freed, for later ones.

        glibc unmaps the free top of a heap, while the GIL is held, and the next batch faults it in
        again. That doubles the time to read a file. One live object at the top prevents it.
        """
        anchors = self._anchors if len(self._anchors) < _MOST_ANCHORS else {}
        left = sorted(files, key=id)
        while left:
            top, heap = left[-1], id(left[-1]) >> _HEAP_BITS
            if len(top) <= _LARGEST_ANCHOR:
                anchors[heap] = max(top, anchors.get(heap, top), key=id)
            del left[bisect.bisect_left(left, heap << _HEAP_BITS, key=id) :]
        self._anchors = anchors

    def release(self) -> None:
        """Free the spare memory, and let that of live batches be freed when they are dropped."""
        self._spare, self._anchors = deque(maxlen=_MOST_SPARE), {}

    def _block(self, size: int) -> _Block:
        # Newest first, as it may still be in the CPU's cache. Only atomic deque operations are
        # used: a lease can end on any thread at any time.
        spare = self._spare
        for _ in range(len(spare)):
            try:
                block = spare.pop()
            except IndexError:
                break
            if block.memory.size == size:
                return block
            spare.appendleft(block)
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        memory = raw[start : start + size]
        return _Block(memory, memory.__array_interface__)


class _Lease:
    """The base of an array, which therefore dies with the last view, tensor or DLPack export."""

    __slots__ = ("__array_interface__", "_block", "_spare")

    def __init__(self, block: _Block, spare: deque[_Block]) -> None:
        self.__array_interface__ = block.interface
        self._block = block
        self._spare = weakref.ref(spare)

    def __del__(self) -> None:
        if (spare := self._spare()) is not None:
            spare.append(self._block)
