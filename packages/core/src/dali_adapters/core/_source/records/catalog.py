"""Get each shard's index: from the cache folder, from an index file, or by reading the shard."""

import io
import json
import os
import random
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..store.parallel import in_parallel
from ..store.store import File, Store
from ..store.streams import RangeFile, streamed
from ..store.urls import digest, is_url, shown
from .folder import Folder
from .index import LINKS, MAGIC, SUMMARY, VERSION, Index, Summary, read_sections

# Each holds a few chunks of its shard in memory.
_INDEXED_AT_ONCE = 8

Build = Callable[[File], Index]


class Catalog:
    """The indexes of the shards of one format. Each is tied to its shard's size and version.

    A file may be rewritten and keep both. So an index that is not `checked` against each record
    is also tied to the time of a local shard's last change, which even ``chmod`` sets.
    """

    def __init__(self, kind: str, store: Store, folder: Folder, *, checked: bool) -> None:
        self._kind = kind
        self._checked = checked
        self._store = store
        self._folder = folder

    def summaries(self, files: Sequence[File], build: Build, shared: str | None) -> list[Summary]:
        """One for each shard. `shared` is an index file to look in before building any."""
        found = {file: self._cached(file, SUMMARY) for file in files}
        if shared and (missing := [file for file in found if not found[file]]):
            self._adopt(shared, missing)
            found.update({file: self._cached(file, SUMMARY) for file in missing})
        missing = [file for file in found if not found[file]]
        if shared and missing:
            warnings.warn(
                f"the index {shown(shared)} lacks {len(missing):,} of the shards as they are now, "
                f"such as {missing[0]}, so those are indexed here",
                stacklevel=2,
            )
        # Ranks that start together then begin on different shards, and so share the work.
        random.SystemRandom().shuffle(missing)
        built = in_parallel(
            lambda file: self.sections(file, SUMMARY, build), missing, _INDEXED_AT_ONCE, "Indexing"
        )
        found.update(zip(missing, built, strict=True))
        return [json.loads(found[file][-1]) for file in files]

    def sections(self, file: File, last: int, build: Build) -> list[bytes]:
        """The prefix of a shard's index, and its sections up to `last`."""
        if sections := self._cached(file, last):
            return sections
        with self._folder.making(path := self._path(file)):
            if sections := self._cached(file, last):
                return sections
            index = build(file)
            self._store.confirm(file)
            index.summary.update(self._ties(file), name=shown(file.url))
            self._folder.write(path, data := index.encoded())
        return read_sections(io.BytesIO(data), len(data), last + 1)

    def save(self, files: Sequence[File], build: Build, target: str) -> None:
        """Write the indexes of these shards as one file."""
        with suppress(FileNotFoundError, PermissionError):
            old = self._store.look(target)
            if RangeFile(self._store, old).read(len(MAGIC)) not in (MAGIC, b""):
                raise FileExistsError(f"{old} exists and is not an index; choose another name")
        beside = None if is_url(target) else Path(target).parent
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=beside) as scratch:
            with (draft := Path(scratch, "index")).open("wb") as stream:
                for file in files:
                    stream.writelines(self.sections(file, LINKS, build))
            if beside:
                draft.replace(target)
            else:
                self._store.upload(draft, target)

    def _cached(self, file: File, last: int) -> list[bytes]:
        """Empty if the index is missing, stale or damaged."""
        with suppress(OSError, ValueError), self._path(file).open("rb") as stream:
            sections = read_sections(stream, os.fstat(stream.fileno()).st_size, last + 1)
            if self._ties(file).items() <= json.loads(sections[1]).items():
                return sections
        return []

    def _adopt(self, shared: str, files: Sequence[File]) -> None:
        """Copy into the cache folder what an index file has for these shards, wherever they lay."""
        wanted = defaultdict(list)
        for file in files:
            wanted[_likeness({**self._ties(file), "name": shown(file.url)})].append(file)
        best: dict[File, int] = {}
        source = self._store.look(shared)
        with streamed(self._store, source) as stream:
            while stream.peek(1):
                sections = _shared_sections(stream, source)
                summary = json.loads(sections[1])
                for file in wanted.get(_likeness(summary), ()):
                    # Shards in two folders may agree in name, size and time.
                    ending = os.path.commonprefix([summary["name"][::-1], shown(file.url)[::-1]])  # noqa: RUF071
                    if len(ending) > best.get(file, 0):
                        best[file] = len(ending)
                        with self._folder.making(path := self._path(file)):
                            self._folder.write(path, b"".join(sections))

    def _ties(self, file: File) -> Summary:
        return {"kind": self._kind, "size": file.size, "version": file.version}

    def _path(self, file: File) -> Path:
        name = digest(file.url) + ("" if self._checked else f"-{file.changed}")
        return self._folder.path / f"indexes/{name}.{self._kind}.{VERSION}.index"


def _likeness(summary: Summary) -> tuple[object, ...]:
    return Path(summary["name"]).name, summary["kind"], summary["size"], summary["version"]


def _shared_sections(stream: BinaryIO, source: File) -> list[bytes]:
    try:
        return read_sections(stream, source.size, LINKS + 1)
    except ValueError as error:
        raise ValueError(f"the index {source} cannot be used: {error}") from None
