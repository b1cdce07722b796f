"""Take items from any source, in the way that it declares."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from .._arrays.host import is_array_type
from .._per_object import locks
from .contract import BaseSource, declared, unsafe_roots
from .libraries import wrapped_by
from .reuse import IndexedItems


class ContractError(TypeError):
    """A source broke its contract. That is a fault of its code, and not of a sample."""


class Lookup:
    """The one way in which we index a source. Any thread may use it."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._batched = declared(source, "__getitems__") if _reads_batches(source) else None
        self._single = _defined_at(source, "__getitem__") is not None
        # In one order for all loaders, so that two of them cannot wait for each other.
        self._locks = [locks.of(root) for root in sorted(unsafe_roots(source), key=id)]
        # Ours take their items through a lookup of their own.
        is_foreign = self._locks and not isinstance(source, BaseSource)
        self._keep = IndexedItems().keep if is_foreign else _as_it_is

    @property
    def is_batched(self) -> bool:
        """Whether `many` is one call of the source."""
        return self._batched is not None

    def one(self, index: int) -> Any:
        """The item at `index`."""
        if not self._locks and self._single:
            return self._source[index]
        with self._exclusive():
            return self._keep(self._source[index]) if self._single else self.many([index])[0]

    def many(self, indices: Sequence[int]) -> list[Any]:
        """The items at `indices`. The first failure is raised."""
        with self._exclusive():
            items = None if self._batched is None else self._batch(self._batched, list(indices))
            if items is None:
                return [self._keep(self._source[index]) for index in indices]
            kept: list[Any] = self._keep(items)
            return kept

    def _batch(self, batched: Callable[[list[int]], Any], indices: list[int]) -> list[Any] | None:
        items = batched(indices)
        kind: type = type(items)
        if not self._single and is_array_type(kind) and getattr(items, "ndim", 0) > 0:
            items = list(items)
        if isinstance(items, list) and len(items) == len(indices):
            return items
        if self._single and not isinstance(items, list):
            self._batched = None  # It collates, for a DataLoader whose collate_fn does nothing.
            return None
        found = f"{len(items)} items" if isinstance(items, list) else f"a {kind.__name__}"
        raise ContractError(
            f"{type(self._source).__name__}.__getitems__ returned {found} for {len(indices)} "
            "indices; it must return a list with one item for each"
        )

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with ExitStack() as held:
            for lock in self._locks:
                held.enter_context(lock)
            yield


def _as_it_is(item: Any) -> Any:
    return item


def _reads_batches(source: object) -> bool:
    """Whether `__getitems__` is there, and would not pass over a subclass's `__getitem__`."""
    batched, single = (_defined_at(source, name) for name in ("__getitems__", "__getitem__"))
    if batched is None or (single is not None and single < batched):
        return False
    return all(map(_reads_batches, wrapped_by(source)))


def _defined_at(source: object, name: str) -> int | None:
    """How far up from the class of `source` a method is defined."""
    for level, kind in enumerate(type(source).__mro__):
        # torch's Dataset has a __getitem__ that only raises.
        is_stub = kind.__name__ == "Dataset" and kind.__module__.startswith("torch.")
        if vars(kind).get(name) is not None and not is_stub:
            return level
    return None
