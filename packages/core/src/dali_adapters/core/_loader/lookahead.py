"""The bounded queue of batches that are under way."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from .._order.plan import Plan
from .._order.state import Cursor
from .._order.steps import Step
from .._source.indexed import Indexed
from .assembler import Ready

Submit = Callable[[Callable[[], Step | None]], Future[Ready | None]]
"""Starts on the step that a function gives. None stands for the end, on both sides."""


class _Pending(NamedTuple):
    future: Future[Ready | None]
    early: tuple[Step, Any] | None = None
    """If the step was started before its epoch: the step, and what its items were then."""


class Lookahead:
    """Tops the queue up whenever a batch is taken, so `depth` batches follow the current one."""

    def __init__(self, plan: Plan, depth: int) -> None:
        self._plan = plan
        self._depth = depth
        self._queue: deque[_Pending] = deque()
        self._steps: Iterator[Step] = iter(())
        self._epoch = 0

    def can_start(self, start: Cursor) -> bool:
        """Whether what was started ahead of time, if anything, is still right for `start`."""
        source = self._plan.source
        early = [pending.early for pending in self._queue if pending.early]
        if not early or not isinstance(source, Indexed):
            return True
        return start == Cursor(early[0][0].epoch) and all(
            then == source.fingerprint(step.indices.tolist()) for step, then in early
        )

    def begin(self, start: Cursor, *, overlap: bool) -> None:
        """Turn to the epoch at `start`. With `overlap`, the queue runs on into the next one."""
        self._epoch = start.epoch
        if not (self._queue and self._queue[0].early):
            self._queue.clear()
            self._steps = _endless(self._plan, start) if overlap else self._plan.steps(start)

    def take(self, submit: Submit) -> Ready | None:
        """Top the queue up, and wait for the next batch."""
        while len(self._queue) <= self._depth:
            self._queue.append(self._start_next(submit))
        return self._queue.popleft().future.result()

    def drain(self, make: Callable[[Step], Ready]) -> Ready | None:
        """The next batch, starting no other. Once the queue is empty, this thread makes it."""
        if self._queue:
            return self._queue.popleft().future.result()
        step = next(self._steps, None)
        return step and make(step)

    def _start_next(self, submit: Submit) -> _Pending:
        source, steps = self._plan.source, self._steps
        if not isinstance(source, Indexed):  # A stream may block, so another thread pulls it.
            return _Pending(submit(lambda: next(steps, None)))
        try:
            step = next(steps, None)
        except Exception as error:  # It must arrive after the batches before it.
            failed: Future[Ready | None] = Future()
            failed.set_exception(error)
            return _Pending(failed)
        early = None
        if step and step.epoch > self._epoch:
            early = step, source.fingerprint(step.indices.tolist())
        return _Pending(submit(lambda: step), early)

    def clear(self) -> None:
        """Let go of the batches."""
        self._queue.clear()


def _endless(plan: Plan, start: Cursor) -> Iterator[Step]:
    """The steps of one epoch after another, until one has none."""
    while first := next(steps := plan.steps(start), None):
        yield first
        yield from steps
        start = Cursor(start.epoch + 1)
