"""`cached`, and the source that it returns."""

import json
import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from ..._arguments import integer
from ..._arrays.structure import Structure, describe
from ..._images.shrinking import postponed, shrink
from ..combine.combined import Composable
from ..contract import UNDATED, BaseSource, stamps_of, unstamped_roots
from ..indexed import Indexed
from ..kinds import open_source
from ..lookup import ContractError, Lookup
from .codec import Codec, UnknownClass, Unsupported
from .records import content_of, sealed
from .store import Store
from .summary import summary

# `repr` looks for this many samples in the cache; and reads this many, if it finds none.
_PROBES, _TRIALS = 400, 4
_PASS_KEY = 'pass key="a name and a version", and change it whenever the data do'


class Settings(NamedTuple):
    """All that a kept sample depends on, beside the source's item."""

    image: str | None
    short_side: int | None
    quality: int | None
    key: str | None

    def text(self) -> str:
        """Part of every key, and so stored."""
        return json.dumps(self._asdict())


class Cached(Composable):
    """The samples of another source, each kept in `folder` once it has been read."""

    # Its `Lookup` has a lock if need be, and images are shrunk outside of that.
    thread_safe = True

    def __init__(self, source: Any, settings: Settings, store: Store, codec: Codec) -> None:
        self.source = source
        self.folder = store.folder
        self._settings, self._store, self._codec = settings, store, codec
        self._indexed, self._lookup = Indexed(source), Lookup(source)
        self._text = settings.text()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Cached, (self.source, self._settings, self._store, self._codec)

    def __len__(self) -> int:
        return len(self.source)

    def item(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        indices = list(map(range(len(self)).__getitem__, indices))
        keys = self._keys(indices)
        samples, missing = [], {}
        for row, content in enumerate(self._store.get(keys)):
            try:
                samples.append(content and self._codec.decode(content))
            except UnknownClass:
                samples.append(content := None)
            if content is None:
                missing[row] = indices[row]
        if missing:
            made = self._read(list(missing.values()), [keys[row] for row in missing])
            for row, sample in zip(missing, made, strict=True):
                samples[row] = sample
        return samples

    @property
    def classes(self) -> Sequence[str]:
        """Those of its source."""
        return getattr(self.source, "classes", [])

    @property
    def refusal(self) -> str | None:
        """Why it keeps no more samples, once it has stopped."""
        return self._store.refusal

    def path_of(self, index: int) -> str | None:
        """The file behind a sample, if its source knows it."""
        return self._indexed.path_of(self._position(index), epoch=getattr(self.source, "epoch", 0))

    def label_of(self, index: int) -> Any:
        """The label of a sample, whose source must have `label_of`."""
        return self.source.label_of(index)

    def parts(self) -> Sequence[Any]:
        return [self.source]

    def at_epoch(self, epoch: int) -> "Cached":
        source = self._indexed.at_epoch(epoch)
        if source is self.source:
            return self
        return Cached(source, self._settings, self._store, self._codec)

    def identity(self) -> dict[str, Any]:
        return self._indexed.identity()

    def snapshot(self, indices: Sequence[int]) -> object:
        return None  # What has the same stamp is the same.

    def stamps(self, indices: Sequence[int]) -> list[str]:
        return [self._text + stamp for stamp in stamps_of(self.source, indices)]

    @property
    def fetches_ahead(self) -> bool:
        return isinstance(self.source, BaseSource) and self.source.fetches_ahead

    def fetch_ahead(self, indices: NDArray[np.int64]) -> Sequence[object]:
        sizes = self._store.sizes(self._keys(indices.tolist()))
        holds = iter(self.source.fetch_ahead(indices[np.equal(sizes, 0)]))
        return [None if size else next(holds) for size in sizes]

    def _keys(self, indices: Sequence[int]) -> list[bytes]:
        stamps = self.stamps(indices)
        if self._settings.key is None and UNDATED in "".join(stamps):
            index = next(i for i, stamp in zip(indices, stamps, strict=True) if UNDATED in stamp)
            raise ContractError(
                f"cached cannot tell when {self.path_of(index)} changes, as its store gives "
                f"neither an ETag nor a time; {_PASS_KEY}"
            )
        return [xxh3_128_digest(stamp.encode(errors="surrogatepass")) for stamp in stamps]

    def _read(self, indices: list[int], keys: list[bytes]) -> list[Any]:
        """Samples from the source, by way of their records, so that cold and warm are the same."""
        items, records = self._lookup.many(indices), {}
        samples = self._postponed(indices, items) if self._store.refusal else {}
        try:
            for row, (index, key, item) in enumerate(zip(indices, keys, items, strict=True)):
                if row not in samples:
                    records[key] = self._record(index, key, item)
                    samples[row] = self._codec.decode(content_of(records[key]))
        finally:
            # Also those before a bad sample, as they are asked for again.
            self._keep(indices, records)
        return [samples[row] for row in range(len(items))]

    def _keep(self, indices: list[int], records: dict[bytes, bytes]) -> None:
        """Store the records, but for items that changed while they were read."""
        if records and not self._store.refusal:
            with suppress(OSError):  # One has gone, which its next reading reports.
                keys = records.keys() & self._keys(indices)
                self._store.put({key: records[key] for key in records if key in keys}, self._text)

    def _postponed(self, indices: list[int], items: list[Any]) -> dict[int, Any]:
        """By row, the samples of whose image only the part that a crop needs will be decoded."""
        if self._settings.image is None or self._settings.quality is not None:
            return {}
        leaves, with_image = zip(*map(self._image_of, indices, items), strict=True)
        images = postponed(leaves, self._settings.short_side)
        try:
            content = b"".join(self._codec.encode({row: with_image[row](0) for row in images}))
        except Unsupported:  # Making its record names the sample.
            return {}
        rests = self._codec.decode(memoryview(content))
        return {row: self._image_of(indices[row], rests[row])[1](images[row]) for row in images}

    def _record(self, index: int, key: bytes, item: Any) -> bytes:
        if self._settings.image is not None:
            leaf, with_image = self._image_of(index, item)
            item = with_image(shrink(leaf, self._settings.short_side, self._settings.quality))
        return sealed(key, self._encoded(index, item))

    def _encoded(self, index: int, item: Any) -> list[bytes | memoryview]:
        try:
            return self._codec.encode(item)
        except Unsupported as error:
            raise ContractError(
                f"sample {index} holds {error}, which cached cannot keep; let the source give "
                "numbers, text, bytes, arrays and images, and make the rest from them in `read`"
            ) from None

    def _image_of(self, index: int, item: Any) -> tuple[object, Callable[[object], Any]]:
        """The item's image, and a function that gives the item with another in its place."""
        name = str(self._settings.image)
        if type(item) is dict and name in item:  # The usual case, at a twentieth of the cost.
            return item[name], lambda image: item | {name: image}
        structure = Structure(item, alike=True)
        if name not in structure.names:
            raise ContractError(
                f"cached was to shrink {describe(name)}, but sample {index} has the fields "
                f"{structure.names}; name one of them in `image`, or pass image=None"
            )
        leaves, at = structure.leaves(item), structure.names.index(name)
        return leaves[at], lambda image: structure.build([*leaves[:at], image, *leaves[at + 1 :]])

    def _origin(self) -> str:
        count = len(self)
        probes = random.Random(0).sample(range(count), min(count, _PROBES))
        with ThreadPoolExecutor(self.readers or 1) as pool:  # A stamp may take a request.
            probed = list(pool.map(self._kept_size, probes))
        return summary(self._store, count, probed, lambda: self._trial_sizes)

    def _kept_size(self, index: int) -> int:
        with suppress(Exception):  # A bad sample is not for `repr` to report.
            return self._store.sizes(self._keys([index]))[0]
        return 0

    @cached_property
    def _trial_sizes(self) -> list[int]:
        sizes = []
        for index in random.Random(0).sample(range(len(self)), min(len(self), _TRIALS)):
            with suppress(Exception):
                sizes.append(len(self._record(index, bytes(16), self._lookup.one(index))))
        return sizes


def cached(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    image: str | int | None = "image",
    short_side: int | None = None,
    quality: int | None = None,
    limit: int | None = None,
    key: str | None = None,
) -> Cached:
    """A source that gives the samples of `source`, and keeps each when it is first read.

    A sample is the same whether it was kept or not. Ranks, processes and later runs may share
    the folder.

    Args:
        source: Anything with a length and indices.
        folder: Where to keep them, best on a local disk. It is made if need be.
        image: The field to keep decoded, for `vision`: a key, a dotted path or a place in a
            tuple. With None, samples are kept as they are.
        short_side: Shrink each image until its short side has this many pixels.
        quality: Keep each image as a JPEG of this quality, from 1 to 100, and not as pixels.
        limit: The bytes at which the cache stops growing. By default half of the free space.
        key: Any text that you change when the data change. Only our sources of files need none.
    """
    if isinstance(image, int) and not isinstance(image, bool):
        image = str(image)
    if not isinstance(image, str | None):
        raise TypeError(f"image must be the name of a field, or None, not {image!r}")
    if image is None and (short_side, quality) != (None, None):
        raise ValueError("short_side and quality apply to a field, but image is None; name one")
    if short_side is not None:
        short_side = integer("short_side", short_side, least=1)
    if quality is not None and (quality := integer("quality", quality, least=1)) > 100:
        raise ValueError(f"quality must be from 1 to 100, not {quality}")
    if limit is not None:
        limit = integer("limit", limit, least=0)
    _check_source(source, key)
    settings = Settings(image, short_side, quality, key)
    return Cached(source, settings, Store(_local_folder(folder), limit), Codec())


def _check_source(source: Any, key: str | None) -> None:
    opened, kind = open_source(source), type(source).__name__
    if not isinstance(opened, Indexed):
        raise TypeError(f"cached needs a source with len() and indexing, but a {kind} is a stream")
    if opened.follows_epochs:
        raise TypeError(
            f"this {kind} has set_epoch, so its samples may differ each epoch, and a cache would "
            "repeat those of the first; cache the data underneath, and vary them in `read`"
        )
    if not isinstance(key, str | None):
        raise TypeError(f"key must be a str, not {key!r}")
    if key is None and (roots := unstamped_roots(source)):
        raise ValueError(
            f"cached cannot tell when the data of a {type(roots[0]).__name__} change; {_PASS_KEY}"
        )


def _local_folder(folder: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(folder):
        raise ValueError(f"the cache's folder must be on a disk, but is the URL {folder}")
    path = Path(folder).expanduser().absolute()
    if path.is_file():
        raise NotADirectoryError(f"the cache needs a folder, but {path} is a file")
    return path
