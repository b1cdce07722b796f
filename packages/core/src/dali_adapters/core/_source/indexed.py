"""A source with a length and indices."""

import operator
from collections.abc import Sequence
from typing import Any

from .._errors import path_in
from .columns import Columns


class Indexed:
    """A list, a `range`, a data set: anything with ``len`` and indexing."""

    def __init__(self, given: Any) -> None:
        self.items = given

    def length(self) -> int:
        """The number of items now."""
        if length := len(self.items):
            return length
        raise ValueError(
            f"the source is an empty {type(self.items).__name__}; a loader needs at least one "
            "sample, so check the path or filter that made it"
        )

    def path_of(self, index: int) -> str | None:
        """The file behind an index, if the source knows it."""
        if isinstance(self.items, (list, tuple)):
            return path_in(self.items[index])
        path_of = getattr(self.items, "path_of", None)
        return str(path_of(index)) if path_of else None

    def fingerprint(self, indices: Sequence[int]) -> "Fingerprint":
        """Something that changes, as far as can be seen cheaply, when these items would."""
        items = self.items
        if isinstance(items, Columns):
            return Fingerprint(items.checksum(indices), [])
        if isinstance(items, (list, dict)):
            return Fingerprint(len(items), [items[i] for i in indices if i < len(items)])
        return Fingerprint(len(items), list(getattr(items, "__dict__", {}).values()))


class Fingerprint:
    """A number, and objects that are compared by identity."""

    def __init__(self, number: int, objects: list[Any]) -> None:
        self._number = number
        self._objects = objects

    def matches(self, other: "Fingerprint") -> bool:
        """Whether nothing was replaced between the two."""
        return (
            self._number == other._number
            and len(self._objects) == len(other._objects)
            and all(map(operator.is_, self._objects, other._objects))
        )
