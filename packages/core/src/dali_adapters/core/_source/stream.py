"""A source that can only be walked from its start."""

import copy
from collections.abc import Iterator
from typing import Any

from .._collate.leaves import detach
from .._collate.structure import StructureError
from .._errors import Skipped, sample_error
from .passes import PassError, Passes, known_length


class Stream:
    """An iterable, or a function that returns one for each epoch."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._passes = Passes(given, "source")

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
                # Items wait in queues, and the stream may refill one dict or array for each.
                yield count - 1, detach(item)
        except PassError:
            raise
        except StructureError as error:
            raise StructureError(f"item {count - 1} of the stream: {error}") from None
        except Exception as error:
            remedy = "A stream cannot go on after an error; do work that may fail in `read`."
            raise sample_error(Skipped(count, None, error), remedy) from error
        if declared is not None and count != declared:
            found = "more" if count > declared else count
            raise ValueError(
                f"len() of the stream is {declared}, but it gave {found} items; correct its "
                "__len__, or remove it"
            )
