"""Read any kind of external source a batch at a time, without losing the last short batch."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from nvidia.dali.types import BatchInfo, SampleInfo

from ..._arrays.classify import array_info
from .. import internals

Split = Callable[[Any], Any]
"""Turns a per-batch item, or a list of per-sample items, into what DALI is given."""


class Indexed:
    """A callable source that takes its position. `batch_size` is None if it gives batches."""

    def __init__(
        self, source: Callable[[Any], Any], split: Split, batch_size: int | None, batch_info: bool
    ) -> None:
        self._source, self._split = source, split
        self._batch_size, self._batch_info = batch_size, batch_info
        self._peeked: list[Any] = []
        self._end: tuple[int, int] | None = None

    def peek(self, *, keep: bool) -> Any:
        """The first item. If it is kept, the source is not asked for it a second time."""
        item = self._item(BatchInfo(0, 0), 0)
        self._peeked = [item] if keep else []
        return item

    def __call__(self, info: BatchInfo) -> Any:
        if self._batch_size is None:
            return self._split(self._item(info, 0))
        # A source need not raise StopIteration again for later positions.
        if self._end == (info.epoch_idx, info.iteration):
            raise StopIteration
        samples = []
        try:
            for row in range(self._batch_size):
                samples.append(self._item(info, row))
        except StopIteration:
            if not samples:
                raise
            self._end = info.epoch_idx, info.iteration + 1
        return self._split(samples)

    def _item(self, info: BatchInfo, row: int) -> Any:
        peeked, self._peeked = self._peeked, []
        if peeked and info.epoch_idx == info.iteration == 0:
            return peeked[0]
        if self._batch_size is None:
            return self._source(info if self._batch_info else info.iteration)
        position = info.iteration * self._batch_size + row
        return self._source(SampleInfo(position, row, info.iteration, info.epoch_idx))

    def __repr__(self) -> str:
        return repr(self._source)


class Sequential:
    """An iterable, a generator function, or a callable that takes no argument."""

    def __init__(self, source: Any, split: Split, batch_size: int | None, cycle: Any) -> None:
        if cycle in (True, "quiet", "raise") and inspect.isgenerator(source):
            raise TypeError("a generator cannot be cycled; pass its function as `source`")
        self._source, self._split = source, split
        self._batch_size, self._cycle = batch_size, cycle
        self.can_reopen = is_iterable(source) and not isinstance(source, Iterator)
        self._peeked: _Items | None = None

    def peek(self, *, keep: bool) -> Any:
        """The first item. It is kept in any case if the source cannot give it again."""
        items = self._items()
        items.held.append(next(items))
        # What is read by position loses nothing if it is read again, and may yet be shuffled.
        keep = keep and not _is_read_by_position(self._source)
        self._peeked = items if keep or not self.can_reopen else None
        return items.held[0]

    def __iter__(self) -> Iterator[Any]:
        items, self._peeked = self._peeked or self._items(), None
        return _Batches(items, self._split, self._batch_size)

    def _items(self) -> "_Items":
        reopens = self.can_reopen if self._cycle is None else self._cycle not in (False, "no")
        return _Items(self._source, reopens=reopens, wraps=self._cycle in (True, "quiet"))

    def __repr__(self) -> str:
        return repr(self._source)


def is_iterable(source: Any) -> bool:
    """Whether DALI iterates over `source`, as opposed to calling it for each item."""
    return (
        isinstance(source, Iterable)
        or hasattr(source, "__getitem__")
        or internals.sources.is_generator_function(source)
    )


def _is_read_by_position(source: Any) -> bool:
    if isinstance(source, Sequence) or array_info(source) is not None:
        return True
    return hasattr(source, "__getitem__") and not isinstance(source, Iterable)


# These are not generators, because a source may go on after it has raised StopIteration.


class _Items(Iterator[Any]):
    def __init__(self, source: Any, *, reopens: bool, wraps: bool) -> None:
        self._source, self._reopens, self._wraps = source, reopens, wraps
        self._open: Iterator[Any] | None = None
        self.held: list[Any] = []

    def __next__(self) -> Any:
        if self.held:
            return self.held.pop()
        try:
            return self._pull()
        except StopIteration:
            if self._reopens:
                self._open = None
            if not self._wraps:
                raise
        return self._pull()

    def _pull(self) -> Any:
        if self._open is None:
            if not is_iterable(self._source):
                return self._source()
            is_function = internals.sources.is_generator_function(self._source)
            self._open = iter(self._source() if is_function else self._source)
        return next(self._open)


class _Batches(Iterator[Any]):
    def __init__(self, items: _Items, split: Split, batch_size: int | None) -> None:
        self._items, self._split, self._batch_size = items, split, batch_size
        self._was_short = False

    def __next__(self) -> Any:
        if self._batch_size is None:
            return self._split(next(self._items))
        samples = [] if self._was_short else list(islice(self._items, self._batch_size))
        self._was_short = 0 < len(samples) < self._batch_size
        if not samples:
            raise StopIteration
        return self._split(samples)
