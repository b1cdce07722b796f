"""The bounded queue of batches that are under way."""

import itertools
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
        self._runs_on = False
        self._next: Cursor | None = None

    def can_start(self, start: Cursor) -> bool:
        """Whether what was started ahead of time, if anything, is still right for `start`."""
        started = [early for _, early in self._queue if early]
        if started and start != Cursor(started[0].step.epoch):
            return False
        return all(early.snapshot == self._snapshot(early.step) for early in started)

    def begin(self, start: Cursor, *, overlap: bool) -> None:
        """Turn to the epoch at `start`. With `overlap`, the queue runs on into the next one."""
        self._epoch = start.epoch
        if self._queue[0][1] if self._queue else self._runs_on and start == self._next:
            return  # This epoch's first steps have been taken already.
        self._queue.clear()
        self._runs_on = bool(overlap and self._depth)
        steps = _endless(self._order, start) if self._runs_on else self._order.steps(start)
        self._steps = _leading(steps, lead) if (lead := self._order.lead()) else steps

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
        step = self._step()
        return step and make(step)

    def clear(self) -> None:
        """Let go of the batches."""
        self._queue.clear()

    def _step(self) -> Step | None:
        step = next(self._steps, None)
        self._next = step and step.next_cursor
        return step

    def _pull(self) -> tuple[Pending[Step | None], _Early | None]:
        if self._order.may_block:
            return Deferred(partial(next, self._steps, None)), None
        try:
            step = self._step()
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


def _leading(steps: Iterator[Step], lead: int) -> Iterator[Step]:
    """`steps`, taken up to `lead` ahead. The lead builds up, so that a short loop costs little."""
    queue: deque[Step] = deque()
    while True:
        queue.extend(itertools.islice(steps, min(2, lead + 1 - len(queue))))
        if not queue:
            return
        yield queue.popleft()
