"""What all sources of shards share."""

import bisect
import itertools
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ..._errors import ShardError
from ..combine.combined import Composable
from ..contract import UNDATED, Room
from ..files.reading import file_stamps
from ..store.remote import REQUESTS
from ..store.store import File, Store, located
from ..store.urls import digest, is_url, shown
from .catalog import Catalog
from .folder import Folder, Unpacked
from .index import Index
from .listing import Location, Urls, find_shards


class Access(NamedTuple):
    """The arguments that every format takes."""

    urls: Urls
    storage_options: Mapping[str, Any] | None
    cache: Location | None
    cache_limit: int | None
    retries: int
    shared_index: Location | None


class Records(Composable):
    """The samples of some shards, one shard after another. A subclass is a format.

    `shards` names them, and `classes` names the labels where the shards do.
    """

    is_fixed = True
    classes: Sequence[str] = ()

    kind: ClassVar[str]
    """The format's name, which its indexes carry."""

    has_checksums: ClassVar[bool]
    """Whether its indexes hold a checksum of each record."""

    def __init__(self, access: Access, selection: object) -> None:
        """The `repr` of `selection` stands for the arguments that shape a sample."""
        self._selection = repr(selection)
        self._store = Store(access.storage_options, access.retries)
        folder = Folder(access.cache)
        self._unpacked = Unpacked(folder, access.cache_limit)
        self._catalog = Catalog(self.kind, self._store, folder, checked=self.has_checksums)
        self._files = find_shards(access.urls, self._store)
        self._is_remote = any(is_url(file.url) for file in self._files)
        shared = None if access.shared_index is None else located(access.shared_index)
        self._summaries = self._catalog.summaries(self._files, self._build, shared)
        self._starts = [0, *itertools.accumulate(each["count"] for each in self._summaries)]
        if not len(self):
            raise ValueError(f"there is no sample{self._origin()}")
        for file, summary in zip(self._files, self._summaries, strict=True):
            if "warning" in summary:
                warnings.warn(f"{file}: {summary['warning']}", stacklevel=2)
                break

    @abstractmethod
    def _index_of(self, file: File) -> Index:
        """Read a shard to index it. A `ValueError` says what is wrong with it."""

    @abstractmethod
    def _packed_pieces(self) -> Iterator[tuple[int, int]]:
        """The samples and the unpacked bytes of each piece that is read through the cache."""

    def _key(self, shard: int, row: int) -> str:
        """A sample's name within its shard."""
        return str(row)

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def shards(self) -> list[str]:
        """The paths or URLs, without credentials."""
        return [shown(file.url) for file in self._files]

    def path_of(self, index: int) -> str:
        """A sample's shard and its key or number there, as ``shard#key``. Reads no shard."""
        shard, row = self._locate(self._position(index))
        return f"{shown(self._files[shard].url)}#{self._key(shard, row)}"

    def stamps(self, indices: Sequence[int]) -> list[str]:
        places = list(map(self._locate, indices))
        states = self._states({shard for shard, _ in places})
        return [
            f"{self._names[shard]} {states[shard]} {row} {self._selection}" for shard, row in places
        ]

    @property
    def readers(self) -> int:
        return REQUESTS if self._is_remote else 0

    @property
    def room(self) -> Room | None:
        pieces = list(self._packed_pieces())
        samples, size = sum(count for count, _ in pieces), sum(size for _, size in pieces)
        if not samples or size <= self._unpacked.limit:
            return None
        return Room(len(pieces) * self._unpacked.limit // size, -(-samples // len(pieces)))

    def save_index(self, url: Location) -> None:
        """Write the indexes of all shards as one file, which any machine can take as ``index=``."""
        self._catalog.save(self._files, self._build, located(url))

    def _origin(self) -> str:
        first, *others = self._files
        return f" in {first}" + (f" and {len(others):,} more shards" if others else "")

    @cached_property
    def _names(self) -> list[str]:
        return list(map(name_of, self._files))

    def _states(self, shards: set[int]) -> dict[int, str]:
        """What can be told of each shard now, with no request."""
        files = {shard: self._files[shard] for shard in shards}
        states = {shard: "" if file.version else UNDATED for shard, file in files.items()}
        local = {shard: file.url for shard, file in files.items() if not is_url(file.url)}
        try:
            return states | dict(zip(local, file_stamps(list(local.values())), strict=True))
        except OSError:
            for shard in local:
                self._store.confirm(files[shard])
            raise

    def _locate(self, index: int) -> tuple[int, int]:
        shard = bisect.bisect_right(self._starts, index) - 1
        return shard, index - self._starts[shard]

    def _section(self, shard: int, section: int) -> bytes:
        return self._catalog.sections(self._files[shard], section, self._build)[-1]

    def _build(self, file: File) -> Index:
        with self._blaming(file):
            return self._index_of(file)

    @contextmanager
    def _blaming(self, file: File) -> Iterator[None]:
        """Turn what is wrong with a shard's content into an error that names it."""
        try:
            yield
        except ValueError as error:
            self._store.confirm(file)
            raise ShardError(f"the {self.kind} shard {file} cannot be read: {error}") from None


def name_of(file: File) -> str:
    """A name for this version of a shard, in the cache and in stamps."""
    return digest(f"{digest(file.url)} {file.size} {file.version} {file.changed}")
