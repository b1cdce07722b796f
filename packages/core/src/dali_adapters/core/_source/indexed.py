"""A source with a length and indices, as a loader sees it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import path_in
from .contract import BaseSource, Room, is_fixed, unsafe_roots
from .epochs import EpochSetter
from .fingerprint import fingerprint
from .selection import Selection

# Looking an item up in these runs none of the user's code.
_CONTAINERS = (list, tuple, range, np.ndarray, np.memmap)


class Indexed:
    """Gives what the source declares, and the safe default for all that it does not."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self._ours = given if isinstance(given, BaseSource) else None
        self._epochs = EpochSetter(given)

    def length(self) -> int:
        """The number of items now."""
        if length := len(self.given):
            return length
        raise ValueError(
            f"the source is an empty {type(self.given).__name__}; a loader needs at least one "
            "sample, so check the path or filter that made it"
        )

    @property
    def thread_safe(self) -> bool:
        """Whether several threads may index it at once."""
        return not unsafe_roots(self.given)

    @property
    def is_fixed(self) -> bool:
        """Whether the program cannot change its items."""
        return is_fixed(self.given)

    @property
    def follows_epochs(self) -> bool:
        """Whether it is told of each epoch, and so cannot be read for two at once."""
        return bool(self._epochs)

    @property
    def varies(self) -> bool:
        """Whether it has other items at an index in each epoch, as a mix does."""
        return any(self.at_epoch(epoch) is not self.given for epoch in (0, 1))

    @property
    def readers(self) -> int:
        """How many reads it wants in flight, or 0."""
        return 0 if self._ours is None else self._ours.readers

    @property
    def room(self) -> Room | None:
        """How much of it the cache can hold unpacked, where that is not all."""
        return None if self._ours is None else self._ours.room

    @property
    def fetches_ahead(self) -> bool:
        """Whether it gains from `fetch_ahead`."""
        return self._ours is not None and self._ours.fetches_ahead

    def fetch_ahead(self, indices: NDArray[np.int64], epoch: int) -> Sequence[object]:
        """Have it start to fetch these items, and give a hold on each."""
        assert self._ours is not None
        return self._ours.at_epoch(epoch).fetch_ahead(indices)

    def announce(self, epoch: int) -> None:
        """Tell the source that `epoch` begins."""
        self._epochs.announce(epoch)

    def at_epoch(self, epoch: int) -> Any:
        """What `epoch` looks its items up in."""
        return self.given if self._ours is None else self._ours.at_epoch(epoch)

    def identity(self) -> dict[str, Any]:
        """What a saved state must agree with, beyond the length."""
        return {} if self._ours is None else self._ours.identity()

    def select(self, indices: NDArray[np.int64], epoch: int) -> Selection | None:
        """These items as rows of columns, if the source is made of those."""
        return None if self._ours is None else self._ours.at_epoch(epoch).select(indices)

    def path_of(self, index: int, epoch: int) -> str | None:
        """The file behind an index, if the source knows it."""
        if isinstance(self.given, (list, tuple)):
            return path_in(self.given[index])
        path_of = getattr(self.at_epoch(epoch), "path_of", None)
        path = path_of(index) if path_of else None
        return None if path is None else str(path)

    def snapshot(self, indices: Sequence[int], epoch: int) -> object:
        """Something that changes with these items; for an opaque source, with its attributes."""
        given, length = self.given, len(self.given)
        present = [index for index in indices if index < length]
        if self._ours is not None:
            return length, self._ours.at_epoch(epoch).snapshot(present)
        if type(given) in _CONTAINERS:
            return length, fingerprint([given[index] for index in present])
        return length, fingerprint(getattr(given, "__dict__", {}), depth=1)
