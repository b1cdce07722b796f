"""MXNet's RecordIO files of images, as ``im2rec`` writes them."""

import io
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..store.store import RETRIES, File
from ..store.streams import RangeFile
from .framed import Framed, read_exactly, within_limit
from .index import SPAN, Index
from .listing import Location, Urls
from .source import Access

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME = struct.Struct("<4sI")
_IMAGE_HEADER = struct.Struct("<IfQQ")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def recordio(
    urls: Urls,
    labels: type[int] | type[float] = int,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache: Location | None = None,
    cache_limit: int | None = None,
    retries: int = RETRIES,
    index: Location | None = None,
) -> "RecordIO":
    """The images of MXNet's ``.rec`` files, in the files' order. Needs no MXNet, and no ``.idx``.

    Samples are ``{"image": bytes, "label": ..., "id": int}``.

    Args:
        labels: `int` for one whole number; `float` for a float32, or a vector of them.

    The other arguments are those of `tar_shards`.
    """
    return RecordIO(Access(urls, storage_options, cache, cache_limit, retries, index), labels)


class RecordIO(Framed):
    """What `recordio` returns."""

    kind = "recordio"

    def __init__(self, access: Access, labels: type[int] | type[float]) -> None:
        if labels is not int and labels is not float:
            raise TypeError(f"labels must be int or float, not {labels!r}")
        self._whole_labels = labels is int
        super().__init__(access, labels)

    def _is_plain(self, head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def _scan(self, stream: BinaryIO, file: File) -> Index:
        spans, images, stated_images, start = [], [], set(), 0
        for pieces, record in _records(stream):
            stored = b"".join(pieces)
            spans.append(span := SPAN.pack(start, len(stored), google_crc32c.value(stored)))
            start += len(stored)
            count = int.from_bytes(record[:4], "little")
            if count and len(record) == _IMAGE_HEADER.size + 4 * count:
                stated_images.add(_parsed(record)[0].item(0) - 1)
            else:
                images.append(span)
        self._refuse_if_cut(file, start)
        # insightface adds records of labels alone, one of which counts the images, as a float32.
        is_insightface = float(np.float32(len(images) + 1)) - 1 in stated_images
        return Index({}, b"".join(images if is_insightface else spans))

    def _refuse_if_cut(self, file: File, size: int) -> None:
        """The format has no end mark, but an ``.idx`` beside it knows where each record starts."""
        if not file.url.endswith(".rec"):
            return
        with suppress(FileNotFoundError, PermissionError):
            listing = self._store.look(file.url.removesuffix(".rec") + ".idx")
            offsets = RangeFile(self._store, listing).read().split()[1::2]
            if (last := max(map(int, filter(bytes.isdigit, offsets)), default=-1)) >= size:
                raise ValueError(f"it is cut short: {listing} lists a record at byte {last:,}")

    def _sample(self, record: bytes, shard: int, start: int) -> dict[str, Any]:
        [(_, joined)] = _records(io.BytesIO(record))
        label, number, image = _parsed(joined)
        if not self._whole_labels:
            return {"image": image, "label": label[()], "id": number}
        if label.size != 1 or not label.item().is_integer():
            raise ValueError(f"its label is {label}, not one whole number; pass labels=float")
        return {"image": image, "label": int(label.item()), "id": number}


def _records(stream: BinaryIO) -> Iterator[tuple[list[bytes], bytes]]:
    """Each record's pieces as they are stored, and its content.

    The writer splits a record wherever the magic number occurs in it, and leaves that out.
    """
    stored: list[bytes] = []
    parts: list[bytes] = []
    size = 0
    while frame := stream.read(_FRAME.size):
        frame += read_exactly(stream, _FRAME.size - len(frame))
        magic, word = _FRAME.unpack(frame)
        flag, length = divmod(word, 2**29)
        if magic != _MAGIC or flag not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            offset = stream.tell() - _FRAME.size
            raise ValueError(
                f"the frame at byte {offset:,} is damaged"
                if offset
                else "it is not a RecordIO file"
            )
        size = within_limit(size + _FRAME.size + length + -length % 4)
        parts.append(read_exactly(stream, length))
        stored += frame, parts[-1], read_exactly(stream, -length % 4)
        if flag in (_WHOLE, _LAST):
            yield stored, _MAGIC.join(parts)
            stored, parts, size = [], [], 0
    if parts:
        raise ValueError(f"it is cut short, in a record, at byte {stream.tell():,}")


def _parsed(record: bytes) -> tuple[NDArray[np.float32], int, bytes]:
    """The label, which has no axis if it is single; the id; and the image."""
    count = int.from_bytes(record[:4], "little")
    if len(record) < (end := _IMAGE_HEADER.size + 4 * count):
        raise ValueError("the record does not start with the header of an image")
    _, single, number, _ = _IMAGE_HEADER.unpack_from(record)
    labels = np.frombuffer(record[_IMAGE_HEADER.size : end], "<f4") if count else single
    return np.array(labels, np.float32), number, record[end:]
