"""The sources inside a combination, and what they declare."""

import os
import reprlib
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.structure import StructureError
from ..contract import declared, parts_of
from ..indexed import Indexed
from ..kinds import open_source
from ..lookup import Lookup
from ..passes import known_length
from ..selection import Joined, Selection
from .maps import Indices


class Part:
    """One source, as it was when it was combined."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.indexed = Indexed(given)
        self.length = len(given)
        self.varies = self.indexed.varies
        """Whether its items depend on the epoch."""

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Part, (self.given,)

    def lookup(self, epoch: int) -> Lookup:
        """The way to its items in `epoch`."""
        return Lookup(self.indexed.at_epoch(epoch)) if self.varies else self._lookup

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.given)


def checked_parts(sources: Sequence[Any]) -> list[Part]:
    """`sources`, if each has indices and at least one item."""
    if not sources:
        raise ValueError("there are no sources to combine; pass at least one")
    for number, source in enumerate(sources):
        name = f"source {number}" if len(sources) > 1 else "the source"
        kind = type(source).__name__
        if known_length(source) == 0 and not isinstance(source, (str, bytes, os.PathLike)):
            raise ValueError(f"{name} (a {kind}) is empty; check the path or filter that made it")
        if not isinstance(open_source(source), Indexed):
            raise TypeError(
                f"{name} (a {kind}) is a stream, but only sources with len() and indexing can be "
                "combined; tar_shards, tfrecords and parquet give shards those"
            )
    return list(map(Part, sources))


def common_classes(sources: Sequence[Any]) -> list[Any]:
    """The classes of those `sources` that have any, which must be the same."""
    named = [(number, names) for number, each in enumerate(sources) for names in _classes(each)]
    for number, names in named[1:]:
        first, wanted = named[0]
        ours, theirs = _spellings(wanted), _spellings(names)
        if ours != theirs:
            odd = sorted({*ours} ^ {*theirs})
            found = (
                f"only one of them has {reprlib.repr(odd)}" if odd else "they are in another order"
            )
            raise ValueError(
                f"sources {first} and {number} have different classes ({found}), so their labels "
                "would collide; make all of them with one list as `classes`"
            )
    return named[0][1] if named else []


def _spellings(names: Sequence[Any]) -> list[str]:
    return [unicodedata.normalize("NFC", str(name)) for name in names]


def _classes(source: object) -> Iterator[list[Any]]:
    if (classes := declared(source, "classes")) is None:
        for part in parts_of(source):
            yield from _classes(part)
    elif known_length(classes):
        yield list(classes)


class Table(NamedTuple):
    """The columns of all parts, one part below another."""

    empty: Selection
    starts: list[int]
    """The row at which each part's columns begin."""

    def select(self, rows: Indices) -> Selection:
        """Some of its rows."""
        return Selection(self.empty.structure, self.empty.columns, rows)


def table_of(parts: Sequence[Part]) -> Table | None:
    """The parts as one table, if they are all rows of columns with one structure."""
    nothing = np.zeros(0, np.int64)
    selections = [found for part in parts if (found := part.indexed.select(nothing, 0)) is not None]
    if len(selections) < len(parts):
        return None
    if len(selections) == 1:
        return Table(selections[0], [0])
    structure = selections[0].structure
    if any(sorted(each.structure.names) != sorted(structure.names) for each in selections):
        return None
    try:  # The keys of a dict may be in another order.
        tables = [structure.leaves(each.structure.build(each.columns)) for each in selections]
    except StructureError:
        return None
    columns = [Joined(pieces) for pieces in zip(*tables, strict=True)]
    return Table(Selection(structure, columns, nothing), columns[0].starts)
