"""A source that takes its items from others, and the operators that make one."""

import copy
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np

from ..._arguments import integer
from ..contract import BaseSource, stamps_of
from ..epochs import EpochSetter
from ..selection import Selection
from .maps import Chain, Found, IndexMap, Indices, Picks, groups
from .parts import Part, Table, checked_parts, common_classes, table_of


class Composable(BaseSource):
    """A source of ours with ``+``, slices and negative indices. It defines `item`."""

    _noun = "samples"

    @abstractmethod
    def item(self, index: int) -> Any:
        """The item at an index from 0 to ``len - 1``."""

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Combined": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Combined([Part(self)], Picks(range(len(self))[index]))
        return self.item(self._position(index))

    def __add__(self, other: Any) -> "Combined":
        return concat(self, other)

    def __radd__(self, other: Any) -> "Combined":
        return concat(other, self)

    def _position(self, index: int) -> int:
        """`index` from 0 to ``len - 1``, where it may have counted from the end."""
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"index {position} is out of range for {count} {self._noun}")
        return position % count


class Combined(Composable):
    """Items of other sources, by a map of indices. `classes` are those of its parts."""

    def __init__(self, parts: Sequence[Part], index_map: IndexMap) -> None:
        self._parts = parts
        self._map = index_map
        self._length = len(index_map)
        self._varies = index_map.varies or any(part.varies for part in parts)
        self.classes = common_classes(self.parts())
        self.epoch = 0

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def item(self, index: int) -> Any:
        part, epoch, inner = self._find_one(index)
        return part.lookup(epoch).one(inner)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        def items(part: Part, epoch: int, found: Found) -> list[Any]:
            return part.lookup(epoch).many(found.indices.tolist())

        return self._each(np.array([*map(self._position, indices)], np.int64), items)

    def path_of(self, index: int) -> str | None:
        """The file behind an item, if its part knows it."""
        part, epoch, inner = self._find_one(index)
        return part.indexed.path_of(inner, epoch)

    def label_of(self, index: int) -> Any:
        """The label of an item, whose part must have `label_of`."""
        part, epoch, inner = self._find_one(index)
        return part.indexed.at_epoch(epoch).label_of(inner)

    def set_epoch(self, epoch: int) -> None:
        """Let indexing give the items of `epoch`. Our loaders neither need nor heed this."""
        self.epoch = integer("the epoch", epoch, least=0)
        EpochSetter(self).announce(self.epoch)

    def at_epoch(self, epoch: int) -> "Combined":
        self._check_lengths()
        if not self._varies:
            return self
        twin = copy.copy(self)
        vars(twin).update(vars(self), epoch=epoch, _table=self._table)
        return twin

    def parts(self) -> Sequence[Any]:
        return [part.given for part in self._parts]

    @property
    def fetches_ahead(self) -> bool:
        return any(part.indexed.fetches_ahead for part in self._parts)

    def fetch_ahead(self, indices: Indices) -> Sequence[object]:
        def holds(part: Part, epoch: int, found: Found) -> Sequence[object]:
            source, at = part.indexed, found.indices
            return source.fetch_ahead(at, epoch) if source.fetches_ahead else [None] * len(at)

        return self._each(indices, holds)

    def identity(self) -> dict[str, Any]:
        facts = self._map.identity()
        for number, part in enumerate(self._parts):
            inside = part.indexed.identity().items()
            facts.update((f"source {number}'s {name}", value) for name, value in inside)
        return facts

    def stamps(self, indices: Sequence[int]) -> list[str]:
        def stamps(part: Part, epoch: int, found: Found) -> list[str]:
            prefix = f"{found.part} " if len(self._parts) > 1 else ""
            inner = stamps_of(part.indexed.at_epoch(epoch), found.indices.tolist())
            return [prefix + stamp for stamp in inner]

        return self._each(np.array(indices, np.int64), stamps)

    def select(self, indices: Indices) -> Selection | None:
        if self._table is None:
            return None
        rows = np.empty_like(indices)
        for part, epoch, found in self._find(indices):
            selection = part.indexed.select(found.indices, epoch)
            assert selection is not None
            rows[found.places] = self._table.starts[found.part] + selection.rows
        return self._table.select(rows)

    def snapshot(self, indices: Sequence[int]) -> object:
        if self.is_fixed:
            return None
        return [
            part.indexed.snapshot(found.indices.tolist(), epoch)
            for part, epoch, found in self._find(np.array(indices, np.int64))
        ]

    def _origin(self) -> str:
        return f" in a {self._map.name}"

    @cached_property
    def _table(self) -> Table | None:
        return table_of(self._parts)

    def _find(self, indices: Indices) -> Iterator[tuple[Part, int, Found]]:
        """Where `indices` lead, in groups that have one part at one of its epochs."""
        for found in self._map.find(indices, self.epoch) if len(indices) else ():
            part = self._parts[found.part]
            if isinstance(found.epochs, int):
                yield part, found.epochs, found
            elif not part.varies:
                yield part, 0, found
            else:
                for epoch, some in groups(found.epochs):
                    group = Found(found.part, found.places[some], found.indices[some], epoch)
                    yield part, epoch, group

    def _each(
        self, indices: Indices, ask: Callable[[Part, int, Found], Sequence[Any]]
    ) -> list[Any]:
        """An answer for each index. A part is asked for all of its own at once."""
        answers: list[Any] = [None] * len(indices)
        for part, epoch, found in self._find(indices):
            given = ask(part, epoch, found)
            for place, answer in zip(found.places.tolist(), given, strict=True):
                answers[place] = answer
        return answers

    def _check_lengths(self) -> None:
        for number, part in enumerate(self._parts):
            if (length := len(part.given)) != part.length:
                raise ValueError(
                    f"source {number} of a {self._map.name} had {part.length} samples when it was "
                    f"combined, and now has {length}; combine the sources again"
                )
            if isinstance(part.given, Combined):
                part.given._check_lengths()

    def _find_one(self, index: int) -> tuple[Part, int, int]:
        [(part, epoch, found)] = self._find(np.array([self._position(index)], np.int64))
        return part, epoch, int(found.indices[0])


def concat(*sources: Any) -> Combined:
    """The items of `sources`, one after another. Our own sources can also be added with ``+``."""
    listed = sources[0] if len(sources) == 1 and isinstance(sources[0], (list, tuple)) else ()
    if listed and _is_data_set(listed[0]):
        raise TypeError("concat takes each source as an argument; write concat(*sources)")
    # A long sum would otherwise nest as deep as it has terms.
    parts = [inner for part in checked_parts(sources) for inner in _links(part)]
    return Combined(parts, Chain([part.length for part in parts]))


def _is_data_set(value: object) -> bool:
    """Whether `value` is a source and no sample. torch's ``ConcatDataset`` takes a list."""
    names = (base.__name__ for base in type(value).__mro__)
    return isinstance(value, (BaseSource, range)) or any(n.endswith("Dataset") for n in names)


def _links(part: Part) -> Sequence[Part]:
    source = part.given
    is_chain = isinstance(source, Combined) and isinstance(source._map, Chain)
    return source._parts if is_chain else [part]
