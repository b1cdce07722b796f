"""Cut the global order into steps, and each step into one run of positions for each rank."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

LastBatch = Literal["partial", "drop", "pad"]


class Share(NamedTuple):
    """One rank's part of one step."""

    first: int
    """The position of its first sample. A rank with no sample borrows this one as filler."""

    count: int  # type: ignore[assignment]
    """How many samples it takes."""

    rows: int
    """How many rows its batch has, filler included."""

    end: int
    """The position after the step, which is the same on every rank."""

    last: bool
    """Whether the step ends the epoch."""

    remainder: int = 0
    """In an `even` step that is not full, how many of all ranks' rows come before the filler."""


@dataclass(frozen=True)
class Schedule:
    """A step depends only on how many samples remain, so an epoch can resume at any position."""

    batch_size: int
    rank: int
    world: int
    last_batch: LastBatch
    presharded: bool = False
    """Whether the samples to cut are this rank's alone, as the sampler or stream shards itself."""

    even: bool = False
    """Whether all ranks get equally many rows in the last step, and the last ranks the filler."""

    @property
    def takers(self) -> int:
        """Among how many ranks each step is divided."""
        return 1 if self.presharded else self.world

    @property
    def horizon(self) -> int:
        """With this many samples left, the exact number does not affect the next step."""
        following = self.batch_size if self.last_batch == "drop" else 1
        return (self.batch_size + following) * self.takers

    def step_count(self, length: int) -> int:
        """The number of steps in an epoch of `length` samples."""
        steps, tail = divmod(max(length, 0), self.batch_size * self.takers)
        return steps + (tail > 0 and self.last_batch != "drop")

    def share(self, position: int, remaining: int) -> Share | None:
        """This rank's part of the step that starts at `position`, or None after the last step."""
        full = self.batch_size * self.takers
        fewest = full if self.last_batch == "drop" else 1
        if remaining < fewest:
            return None
        taken = min(full, remaining)
        if self.even and self.takers == self.world:
            rows = self.batch_size if self.last_batch == "pad" else -(-taken // self.world)
            count = min(max(taken - self.rank * rows, 0), rows)
            first, last = position + min(self.rank * rows, taken - 1), remaining - taken < fewest
            return Share(first, count, rows, position + taken, last, taken % full)
        starves_a_rank = 0 < remaining - taken < self.takers
        if starves_a_rank and self.last_batch == "partial" and self.batch_size > 1:
            taken = remaining - self.takers
        each, extra = divmod(taken, self.takers)
        rank = 0 if self.presharded else self.rank
        count = each + (rank < extra)
        first = position + min(rank * each + min(rank, extra), taken - 1)
        rows = self.batch_size if self.last_batch == "pad" else max(count, 1)
        return Share(first, count, rows, position + taken, remaining - taken < fewest)

    def shares(self, position: int, length: int) -> Iterator[Share]:
        """This rank's parts of the steps from `position` to the end of an epoch of `length`."""
        while share := self.share(position, length - position):
            yield share
            position = share.end

    def takes(self, positions: NDArray[np.int64], start: int, length: int) -> NDArray[np.bool_]:
        """Which of `positions` fall to this rank, in the steps from `start` on."""
        full = self.batch_size * self.takers
        # Only the last two steps can be uneven.
        even_end = start + max(self.step_count(length - start) - 2, 0) * full
        turn = (positions - start) // self.batch_size % self.takers
        own = turn == (0 if self.presharded else self.rank)
        taken: NDArray[np.bool_] = own & (start <= positions) & (positions < even_end)
        for share in self.shares(even_end, length):
            taken |= (share.first <= positions) & (positions < share.first + share.count)
        return taken

    def global_position(self, share: Share) -> int:
        """The position of the share's first sample among the samples of all ranks."""
        if not self.presharded:
            return share.first
        return share.first * self.world + self.rank * share.count
