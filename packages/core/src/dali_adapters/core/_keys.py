"""Pseudo-random numbers that are the same on every platform and NumPy version."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]


def derive_key(*parts: int | str) -> int:
    """A 64-bit key that is unrelated to the key of any other `parts`."""
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def scramble(values: Words, key: int) -> Words:
    """A 64-bit hash of each value: output number `value` of SplitMix64, seeded with `key`."""
    words = values * np.uint64(0x9E3779B97F4A7C15)
    words += np.uint64(key)
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words
