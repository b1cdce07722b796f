"""Parse TensorFlow's ``Example`` message, without TensorFlow or protobuf."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = list[bytes] | NDArray[Any]

_VARINT, _DELIMITED, _FIXED32 = 0, 2, 5
_BYTES, _FLOATS, _INTS = 1, 2, 3
_LONGEST_VARINT = 10
# From this many bytes on, NumPy unpacks varints faster than a loop does.
_MANY_VARINTS = 100


class NotAnExample(ValueError):
    """The record is some other message, or none."""

    def __str__(self) -> str:
        return "the record is not a tf.train.Example; pass features=bytes to get it as it is"


def parse_example(record: bytes, wanted: Container[str] | None) -> dict[str, Values]:
    """The `wanted` features, or all: bytes as a list, and numbers as int64 or float32."""
    features: dict[str, Values] = {}
    for number, start, end in _messages(record, 0, len(record)):
        if number == 2 and wanted is not None:
            continue  # The sequences of a SequenceExample, whose context reads as an Example.
        if number != 1:
            raise NotAnExample
        for entry, *span in _messages(record, start, end):
            parts = {part: (first, last) for part, first, last in _messages(record, *span)}
            if entry != 1 or not parts.keys() <= {1, 2}:
                raise NotAnExample
            name = record[slice(*parts.get(1, (0, 0)))].decode(errors="surrogateescape")
            if wanted is None or name in wanted:
                features[name] = _feature(record, *parts.get(2, (0, 0)))
    return features


def _feature(record: bytes, start: int, end: int) -> Values:
    lists = list(_messages(record, start, end))
    if not lists:
        return []
    (kind, start, end), *others = lists
    if others or kind not in (_BYTES, _FLOATS, _INTS):
        raise NotAnExample
    # A list is packed into one field, or has a field for each value; joined, both read alike.
    single = {_BYTES: _DELIMITED, _FLOATS: _FIXED32, _INTS: _VARINT}[kind]
    pieces = []
    for number, wire, first, last in _fields(record, start, end):
        if number != 1 or wire not in (single, _DELIMITED):
            raise NotAnExample
        pieces.append(record[first:last])
    if kind == _BYTES:
        return pieces
    packed = b"".join(pieces)
    if kind == _INTS:
        return _varints(packed)
    if len(packed) % 4:
        raise NotAnExample
    return np.frombuffer(packed, "<f4").astype(np.float32)


def _varints(packed: bytes) -> NDArray[np.int64]:
    if len(packed) < _MANY_VARINTS:
        values, position = [], 0
        while position < len(packed):
            value, position = _varint(packed, position, len(packed))
            values.append(value % 2**64)
        return np.array(values, np.uint64).view(np.int64)
    data = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(data < 0x80) + 1
    sizes = np.diff(ends, prepend=0)
    if data[-1] >= 0x80 or sizes.max() > _LONGEST_VARINT:
        raise NotAnExample
    shifts = 7 * (np.arange(len(data)) - np.repeat(ends - sizes, sizes))
    bits = (data & 0x7F).astype(np.uint64) << shifts.astype(np.uint64)
    joined: NDArray[np.uint64] = np.bitwise_or.reduceat(bits, ends - sizes)
    return joined.view(np.int64)


def _messages(record: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number and span of each field, of a message that has only strings and messages."""
    for number, wire, first, last in _fields(record, start, end):
        if wire != _DELIMITED:
            raise NotAnExample
        yield number, first, last


def _fields(record: bytes, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number, wire type and span of each field."""
    while position < end:
        number, wire = divmod(record[position], 8)  # These messages have no number above 15.
        first = position + 1
        if wire == _DELIMITED:
            size, first = _varint(record, first, end)
            position = first + size
        elif wire == _VARINT:
            _, position = _varint(record, first, end)
        else:
            position = first + 4
        if position > end or wire not in (_VARINT, _DELIMITED, _FIXED32):
            raise NotAnExample
        yield number, wire, first, position


def _varint(record: bytes, start: int, end: int) -> tuple[int, int]:
    """A number, and where it ends."""
    if start < end and record[start] < 0x80:
        return record[start], start + 1
    value = 0
    for count, byte in enumerate(record[start : min(start + _LONGEST_VARINT, end)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise NotAnExample
