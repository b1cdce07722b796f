"""One rank's steps through one epoch."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .schedule import Schedule, Share
from .state import Cursor

# The shuffle is looked up for about this many samples at once, to spread NumPy's call overhead.
_BLOCK = 8192

Entry = tuple[int, Any]
"""A sample's index in its source, and the item if the source is a stream."""


class Step(NamedTuple):
    """What one rank loads for one batch."""

    epoch: int
    share: Share
    position: int
    """That of its first sample among all ranks', which keys its randomness."""

    indices: NDArray[np.int64]
    """The source indices of its samples; for a rank with none, the index of its filler."""

    items: Sequence[Any] | None = None
    """From a stream, the items at those indices."""

    spares: Sequence[Entry] = ()
    """From a stream, other items that could serve as filler."""

    epoch_steps: int | None = None
    """How many steps its whole epoch has, if asking the order again might give another answer."""

    held: Sequence[object] = ()
    """Keeps at hand the items that the source has fetched ahead."""

    @property
    def next_cursor(self) -> Cursor:
        """Where the run stands once this step is delivered."""
        return Cursor(self.epoch + 1) if self.share.last else Cursor(self.epoch, self.share.end)


def indexed_steps(
    schedule: Schedule,
    start: Cursor,
    length: int,
    index_at: Callable[[NDArray[np.int64]], NDArray[np.int64]],
) -> Iterator[Step]:
    """Steps through an order that can be looked up. The cost is that of this rank's samples."""
    shares = schedule.shares(start.position, length)
    while block := list(itertools.islice(shares, max(1, _BLOCK // schedule.batch_size))):
        firsts = np.array([share.first for share in block], np.int64)
        grid = np.minimum(firsts[:, None] + np.arange(min(schedule.batch_size, length)), length - 1)
        for share, indices in zip(block, index_at(grid.ravel()).reshape(grid.shape), strict=True):
            yield Step(start.epoch, share, share.first, indices[: max(share.count, 1)])


def streamed_steps(
    schedule: Schedule, start: Cursor, entries: Iterator[Entry], *, with_items: bool
) -> Iterator[Step]:
    """Steps through an order that must be walked, and whose end shows only when it comes."""
    position = start.position
    passed = deque(enumerate(itertools.islice(entries, position), 1), schedule.horizon)
    if (found := passed[-1][0] if passed else 0) < position:
        raise ValueError(
            f"the state continues after sample {position} of epoch {start.epoch}, but this epoch "
            f"has only {found}; resume with the stream or sampler that the state was saved with"
        )
    behind = [entry for _, entry in passed]  # In case all that is left is bad.
    passed.clear()
    ahead: list[Entry] = []
    failure: Exception | None = None
    while True:
        try:
            ahead.extend(itertools.islice(entries, 0 if failure else schedule.horizon - len(ahead)))
        except Exception as error:
            failure = error
        # The full steps before a failure are still good, and none of them ends the epoch.
        if failure and len(ahead) < schedule.batch_size * schedule.takers:
            raise failure
        share = schedule.share(position, schedule.horizon if failure else len(ahead))
        if share is None:
            return
        offset = share.first - position
        indices, items = zip(*ahead[offset : offset + max(share.count, 1)], strict=True)
        step = Step(
            start.epoch, share, schedule.global_position(share), np.array(indices, np.int64)
        )
        yield step._replace(items=items, spares=ahead + behind) if with_items else step
        ahead, behind = ahead[share.end - position :], []
        position = share.end
