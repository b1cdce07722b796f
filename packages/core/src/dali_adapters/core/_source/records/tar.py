"""Tar shards, by WebDataset's conventions."""

import io
import json
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

import google_crc32c

from ..store.per_process import PerProcess
from ..store.store import RETRIES, File
from .compression import unpack
from .framed import Framed, within_limit
from .index import KEYS, LINKS, SPAN, Index, Span
from .listing import Location, Urls
from .source import Access
from .tar_members import FILE, HARD_LINK, OTHER, SPARSE, Member, is_header, members

_METADATA = re.compile(r"(\./)?__[^/]*__(/|$)")


def tar_shards(
    urls: Urls,
    fields: Mapping[str, str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache: Location | None = None,
    cache_limit: int | None = None,
    retries: int = RETRIES,
    index: Location | None = None,
) -> "TarShards":
    """The samples of tar archives, plain or compressed, such as WebDataset's.

    A sample is a run of members whose paths agree up to the first dot of their name:
    ``{"key": str, extension: bytes, ...}``. ``cls`` is an int and ``txt`` a str, and a member
    that ends in ``.gz`` is unpacked.

    Args:
        urls: A path or URL, a glob, a brace pattern such as ``{000..099}``, or a list of them.
        fields: Gives only these, and ``key``: ``{"image": "jpg;png", "label": "cls"}``. Of
            several extensions, the first that a sample has is taken.
        storage_options: For fsspec: keys, an endpoint, headers.
        cache: The folder for indexes and unpacked shards; by default, in the user's cache folder.
        cache_limit: The most bytes of unpacked shards; by default, half of the free space.
        retries: How often a request is repeated after a time-out, a 5xx reply or a cut one.
        index: A file or URL that ``dali-adapters index`` wrote, which spares reading the shards.
    """
    return TarShards(Access(urls, storage_options, cache, cache_limit, retries, index), fields)


class TarShards(Framed):
    """What `tar_shards` returns."""

    kind = "tar"

    def __init__(self, access: Access, fields: Mapping[str, str] | None) -> None:
        self._fields = None if fields is None else _choices(fields)
        self._latest: PerProcess[dict[int, tuple[int, Any]]] = PerProcess(dict)
        super().__init__(access, self._fields)

    def _is_plain(self, head: bytes) -> bool:
        return is_header(head)

    def _scan(self, stream: BinaryIO, file: File) -> Index:
        samples, contents = _Samples(), dict[str, Span]()
        links: dict[str, Span] = {}
        for member in members(stream, whole=True):
            end = stream.tell()
            start = end - len(member.padding) - len(member.data)
            if member.kind == FILE:
                contents[member.name] = start, len(member.data), google_crc32c.value(member.data)
            elif member.kind == HARD_LINK and member.target in contents:
                links[str(end)] = contents[member.name] = contents[member.target]
            samples.add(member, start - len(member.headers))
        summary = {}
        if samples.scattered is not None:
            summary["warning"] = (
                f"the members of {samples.scattered!r} are not next to each other, so they are "
                "separate samples; pack the archive with `tar --sort=name`"
            )
        return Index(
            summary, b"".join(SPAN.pack(*span) for span in samples.spans), samples.keys, links
        )

    def _sample(self, record: bytes, shard: int, start: int) -> dict[str, Any]:
        key, found, stream = "", {}, io.BytesIO(record)
        for member in members(stream, whole=False):
            if name := _split(member):
                key = name[0]
                found[name[1]] = member, start + stream.tell()
        if self._fields is None and "key" in found:
            raise ValueError('a member ends in ".key"; give it another name with fields=')
        sample: dict[str, Any] = {"key": key}
        for field, choices in (self._fields or {name: [name] for name in found}).items():
            if (extension := next(filter(found.__contains__, choices), None)) is None:
                raise ValueError(
                    f"it has no {' or '.join(choices)} for {field!r}, only {', '.join(found)}"
                )
            sample[field] = _decoded(extension, self._content(shard, *found[extension]))
        return sample

    def _content(self, shard: int, member: Member, end: int) -> bytes:
        if member.kind == SPARSE:
            raise ValueError(f"{member.name!r} is a sparse file; pack it without --sparse")
        if member.kind == FILE:
            return member.data
        if span := self._parsed_section(shard, LINKS).get(str(end)):
            return self._checked(shard, span)
        raise ValueError(f"{member.name!r} is a link to {member.target!r}, which the shard lacks")

    def _key(self, shard: int, row: int) -> str:
        return str(self._parsed_section(shard, KEYS)[row])

    def _parsed_section(self, shard: int, section: int) -> Any:
        latest = self._latest()
        if (known := latest.get(section)) is None or known[0] != shard:
            known = latest[section] = shard, json.loads(self._section(shard, section))
        return known[1]


class _Samples:
    """Groups the members of an archive as they come."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.spans: list[Span] = []
        self.scattered: str | None = None
        self._extensions: dict[str, set[str]] = {}
        self._current: set[str] = set()
        self._end = self._crc = 0

    def add(self, member: Member, start: int) -> None:
        """Take the member whose headers are at `start`."""
        name = _split(member)
        if name:
            key, extension = name
            # Zero blocks between two members end a sample too, as the archives were two.
            if self.keys[-1:] != [key] or extension in self._current or start != self._end:
                self._begin(key, extension, start)
            self._current.add(extension)
        elif start != self._end:
            return
        for part in (member.headers, member.data, member.padding):
            self._crc = google_crc32c.extend(self._crc, part)
            self._end += len(part)
        if name:
            first = self.spans[-1][0]
            self.spans[-1] = first, within_limit(self._end - first), self._crc

    def _begin(self, key: str, extension: str, start: int) -> None:
        if key in self._extensions and extension not in self._extensions[key]:
            self.scattered = self.scattered or key
        self._current = self._extensions[key] = set()
        self.keys.append(key)
        self.spans.append((start, 0, 0))
        self._end, self._crc = start, 0


def _split(member: Member) -> tuple[str, str] | None:
    """The key and the extension of a member that is part of a sample."""
    folder, slash, name = member.name.rpartition("/")
    stem, _, extension = name.partition(".")
    if member.kind == OTHER or not (stem and extension) or _METADATA.match(member.name):
        return None
    return folder + slash + stem, extension.lower()


def _decoded(extension: str, data: bytes) -> bytes | int | str:
    rest, _, last = extension.rpartition(".")
    if last == "gz":
        last, data = rest.rpartition(".")[2], _gunzipped(data)
    try:
        return int(data) if last == "cls" else data.decode("utf-8-sig") if last == "txt" else data
    except ValueError:
        expected = "a whole number" if last == "cls" else "UTF-8 text"
        raise ValueError(f"its {extension} is not {expected}: {data[:40]!r}") from None


def _gunzipped(data: bytes) -> bytes:
    chunks, size = [], 0
    for chunk in unpack(io.BytesIO(data), "gzip"):
        size = within_limit(size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def _choices(fields: Mapping[str, str]) -> dict[str, list[str]]:
    if (
        not isinstance(fields, Mapping)
        or not fields
        or not all(isinstance(each, str) for each in fields.values())
    ):
        raise TypeError(f'fields must be a dict such as {{"image": "jpg;png"}}, not {fields!r}')
    if "key" in fields:
        raise ValueError('every sample has the field "key" already; choose another name')
    return {
        field: [each.strip().lstrip(".").lower() for each in extensions.split(";")]
        for field, extensions in fields.items()
    }
