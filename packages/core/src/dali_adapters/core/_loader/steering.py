"""Run an epoch for a trainer that counts batches, and gathers its ranks' results by rows."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from .._arguments import integer
from .loader import BaseLoader
from .progress import Steering

T = TypeVar("T")


class Steered(Generic[T]):
    """The batches of `iterator`, a new one from `loader`, and what is known of the latest.

    Args:
        skip: How many of the epoch's first batches to leave out, without reading them.
        even: Whether all ranks get equally many rows in the last step. Its samples then go to
            the first ranks, so that filler comes last when the ranks' rows are joined.
    """

    def __init__(
        self, loader: BaseLoader, iterator: Iterator[T], *, skip: int = 0, even: bool = False
    ) -> None:
        self._progress = loader._runtime.progress
        self._iterator = iterator
        self._steering: Steering | None = Steering(integer("skip", skip, least=0), even)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if self._steering is None:
            return next(self._iterator)
        start = self._progress.upcoming
        start.steering, self._steering = self._steering, None
        try:
            return next(self._iterator)
        finally:
            start.steering = Steering()  # If this fails, the next iterator has the same start.

    @property
    def is_last(self) -> bool:
        """Whether the latest batch ends the epoch."""
        return bool((share := self._progress.share) and share.last)

    @property
    def remainder(self) -> int:
        """With `even`, the number of samples on all ranks in a step that is not full; else 0."""
        return share.remainder if (share := self._progress.share) else 0

    @property
    def has_filler(self) -> bool:
        """Whether the latest batch has more rows than this rank has samples."""
        return bool((share := self._progress.share) and share.rows > share.count)
