"""The bounded queue of batches that are under way."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from .._order.contract import Order
from .._order.state import Cursor
from .._order.steps import Step
from .._source.indexed import Indexed
from .._source.stream import Stream
from .._threads import Deferred, Done, Pending
from .assembly import Ready

Submit = Callable[[Pending[Step | None]], Pending[Ready | None]]
"""Starts on a step. None stands for the epoch's end, on both sides."""


class _Early(NamedTuple):
    """A step that was started before its epoch, and what its items were then."""

    step: Step
    snapshot: object


class Prefetcher:
    """Tops the queue up whenever a batch is taken, so `depth` batches follow the current one."""

    def __init__(self, source: Indexed | Stream, order: Order, depth: int) -> None:
        self._source = source
        self._order = order
        self._depth = depth
        self._queue: deque[tuple[Pending[Ready | None], _Early | None]] = deque()
        self._steps: Iterator[Step] = iter(())
        self._epoch = 0

    def can_start(self, start: Cursor) -> bool:
        """Whether what was started ahead of time, if anything, is still right for `start`."""
        started = [early for _, early in self._queue if early]
        if started and start != Cursor(started[0].step.epoch):
            return False
        return all(early.snapshot == self._snapshot(early.step) for early in started)

    def begin(self, start: Cursor, *, overlap: bool) -> None:
        """Turn to the epoch at `start`. With `overlap`, the queue runs on into the next one."""
        self._epoch = start.epoch
        if not (self._queue and self._queue[0][1]):
            self._queue.clear()
            self._steps = _endless(self._order, start) if overlap else self._order.steps(start)

    def take(self, submit: Submit) -> Ready | None:
        """Top the queue up, and wait for the next batch."""
        # A sampler may draw from a global generator, so no thread starts before it has done so.
        pulled = [self._pull() for _ in range(self._depth + 1 - len(self._queue))]
        self._queue.extend((submit(step), early) for step, early in pulled)
        return self._queue.popleft()[0].result()

    def drain(self, make: Callable[[Step], Ready]) -> Ready | None:
        """The next batch, starting no other. Once the queue is empty, this thread makes it."""
        if self._queue:
            return self._queue.popleft()[0].result()
        step = next(self._steps, None)
        return step and make(step)

    def clear(self) -> None:
        """Let go of the batches."""
        self._queue.clear()

    def _pull(self) -> tuple[Pending[Step | None], _Early | None]:
        if self._order.may_block:
            return Deferred(partial(next, self._steps, None)), None
        try:
            step = next(self._steps, None)
        except Exception as error:  # It must arrive after the batches before it.
            return Deferred(partial(_raise, error)), None
        if step and step.epoch > self._epoch:
            return Done(step), _Early(step, self._snapshot(step))
        return Done(step), None

    def _snapshot(self, step: Step) -> object:
        assert isinstance(self._source, Indexed)
        return self._source.snapshot(step.indices.tolist(), step.epoch)


def _raise(error: Exception) -> None:
    raise error


def _endless(order: Order, start: Cursor) -> Iterator[Step]:
    """The steps of one epoch after another, until one has none."""
    while first := next(steps := order.steps(start), None):
        yield first
        yield from steps
        start = Cursor(start.epoch + 1)
