"""TFRecord files: ``u64 length | u32 its CRC | data | u32 its CRC``, over and over."""

import struct
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from ..store.store import RETRIES, File
from .example import Values, parse_example
from .framed import Framed, read_exactly, within_limit
from .index import SPAN, Index
from .listing import Location, Urls
from .source import Access

Features = Mapping[str, type | list[type]] | type[bytes] | None

_HEADER = struct.Struct("<QI")
_CRC_SIZE = 4
_DTYPES: dict[type, Any] = {bytes: None, str: None, int: np.int64, float: np.float32}


def tfrecords(
    urls: Urls,
    features: Features = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache: Location | None = None,
    cache_limit: int | None = None,
    retries: int = RETRIES,
    index: Location | None = None,
) -> "TFRecords":
    """The records of TFRecord files, plain or compressed. Needs no TensorFlow.

    A sample has each feature of its ``Example``, as a 1-D array or a list of bytes.

    Args:
        features: Gives only these: ``{"image/encoded": bytes, "label": int, "xmin": [float]}``.
            A type (`bytes`, `str`, `int` or `float`) asks for exactly one value, and one in
            brackets for any number, so that an absent feature is empty. With ``features=bytes``,
            a sample is the record itself.

    The other arguments are those of `tar_shards`.
    """
    return TFRecords(Access(urls, storage_options, cache, cache_limit, retries, index), features)


class _Wanted(NamedTuple):
    kind: type
    is_list: bool


class TFRecords(Framed):
    """What `tfrecords` returns."""

    kind = "tfrecord"

    def __init__(self, access: Access, features: Features) -> None:
        self._is_raw = features is bytes
        self._wanted = None if features is None or self._is_raw else _checked(features)
        super().__init__(access, (self._is_raw, self._wanted))

    def _is_plain(self, head: bytes) -> bool:
        return _length_in(head[: _HEADER.size]) is not None

    def _scan(self, stream: BinaryIO, file: File) -> Index:
        table, start = bytearray(), 0
        while header := stream.read(_HEADER.size):
            header += read_exactly(stream, _HEADER.size - len(header))
            if (length := _length_in(header)) is None:
                raise ValueError(
                    f"the length at byte {start:,} is damaged"
                    if start
                    else "it is not a TFRecord file"
                )
            size = within_limit(_HEADER.size + length + _CRC_SIZE)
            crc = google_crc32c.value(header + read_exactly(stream, length + _CRC_SIZE))
            table += SPAN.pack(start, size, crc)
            start += size
        return Index({}, bytes(table))

    def _sample(self, record: bytes, shard: int, start: int) -> Any:
        data = record[_HEADER.size : -_CRC_SIZE]
        if _masked_crc(data) != int.from_bytes(record[-_CRC_SIZE:], "little"):
            raise ValueError("the record is damaged: its checksum is wrong")
        if self._is_raw:
            return data
        found = parse_example(data, self._wanted)
        if self._wanted is None:
            return found
        for name, wanted in self._wanted.items():
            if name not in found and not wanted.is_list:
                names = ", ".join(parse_example(data, None))
                raise ValueError(f"the record has no feature {name!r}, only {names}")
        return {
            name: _shaped(name, found.get(name, []), *how) for name, how in self._wanted.items()
        }


def _length_in(header: bytes) -> int | None:
    """None unless its checksum is right."""
    if len(header) < _HEADER.size:
        return None
    length, crc = _HEADER.unpack(header)
    return int(length) if crc == _masked_crc(header[:-_CRC_SIZE]) else None


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _shaped(name: str, values: Values, kind: type, is_list: bool) -> Any:
    dtype, found = _DTYPES[kind], None if isinstance(values, list) else values.dtype.type
    if not len(values):
        values = [] if dtype is None else np.zeros(0, dtype)
    elif found is not dtype:
        actual = next(each for each, its in _DTYPES.items() if its is found)
        raise ValueError(f"the feature {name!r} holds {actual.__name__}, not {kind.__name__}")
    shaped: Any = [value.decode() for value in values] if kind is str else values
    if is_list:
        return shaped
    if len(values) != 1:
        raise ValueError(
            f"the feature {name!r} has {len(values)} values, not one; ask for [{kind.__name__}]"
        )
    return int(shaped[0]) if kind is int else shaped[0]


def _checked(features: object) -> dict[str, _Wanted]:
    example = '{"image": bytes, "label": int, "xmin": [float]}'
    if not isinstance(features, Mapping) or not features:
        raise TypeError(f"features must be bytes, or a dict such as {example}, not {features!r}")
    wanted = {}
    for name, given in features.items():
        is_list = isinstance(given, list) and len(given) == 1
        kind = given[0] if is_list else given
        if not any(kind is each for each in _DTYPES):
            raise TypeError(f"features[{name!r}] is {given!r}; give types as in {example}")
        wanted[name] = _Wanted(kind, is_list)
    return wanted
