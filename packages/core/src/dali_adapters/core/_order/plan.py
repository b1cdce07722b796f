"""Choose the order of an epoch from the source, `shuffle`, `seed` and `sampler`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from .._source.indexed import Indexed
from .._source.stream import Stream
from .keys import derive_key
from .sampler import Sampler
from .schedule import Schedule
from .shuffle import buffer_shuffled, shuffled
from .state import Cursor, OrderIdentity
from .steps import Step, indexed_steps, streamed_steps


@dataclass(frozen=True)
class Plan:
    """One rank's steps, for any epoch."""

    source: Indexed | Stream
    sampler: Sampler | None
    shuffle: bool | int
    seed: int
    schedule: Schedule
    presharded: bool = False
    """Whether the sampler gives only this rank's indices."""

    def overlaps(self, wanted: bool | None) -> bool:
        """Whether an epoch may start early. By default, only if a later change would be seen."""
        if self.sampler or not isinstance(self.source, Indexed):
            return False
        return self.source.is_transparent if wanted is None else wanted

    def identity(self) -> OrderIdentity:
        """What a saved state must agree with."""
        ranks = (self.schedule.world if self.presharded else 1) if self.sampler else None
        return OrderIdentity(self.seed, self.source.length(), self.shuffle, ranks)

    def step_count(self, start: Cursor) -> int:
        """The number of steps from `start` to the end of its epoch; a TypeError if unknown."""
        length = self.sampler.length(start.epoch) if self.sampler else self.source.length()
        if length is None:
            unsized = "sampler" if self.sampler else "source"
            raise TypeError(f"this loader has no len(), as its {unsized} has none")
        return self._cutter.step_count(max(0, length - start.position))

    def steps(self, start: Cursor) -> Iterator[Step]:
        """The steps from `start` to the end of its epoch."""
        key = derive_key(self.seed, start.epoch, "order")
        if isinstance(self.source, Stream):
            entries = self.source.entries(start.epoch)
            if self.shuffle:
                entries = buffer_shuffled(entries, self.shuffle, key)
            return streamed_steps(self.schedule, start, entries, with_items=True)
        length = self.source.length()
        if self.sampler:
            entries = self.sampler.entries(start.epoch, length)
            return streamed_steps(self._cutter, start, entries, with_items=False)
        if not self.shuffle:
            return indexed_steps(self.schedule, start, length, lambda positions: positions)
        window = length if self.shuffle is True else self.shuffle
        index_at = partial(shuffled, length=length, window=window, key=key)
        return indexed_steps(self.schedule, start, length, index_at)

    def for_peeking(self) -> "Plan":
        """A plan for the source's first samples, which leaves a stream and a sampler untouched."""
        source = self.source.fork() if isinstance(self.source, Stream) else self.source
        return Plan(source, sampler=None, shuffle=False, seed=self.seed, schedule=self.schedule)

    def global_position(self, step: Step) -> int:
        """The position of the step's first sample among all ranks', which keys its randomness."""
        if not self.presharded:
            return step.share.first
        return step.share.first * self.schedule.world + self.schedule.rank * step.share.count

    @property
    def _cutter(self) -> Schedule:
        return replace(self.schedule, rank=0, world=1) if self.presharded else self.schedule
