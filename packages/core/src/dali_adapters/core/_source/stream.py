"""A source that can only be walked from its start."""

import copy
from collections.abc import Iterator
from typing import Any

from .._arrays.host import is_array_type
from .._collate.structure import Structure, StructureError
from .._errors import Skipped, sample_error
from .passes import EmptyPassError, Passes, known_length


class Stream:
    """An iterable, or a function that returns one for each epoch."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._passes = Passes(given, "source")
        self._structure: Structure | None = None

    def length(self) -> int | None:
        """The number of items, if the stream declares it."""
        return known_length(self._given)

    def entries(self, epoch: int) -> Iterator[tuple[int, Any]]:
        """Each item of `epoch`, with its place in the stream."""
        return self._numbered(self._passes.open(self._passes.iterable(epoch)), self.length())

    def path_of(self, index: int) -> None:
        """A stream cannot look an index up."""

    def fork(self) -> "Stream":
        """A twin that can be read without using up this stream."""
        twin = copy.copy(self)
        twin._passes = self._passes.fork()
        return twin

    def _numbered(self, items: Iterator[Any], declared: int | None) -> Iterator[tuple[int, Any]]:
        count = 0
        try:
            for count, item in enumerate(items, 1):
                if declared is not None and count > declared:
                    break
                yield count - 1, self._snapshot(item)
        except (EmptyPassError, StructureError):
            raise
        except Exception as error:
            remedy = "A stream cannot go on after an error; do work that may fail in `read`."
            raise sample_error(Skipped(count, None, error), remedy) from error
        if declared is not None and count != declared:
            found = "more" if count > declared else count
            raise ValueError(
                f"len() of the stream is {declared}, but it gave {found} items; correct its "
                "__len__, or remove it"
            )

    def _snapshot(self, item: Any) -> Any:
        """Items wait in queues, so a stream that refills one dict or array must not reach them."""
        if self._structure is None:
            self._structure = Structure(item)
        try:
            leaves = self._structure.leaves(item)
        except StructureError:
            self._structure = Structure(item)
            leaves = self._structure.leaves(item)
        return self._structure.build(map(_copied, leaves))


def _copied(leaf: Any) -> Any:
    kind: type = type(leaf)
    if kind in (list, bytearray):
        return leaf.copy()
    if not is_array_type(kind):
        return leaf
    # A tensor that is part of an autograd graph cannot be deep-copied.
    return copy.deepcopy(leaf.detach() if getattr(leaf, "requires_grad", False) else leaf)
