"""An order that the user gives."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._source.epochs import EpochSetter
from .._source.indexed import Indexed
from .._source.passes import Passes, known_length
from .contract import Order
from .state import Cursor, Identity
from .steps import Step, streamed_steps


class Sampler:
    """An iterable of indices or of batches, or a function from the epoch to one.

    It lasts as a loader does. Errors call it `name`.
    """

    def __init__(self, given: Any, name: str) -> None:
        self.given = given
        self.passes = Passes(given, name)
        self.epochs = EpochSetter(given)

    def begin(self, epoch: int, *, divided: bool) -> tuple[Iterator[Any], int | None]:
        """What it gives in `epoch`, and how many if it says. With `divided`, ranks share them."""
        self.epochs.announce(epoch)
        made = self.passes.begin(epoch, divided=divided)
        count, entries = known_length(made), self.passes.open(made)
        # Samplers seed themselves from a global generator when first advanced. That must happen
        # now, or it would race with the training step.
        head = list(itertools.islice(entries, 1))
        return itertools.chain(head, entries), count


@dataclass(frozen=True)
class Sampled(Order):
    """``sampler=``"""

    source: Indexed
    sampler: Sampler

    def steps(self, start: Cursor) -> Iterator[Step]:
        indices, count = self.sampler.begin(start.epoch, divided=self.schedule.takers > 1)
        length = self.source.length()
        entries = ((checked_index(index, length), None) for index in indices)
        steps = streamed_steps(self.schedule, start, entries, with_items=False)
        total = None if count is None else self.schedule.step_count(count)
        return (step._replace(epoch_steps=total) for step in steps)

    def step_count(self, start: Cursor) -> int:
        if (count := known_length(self.sampler.passes.iterable(start.epoch))) is None:
            raise TypeError("this loader has no len(), as its sampler has none")
        return self.schedule.step_count(count - start.position)

    def identity(self) -> Identity:
        ranks = self.schedule.world if self.schedule.presharded else 1
        return Identity(self.seed, self.source.length(), False, ranks, self.source.identity())


def checked_index(value: Any, length: int, giver: str = "the sampler") -> int:
    """`value` as an index of a source of `length`."""
    try:
        if str(getattr(value, "dtype", type(value).__name__)).endswith("bool"):
            raise TypeError
        index = operator.index(value)
    except TypeError:
        raise TypeError(
            f"{giver} gave {value!r}; it must give single integer indices, not batches or masks"
        ) from None
    if not 0 <= index < length:
        raise IndexError(f"{giver} gave index {index}; the source has indices 0 to {length - 1}")
    return index
