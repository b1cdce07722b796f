"""Unpack a shard or a member that is compressed as a whole."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from ..._errors import ShardError
from ..store.streams import CHUNK

_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz"}
_OPEN = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_UNSUPPORTED = {b"\x28\xb5\x2f\xfd": "Zstandard", b"\x04\x22\x4d\x18": "LZ4", b"PK\x03\x04": "zip"}


def compression_of(head: bytes) -> str | None:
    """The compression of a file that starts with `head`."""
    for magic, name in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise ValueError(f"it is compressed with {name}; unpack it, or use gzip, bzip2 or xz")
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def unpack(stream: BinaryIO, compression: str | None) -> Iterator[bytes]:
    """The content in chunks of a bounded size; a `ValueError` if it is cut or damaged."""
    try:
        if compression == "zlib":
            yield from _inflate(stream)
        else:
            plain = _OPEN[compression](stream) if compression else stream  # type: ignore[operator]
            yield from iter(partial(plain.read, CHUNK), b"")
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, ShardError):
            raise
        raise ValueError(f"its {compression} stream is cut short or damaged ({error})") from None


def _inflate(stream: BinaryIO) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        packed = inflater.unconsumed_tail or stream.read(CHUNK)
        chunk = inflater.decompress(packed, CHUNK)
        if not (packed or chunk or inflater.eof):
            raise EOFError("it ends too soon")
        yield chunk
    if inflater.unused_data or stream.read(1):
        raise EOFError("more bytes follow its end")
