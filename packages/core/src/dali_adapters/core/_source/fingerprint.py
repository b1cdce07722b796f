"""Tell whether some items of a source have changed since they were read ahead of their epoch."""

import zlib
from typing import Any

import numpy as np

from .._arrays.numpy import is_numeric

_PLAIN = (str, bytes, int, float)
_DEPTH = 4


def fingerprint(value: Any, depth: int = _DEPTH) -> Any:
    """Something that equals a later fingerprint only if no array or container in `value` changed.

    Other objects count as unchanged while they are the same object.
    """
    if isinstance(value, _PLAIN):
        return value
    if depth and isinstance(value, (np.ndarray, np.generic)):
        if is_numeric(value.dtype):
            return value.shape, value.dtype, zlib.crc32(value.tobytes())
        return fingerprint(value.tolist(), depth)
    if depth and isinstance(value, dict):
        return {key: fingerprint(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, (list, tuple)):
        return [item if type(item) in _PLAIN else fingerprint(item, depth - 1) for item in value]
    return _Identity(value)


class _Identity:
    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value

    __hash__ = None  # type: ignore[assignment]
