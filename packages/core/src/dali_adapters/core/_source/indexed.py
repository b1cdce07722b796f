"""A source with a length and indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import path_in
from .columns import Columns
from .files import Files
from .fingerprint import fingerprint

# Looking an item up in these runs none of the user's code.
_CONTAINERS = (list, tuple, range, np.ndarray, np.memmap)


class Indexed:
    """A list, a `range`, a data set: anything with ``len`` and indexing."""

    def __init__(self, given: Any) -> None:
        self.items = given
        self.is_transparent = type(given) in (*_CONTAINERS, Columns, Files)
        """Whether `fingerprint` sees the items themselves."""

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

    def fingerprint(self, indices: Sequence[int]) -> Any:
        """Something that changes with these items; for an opaque source, with its attributes."""
        items, length = self.items, len(self.items)
        present = [index for index in indices if index < length]
        if type(items) is Columns:
            return length, fingerprint(items.rows(present))
        if type(items) in _CONTAINERS:
            return length, fingerprint([items[index] for index in present])
        attributes = {} if type(items) is Files else getattr(items, "__dict__", {})
        return length, fingerprint(attributes, depth=1)
