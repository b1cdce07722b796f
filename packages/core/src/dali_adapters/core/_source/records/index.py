"""The index of a shard, as it is stored. An index file for many shards is theirs end to end.

==========  ===================================================================================
Part        Holds
==========  ===================================================================================
Prefix      ``DALIIDX\\n``, a u32 version, then a u64 size and a u32 CRC-32C for each section
`SUMMARY`   JSON: the shard's ``kind``, ``name``, ``size``, ``version`` and ``count``, and what
            its format adds. Opening a source reads only this.
`TABLE`     For each sample a `Span`; for Parquet, the footer
`KEYS`      JSON: the samples' names, where they have any
`LINKS`     JSON: for the end of each hard link in a tar, the `Span` of its content
==========  ===================================================================================

Numbers are little-endian.
"""

import json
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import google_crc32c

MAGIC = b"DALIIDX\n"
VERSION = 1
SUMMARY, TABLE, KEYS, LINKS = range(4)

SPAN = struct.Struct("<QII")
Span = tuple[int, int, int]
"""The offset, size and CRC-32C of some bytes of an unpacked shard."""

Summary = dict[str, Any]

_PREFIX = struct.Struct("<8sI" + "QI" * 4)


class Index(NamedTuple):
    """What there is to know of one shard without reading it again."""

    summary: Summary
    table: bytes
    keys: Sequence[str] = ()
    links: dict[str, Span] | None = None

    def encoded(self) -> bytes:
        """As it is stored."""
        sections = [_json(self.summary), self.table, _json(self.keys), _json(self.links or {})]
        facts = [fact for each in sections for fact in (len(each), google_crc32c.value(each))]
        return b"".join([_PREFIX.pack(MAGIC, VERSION, *facts), *sections])


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def read_sections(stream: BinaryIO, end: int, count: int) -> list[bytes]:
    """The prefix and first `count` sections of the index that starts here and ends by `end`."""
    prefix = stream.read(_PREFIX.size)
    if len(prefix) < _PREFIX.size or not prefix.startswith(MAGIC):
        raise ValueError("it is not an index that `dali-adapters index` wrote")
    _, version, *facts = _PREFIX.unpack(prefix)
    if version != VERSION:
        raise ValueError(
            f"it has version {version}, but this release reads version {VERSION}; upgrade "
            "dali-adapters, or build it again"
        )
    sizes, crcs = facts[::2], facts[1::2]
    if stream.tell() + sum(sizes) > end:
        raise ValueError("it is cut short")
    sections = [stream.read(size) for size in sizes[:count]]
    if list(map(google_crc32c.value, sections)) != crcs[:count]:
        raise ValueError("it is damaged")
    return [prefix, *sections]
