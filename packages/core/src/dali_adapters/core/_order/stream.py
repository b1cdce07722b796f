"""The order of a stream."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .._keys import derive_key, scramble
from .._source.stream import Stream
from .contract import Order
from .state import Cursor, Identity
from .steps import Step, streamed_steps

T = TypeVar("T")


@dataclass(frozen=True)
class Streamed(Order):
    """The items as they come, or through a shuffle buffer."""

    source: Stream
    buffer: int = 0

    may_block = True

    def steps(self, start: Cursor) -> Iterator[Step]:
        entries = self.source.entries(start.epoch, divided=self.schedule.takers > 1)
        if self.buffer:
            key = derive_key(self.seed, start.epoch, "order")
            entries = buffer_shuffled(entries, self.buffer, key)
        return streamed_steps(self.schedule, start, entries, with_items=True)

    def step_count(self, start: Cursor) -> int:
        if (length := self.source.length()) is None:
            raise TypeError("this loader has no len(), as its source has none")
        return self.schedule.step_count(length - start.position)

    def identity(self) -> Identity:
        ranks = self.schedule.world if self.schedule.presharded else None
        return Identity(self.seed, self.source.length(), self.buffer or False, ranks)


def buffer_shuffled(items: Iterable[T], size: int, key: int) -> Iterator[T]:
    """Shuffle a stream: each new item pushes a random one out of a buffer of `size`."""
    items = iter(items)
    buffer = list(itertools.islice(items, size))
    draws = _draws(key)
    for item in items:
        slot = next(draws) % size
        yield buffer[slot]
        buffer[slot] = item
    while buffer:
        slot = next(draws) % len(buffer)
        buffer[slot], buffer[-1] = buffer[-1], buffer[slot]
        yield buffer.pop()


def _draws(key: int, block: int = 1024) -> Iterator[int]:
    for start in itertools.count(0, block):
        yield from scramble(np.arange(start, start + block, dtype=np.uint64), key).tolist()
