"""Formats in which each sample is a span of its shard's bytes."""

import io
import itertools
import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..._limits import limits
from ..store.ahead import Ahead
from ..store.per_process import PerProcess
from ..store.store import File
from ..store.streams import streamed
from ..store.urls import is_url
from .compression import compression_of, unpack
from .index import SPAN, TABLE, Index, Span
from .source import Access, Records, name_of

logger = logging.getLogger("dali_adapters")

_HEAD = 512
_LARGEST_REQUEST = 32 << 20
_LARGEST_SPAN = 2**32 - 1


@dataclass(eq=False)
class _Session:
    """What one process has learned and started."""

    tables: dict[int, bytes] = field(default_factory=dict)
    ahead: Ahead = field(default_factory=Ahead)
    first_request: threading.Lock = field(default_factory=threading.Lock)
    has_asked: bool = False
    ignores_ranges: bool = False


class Framed(Records):
    """Each span is checked against the CRC in the index, so no stale or cut reply is believed."""

    has_checksums = True

    def __init__(self, access: Access, selection: object) -> None:
        self._session = PerProcess(_Session)
        super().__init__(access, selection)

    @abstractmethod
    def _is_plain(self, head: bytes) -> bool:
        """Whether a file that starts so is of this format, though it may look compressed."""

    @abstractmethod
    def _scan(self, stream: BinaryIO, file: File) -> Index:
        """Index the unpacked content of a shard."""

    @abstractmethod
    def _sample(self, record: bytes, shard: int, start: int) -> Any:
        """The sample in the span at `start`. An error makes it a bad one."""

    def item(self, index: int) -> Any:
        shard, row = self._locate(index)
        span = self._span(shard, row)
        fetched = self._session().ahead.take(index) if self._is_remote else None
        return self._sample(self._checked(shard, span, fetched), shard, span[0])

    @property
    def fetches_ahead(self) -> bool:
        return self._is_remote

    def fetch_ahead(self, indices: NDArray[np.int64]) -> Sequence[object]:
        return self._session().ahead.start(indices.tolist(), self._runs_in, self._fetch_run)

    def _runs_in(self, indices: list[int]) -> Iterator[range]:
        """The runs of neighbours in one plain remote shard."""
        for _, numbered in itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
            neighbours = [index for _, index in numbered]
            start, stop = neighbours[0], neighbours[-1] + 1
            while start < stop:
                shard, _ = self._locate(start)
                file, summary = self._files[shard], self._summaries[shard]
                most = max(_LARGEST_REQUEST * summary["count"] // file.size, 1)
                end = min(stop, self._starts[shard + 1], start + most)
                if is_url(file.url) and not summary["compression"]:
                    yield range(start, end)
                start = end

    def _fetch_run(self, run: range) -> Iterable[bytes]:
        shard, row = self._locate(run.start)
        spans = [self._span(shard, row + offset) for offset in range(len(run))]
        first, end = spans[0][0], spans[-1][0] + within_limit(spans[-1][1])
        data = self._read(shard, first, end)
        return (data[start - first : start - first + size] for start, size, _ in spans)

    def _span(self, shard: int, row: int) -> Span:
        tables = self._session().tables
        if shard not in tables:
            tables[shard] = self._section(shard, TABLE)
        return SPAN.unpack_from(tables[shard], row * SPAN.size)

    def _checked(self, shard: int, span: Span, fetched: bytes | None = None) -> bytes:
        """The bytes of a span, as they were when the shard was indexed."""
        start, size, crc = span
        end = start + within_limit(size)
        data = self._read(shard, start, end) if fetched is None else fetched
        if google_crc32c.value(data) != crc:
            self._store.confirm(self._files[shard])
            self._unpacked.discard(self._names[shard])
            data = self._read(shard, start, end)
            if google_crc32c.value(data) != crc:
                raise ValueError(
                    "the record is not as it was when its shard was indexed; if the shard was "
                    "rewritten with the same size and time, give it a new time"
                )
        return data

    def _read(self, shard: int, start: int, end: int) -> bytes:
        file, compression = self._files[shard], self._summaries[shard]["compression"]
        if start == end:
            return b""
        session = self._session()
        if compression or (session.ignores_ranges and is_url(file.url)):
            with self._copy(file, compression, partial(streamed, self._store, file)) as copy:
                copy.seek(start)
                return copy.read(end - start)
        if self._is_remote and not session.has_asked:
            # Alone, as each of many at once might bring a whole shard.
            with session.first_request:
                if not session.has_asked:
                    try:
                        return self._request(file, start, end)
                    finally:
                        session.has_asked = True
            return self._read(shard, start, end)
        return self._request(file, start, end)

    def _request(self, file: File, start: int, end: int) -> bytes:
        data = self._store.read_range(file, start, end)
        if len(data) == end - start:
            return data
        logger.warning("the server of %s ignores ranges, so shards are copied to the cache", file)
        self._copy(file, None, partial(io.BytesIO, data)).close()
        self._session().ignores_ranges = True
        return data[start:end]

    def _copy(
        self, file: File, compression: str | None, packed: Callable[[], BinaryIO]
    ) -> BinaryIO:
        """The shard as it lies in the cache, unpacked."""

        def chunks() -> Iterator[bytes]:
            with self._blaming(file):
                yield from unpack(packed(), compression)

        return self._unpacked.open(name_of(file), f"the shard {file}", chunks)

    def _index_of(self, file: File) -> Index:
        with streamed(self._store, file) as stream:
            head = stream.peek(_HEAD)[:_HEAD]
            compression = None if self._is_plain(head) else compression_of(head)
            with self._copy(file, compression, lambda: stream) if compression else stream as plain:
                index = self._scan(plain, file)
                size = plain.tell()
        count = len(index.table) // SPAN.size
        index.summary.update(count=count, compression=compression, unpacked=size)
        return index

    def _packed_pieces(self) -> Iterator[tuple[int, int]]:
        return (
            (each["count"], each["unpacked"]) for each in self._summaries if each["compression"]
        )


def within_limit(size: int) -> int:
    """`size`, if a record may be that large."""
    if size > min(limits.max_record_bytes, _LARGEST_SPAN):
        raise ValueError(
            f"a record has {size:,} bytes or more, and limits.max_record_bytes is "
            f"{limits.max_record_bytes:,}; raise that if the size is right"
        )
    return size


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    """The next `size` bytes of a shard, which must have them."""
    data = stream.read(within_limit(size))
    if len(data) < size:
        raise ValueError(f"it is cut short, in a record, at byte {stream.tell():,}")
    return data
