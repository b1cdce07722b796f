"""Walk through a tar archive. `tarfile` takes ten times as long, and passes over a cut end."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .framed import read_exactly

BLOCK = 512
FILE, HARD_LINK, SPARSE, OTHER = "file", "hard link", "sparse file", "other"

_ZEROS = bytes(BLOCK)
_KINDS = {b"0": FILE, b"\0": FILE, b"7": FILE, b"1": HARD_LINK, b"S": SPARSE}
# Links, devices, folders and pipes, whatever size they state.
_WITHOUT_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")
_GNU_LONG = {b"L": b"path", b"K": b"linkpath"}
_PAX = (b"x", b"X")
_SPARSE_KEYS = {b"GNU.sparse.size", b"GNU.sparse.major"}
_OF_INTEREST = re.compile(rb"path=|size=|GNU\.sparse")
_MOST_HEADERS = 8


class Member(NamedTuple):
    """One entry. Its bytes in the archive are `headers`, `data` and `padding`, in that order."""

    name: str
    kind: str
    target: str
    """What a hard link leads to."""

    headers: bytes
    data: bytes
    padding: bytes


def is_header(block: bytes) -> bool:
    """Whether the block's checksum is right, as the sum of unsigned or of signed bytes."""
    try:
        stated = _number(block[148:156])
    except ValueError:
        return False
    rest = block[:148] + block[156:]
    total = sum(rest) + sum(b" " * 8)
    return len(block) == BLOCK and (
        stated == total or stated == total - 256 * sum(byte > 127 for byte in rest)
    )


def members(stream: BinaryIO, *, whole: bool) -> Iterator[Member]:
    """The members of a `whole` archive, checked; or of a part of one that was checked before."""
    headers: list[bytes] = []
    extended: dict[bytes, bytes] = {}
    is_closed = False
    while len(block := stream.read(BLOCK)) == BLOCK:
        if is_closed := block == _ZEROS:  # More may follow, where archives were joined.
            if headers:
                raise ValueError(f"a header is missing at byte {stream.tell() - BLOCK:,}")
            continue
        if whole and not is_header(block):
            raise ValueError(_damage(stream.tell() - BLOCK))
        flag, size = block[156:157], _number(block[124:136])
        headers.append(block)
        if flag in _PAX or flag in _GNU_LONG:
            if len(headers) > _MOST_HEADERS:
                raise ValueError(_damage(stream.tell() - BLOCK))
            headers.append(text := read_exactly(stream, size + -size % BLOCK))
            extended.update(_pax(text[:size]) if flag in _PAX else {_GNU_LONG[flag]: _text(text)})
            continue
        has_more = flag == b"S" and block[482]  # GNU's map of a sparse file goes on in more blocks.
        while has_more:
            headers.append(read_exactly(stream, BLOCK))
            has_more = headers[-1][504]
        kind = SPARSE if not _SPARSE_KEYS.isdisjoint(extended) else _KINDS.get(flag, OTHER)
        size = (
            0
            if flag in _WITHOUT_DATA
            else _decimal(extended[b"size"])
            if b"size" in extended
            else size
        )
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or _name(block)
        target = extended.get(b"linkpath") or _text(block[157:257]) if kind == HARD_LINK else b""
        data, padding = read_exactly(stream, size), read_exactly(stream, -size % BLOCK)
        yield Member(_decoded(name), kind, _decoded(target), b"".join(headers), data, padding)
        headers, extended = [], {}
    if whole and stream.tell() < BLOCK:  # As a login page or a pointer of Git LFS may be.
        raise ValueError(f"it is cut short, or is not a tar archive: it has {stream.tell()} bytes")
    if whole and (not is_closed or any(block)):
        raise ValueError(
            f"it is cut short: it ends at byte {stream.tell():,} with no closing block"
        )


def _damage(offset: int) -> str:
    return f"the header at byte {offset:,} is damaged" if offset else "it is not a tar archive"


def _name(header: bytes) -> bytes:
    name = _text(header[:100])
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return _text(header[345:500]) + b"/" + name if has_prefix else name


def _pax(text: bytes) -> dict[bytes, bytes]:
    """The fields in lines of ``length key=value``."""
    fields: dict[bytes, bytes] = {}
    start = 0
    if not _OF_INTEREST.search(text):  # Most hold only times.
        return fields
    while start < len(text) and text[start]:
        space = text.find(b" ", start, start + 20)
        end = start + _decimal(text[start : max(space, start)])
        if not space < end <= len(text):
            raise ValueError("an extended header is damaged")
        key, _, value = text[space + 1 : end - 1].partition(b"=")
        fields[key] = value
        start = end
    return fields


def _decimal(digits: bytes) -> int:
    if not digits.isdigit():
        raise ValueError("an extended header is damaged")
    return int(digits)


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    if (number := int(_text(field).strip() or b"0", 8)) < 0:
        raise ValueError("a header has a negative size")
    return number


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _decoded(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
