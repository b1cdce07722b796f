"""Which epoch comes next, and how far the caller has got."""

import threading

from .._order.state import Cursor


class Turn:
    """The right to give the epoch that begins at `start`. The first delivery uses it up."""

    def __init__(self, start: Cursor) -> None:
        self.start = start
        self.used = False


class Progress:
    """Follows the iterator that most recently began to deliver."""

    def __init__(self, cursor: Cursor | None = None) -> None:
        self._lock = threading.RLock()
        self.choose(cursor or Cursor())

    def choose(self, cursor: Cursor) -> None:
        """Let the next iterator start at `cursor`."""
        with self._lock:
            self.delivered = cursor
            self.upcoming = Turn(cursor)
            self._owner: Turn | None = None

    def choose_epoch(self, epoch: int) -> None:
        """Let the next iterator give `epoch`. A loaded state within that epoch still holds."""
        with self._lock:
            start = self.upcoming.start
            self.choose(start if start.epoch == epoch else Cursor(epoch))

    def advance(self, turn: Turn, cursor: Cursor) -> None:
        """Record that the iterator with `turn` has delivered everything before `cursor`."""
        with self._lock:
            turn.used = True
            if turn is self.upcoming:
                self._owner = turn
                self.upcoming = Turn(Cursor(turn.start.epoch + 1))
            if turn is self._owner:
                self.delivered = cursor
