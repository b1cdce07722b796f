"""Which epoch comes next, and how far the caller has got."""

import threading
from dataclasses import replace
from typing import NamedTuple

from .._order.contract import Order
from .._order.schedule import Share
from .._order.skipping import Skipping
from .._order.state import Cursor


class Steering(NamedTuple):
    """What a trainer asks of one epoch, as `Steered` describes it."""

    skip: int = 0
    even: bool = False

    def apply(self, order: Order) -> Order:
        """The order for that epoch."""
        if self.even:
            order = replace(order, schedule=replace(order.schedule, even=True))
        return Skipping(order.schedule, order.seed, order, self.skip) if self.skip else order


class EpochStart:
    """Where the next iterator begins. Its first delivery uses that epoch up."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.steering = Steering()
        self.used = False

    @property
    def is_whole(self) -> bool:
        """Whether the iterator begins with its epoch's first step."""
        return not (self.cursor.position or self.steering.skip)


class Progress:
    """Follows the iterator that most recently began to deliver."""

    def __init__(self, cursor: Cursor | None = None, delivered: Cursor | None = None) -> None:
        self._lock = threading.RLock()
        self.share: Share | None = None
        """That of the batch that was delivered last."""
        self.choose(cursor or Cursor())
        self.delivered: Cursor = delivered or cursor or Cursor()

    def choose(self, cursor: Cursor) -> None:
        """Let the next iterator start at `cursor`."""
        with self._lock:
            self.delivered = cursor
            self.upcoming = EpochStart(cursor)
            self.epoch_steps: int | None = None
            """Inside the loop, the length of its epoch, if the order has fixed that."""
            self._followed: EpochStart | None = None
            self._in_loop = False

    def for_copy(self) -> tuple[Cursor, Cursor]:
        """Where the batch that would come next stands, inside a loop too; and `delivered`."""
        with self._lock:
            return self.delivered if self._in_loop else self.upcoming.cursor, self.delivered

    def choose_epoch(self, epoch: int) -> None:
        """Let the next iterator give `epoch`. A loaded state within that epoch still holds."""
        with self._lock:
            cursor = self.upcoming.cursor
            self.choose(cursor if cursor.epoch == epoch else Cursor(epoch))

    def advance(self, start: EpochStart, cursor: Cursor, epoch_steps: int | None = None) -> None:
        """Record that the iterator from `start` has delivered everything before `cursor`."""
        with self._lock:
            start.used = True
            if start is self.upcoming:
                self._followed = start
                self.upcoming = EpochStart(Cursor(start.cursor.epoch + 1))
            if start is self._followed:
                self.delivered, self.epoch_steps = cursor, epoch_steps
                self._in_loop = True

    def leave(self, start: EpochStart) -> None:
        """Record that the loop over the iterator from `start` has ended."""
        with self._lock:
            if start is self._followed:
                self.epoch_steps, self._in_loop = None, False
