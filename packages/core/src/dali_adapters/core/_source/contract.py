"""What a source is, and what it may declare."""

import inspect
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from .fingerprint import fingerprint
from .libraries import is_known_safe, origins, wrapped_by
from .selection import Selection

T_co = TypeVar("T_co", covariant=True)

UNDATED = "\0"
"""Part of the stamp of an item whose store does not tell when it changes."""


class Source(Protocol[T_co]):
    """Items by index. A loader also takes a stream: an iterable, or a function that returns one.

    The loader relies on what a source declares, and otherwise takes the safe way. Beyond ``len``
    and indexing, each of these members is optional:

    ``__getitems__(indices)``
        A list of several items, as in torch. It is enough without ``__getitem__``. After a
        failure the items are asked for one by one, to find the one to blame.
    ``set_epoch(epoch)``
        Called on the caller's thread before each epoch, streams too. The loader stops once the
        source's ``epoch`` attribute shows that you call it yourself.
    ``thread_safe = True``
        Several threads may index the source at once. Otherwise one thread does, which is not the
        caller's unless ``workers=0``.
    ``path_of(index)``
        The item's name in errors.
    """

    def __len__(self) -> int:
        """The number of items. Asked whenever an epoch starts."""

    def __getitem__(self, index: int, /) -> T_co:
        """The item at an index from 0 to ``len - 1``."""


class Room(NamedTuple):
    """How much of a source the cache can hold unpacked, where that is not all of it."""

    pieces: int
    """How many of its compressed shards or row groups."""

    samples: int
    """The samples in a typical one."""


class BaseSource(ABC):
    """A source of ours, which declares more. One that wraps others declares what they do."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Any: ...

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        facts = [f"{len(self):,} samples{self._origin()}"]
        if classes := list(getattr(self, "classes", None) or ()):
            facts.append(f"{len(classes):,} classes {reprlib.repr(classes)}")
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    def _origin(self) -> str:
        """Words that follow the number of samples in its `repr`, such as ``" under /data"``."""
        return ""

    def parts(self) -> Sequence[Any]:
        """The sources that it takes its items from, each through a `Lookup`."""
        return ()

    @property
    def thread_safe(self) -> bool:
        """Whether several threads may index it at once."""
        return not any(map(unsafe_roots, self.parts()))

    @property
    def is_fixed(self) -> bool:
        """Whether the program cannot change its items, so that an epoch may start early."""
        return bool(self.parts()) and all(map(is_fixed, self.parts()))

    @property
    def readers(self) -> int:
        """How many reads it wants in flight, if that is more than there are CPUs."""
        return max((part.readers for part in self.parts() if _is_ours(part)), default=0)

    @property
    def room(self) -> Room | None:
        """If set, an order that jumps about has it unpack the same pieces over and over."""
        return min(filter(None, (p.room for p in self.parts() if _is_ours(p))), default=None)

    @property
    def fetches_ahead(self) -> bool:
        """Whether it gains from `fetch_ahead`. A wrapper that forwards that says so itself."""
        return False

    def fetch_ahead(self, indices: NDArray[np.int64]) -> Sequence[object]:
        """Start to fetch these items, neighbours together, and give a hold on each at once.

        An item stays at hand for as long as its hold lives. Indices may repeat, and come in any
        order. Only the loader's process gains from it.
        """
        return [None] * len(indices)

    def at_epoch(self, epoch: int) -> "BaseSource":
        """The source that `epoch` reads. It has the same length, and this one stays as it is."""
        return self

    def identity(self) -> dict[str, Any]:
        """JSON-safe facts, beyond its length, that a saved state must agree with."""
        return {}

    def stamps(self, indices: Sequence[int]) -> list[str]:
        """For each item, text that tells it from any other and changes with it. None is read.

        A source of files gives the file's name, size and time, the item's place in it, and the
        arguments that shape it. A wrapper gives `stamps_of` its parts' items. A source that
        has none is told apart by position alone, and so is cached only under its user's key.
        """
        return _position_stamps(self, indices)

    def select(self, indices: NDArray[np.int64]) -> Selection | None:
        """These items as rows of columns; or None for all indices, if they are not such rows."""
        return None

    def snapshot(self, indices: Sequence[int]) -> object:
        """Something that changes with these items, as far as can be seen without reading them."""
        return None if self.is_fixed else fingerprint(vars(self), depth=1)


def declared(source: object, name: str) -> Any:
    """A member of `source`, or None. One that ``__getattr__`` forwards would bypass a wrapper."""
    return None if inspect.getattr_static(source, name, None) is None else getattr(source, name)


def parts_of(source: object) -> Sequence[Any]:
    """The sources inside a wrapper that we know to add no behaviour of its own."""
    return source.parts() if isinstance(source, BaseSource) else wrapped_by(source)


def unsafe_roots(source: object) -> list[object]:
    """The objects in `source` that only one thread may index at a time."""
    claim = declared(source, "thread_safe")
    if claim is True:
        return []
    inside = [root for part in parts_of(source) for root in unsafe_roots(part)]
    known = claim is None and (parts_of(source) or is_known_safe(source))
    return inside or ([] if known else [source])


def is_fixed(source: Any) -> bool:
    """Whether the program cannot change the items of `source`."""
    return _is_ours(source) and bool(source.is_fixed)


def stamps_of(source: Any, indices: Sequence[int]) -> list[str]:
    """The stamps of some items of any source."""
    if isinstance(source, BaseSource):
        return source.stamps(indices)
    if wrapped_by(source):  # So that a key outlasts a new random split.
        return [repr(list(_inner_stamps(source, index))) for index in indices]
    return _position_stamps(source, indices)


def unstamped_roots(source: object) -> list[object]:
    """The objects in `source` whose stamps do not change with their data."""
    if not isinstance(source, BaseSource) or type(source).stamps is BaseSource.stamps:
        return [source]
    return [root for part in source.parts() for root in unstamped_roots(part)]


def _inner_stamps(wrapper: Any, index: int) -> Iterator[tuple[int, str]]:
    parts = wrapped_by(wrapper)
    for number, at in origins(wrapper, index).items():
        part = parts[number]
        yield number, stamps_of(part, [range(len(part))[at] if _is_ours(part) else at])[0]


def _position_stamps(source: Sized, indices: Sequence[int]) -> list[str]:
    length = len(source)
    return [f"{index} of {length}" for index in indices]


def _is_ours(source: object) -> bool:
    return isinstance(source, BaseSource)
