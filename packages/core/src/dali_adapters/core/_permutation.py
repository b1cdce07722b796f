"""Permutations in which any position can be looked up without the others."""

import math

import numpy as np
from numpy.typing import NDArray

from ._keys import Words, derive_key, scramble

# Up to this size a window is shuffled by sorting hashes, which is exactly uniform. A Feistel
# network needs no memory, but mixes poorly on few elements.
_SORTED_WINDOW = 1024
_FEISTEL_ROUNDS = 6
_HALF = np.uint64(32)


def shuffled(positions: NDArray[np.int64], length: int, window: int, key: int) -> NDArray[np.int64]:
    """The indices at `positions` in a shuffle of ``range(length)``.

    Samples are permuted within windows of `window` neighbours, whose borders move with `key`.
    A window of `length` or more gives a whole permutation.
    """
    window = min(window, length)
    if _SORTED_WINDOW < window == length:
        return _permuted(positions, 0, length, key)
    shift = key % window if window < length else 0
    numbers, rows = np.unique((positions + shift) // window, return_inverse=True)
    starts = np.maximum(numbers * window - shift, 0)
    stops = np.minimum((numbers + 1) * window - shift, length)
    offsets = positions - starts[rows]
    if window <= _SORTED_WINDOW:
        members = starts[:, None] + np.arange(window)
        hashes = scramble(members.astype(np.uint64), key)
        order = np.lexsort((hashes, members >= stops[:, None]))
        return np.asarray(starts[rows] + order[rows, offsets], np.int64)
    indices = np.empty_like(positions)
    for row, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
        inside = rows == row
        indices[inside] = _permuted(offsets[inside], start, stop, key)
    return indices


def _permuted(offsets: NDArray[np.int64], start: int, stop: int, key: int) -> NDArray[np.int64]:
    permuted = _feistel(offsets.view(np.uint64), stop - start, derive_key(key, start))
    return start + permuted.view(np.int64)


def _feistel(values: Words, size: int, key: int) -> Words:
    """Apply a permutation of ``range(size)``.

    The network permutes a near-square grid that just covers the range, and the few values that
    land beyond it go through again.
    """
    height = np.uint64(math.isqrt(size - 1) + 1)
    width = np.uint64(-(-size // int(height)))
    left, right = np.divmod(values, width)
    for number in range(_FEISTEL_ROUNDS):
        moved = left + ((scramble(right, derive_key(key, number)) >> _HALF) * height >> _HALF)
        # moved % height without a division: the difference wraps around when it is negative.
        left, right = right, np.minimum(moved, moved - height)
        height, width = width, height
    result: Words = left * width + right
    if (beyond := result >= size).any():
        result[beyond] = _feistel(result[beyond], size, key)
    return result
