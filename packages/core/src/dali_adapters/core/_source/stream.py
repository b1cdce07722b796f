"""A source that can only be walked from its start."""

import copy
from collections.abc import Iterator
from typing import Any

from .._arrays.structure import StructureError
from .._errors import Skipped, sample_error
from .epochs import EpochSetter
from .passes import PassError, Passes, known_length
from .reuse import StreamItems


class Stream:
    """An iterable, or a function that returns one for each epoch."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self._passes = Passes(given, "source")
        self._epochs = EpochSetter(given)

    def length(self) -> int | None:
        """The number of items, if the stream declares it."""
        return known_length(self.given)

    def announce(self, epoch: int) -> None:
        """Tell the stream that `epoch` begins."""
        self._epochs.announce(epoch)

    def entries(self, epoch: int, *, divided: bool) -> Iterator[tuple[int, Any]]:
        """Each item of `epoch` with its place. `divided` says that ranks will share them out."""
        made = self._passes.begin(epoch, divided=divided)
        return self._numbered(self._passes.open(made), self.length())

    def path_of(self, index: int, epoch: int) -> None:
        """A stream cannot look an index up."""

    def fork(self) -> "Stream":
        """A twin that can be read without using up this stream."""
        twin = copy.copy(self)
        twin._passes = self._passes.fork()
        return twin

    def _numbered(self, items: Iterator[Any], declared: int | None) -> Iterator[tuple[int, Any]]:
        count, keep = 0, StreamItems().keep
        try:
            for count, item in enumerate(items, 1):
                if declared is not None and count > declared:
                    break
                yield count - 1, keep(item)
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
