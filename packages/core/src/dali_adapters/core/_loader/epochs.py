"""Give each iterator an engine, and keep a warm one from one epoch to the next."""

import weakref
from collections.abc import Generator

from .._order.state import Cursor
from .assembly import Ready
from .engine import Engine
from .setup import Setup


class Epochs:
    """An iterator owns its engine, so iterators never disturb each other."""

    def __init__(self) -> None:
        self._engines: weakref.WeakSet[Engine] = weakref.WeakSet()
        self._resting: list[Engine] = []
        self._any_finished = False

    def run(self, setup: Setup, start: Cursor) -> Generator[Ready, None, None]:
        """The steps from `start` to the end of its epoch. Stopping early closes the engine."""
        engine = self._engine(setup, start)
        try:
            # A loader that is used for one pass should not read anything twice.
            engine.begin(start, overlap=setup.overlap and self._any_finished)
            while (ready := engine.take()) and not ready.step.share.last:
                yield from (*ready.earlier, ready)
            if ready:
                yield from ready.earlier
        except BaseException:
            engine.close()
            raise
        # Before the last batch, as a caller that counts its steps never asks for more.
        self._resting.append(engine)
        self._any_finished = True
        if ready:
            yield ready

    def close(self) -> None:
        """Close all engines, in use or not."""
        for engine in list(self._engines):
            engine.close()
        self._resting.clear()

    def _engine(self, setup: Setup, start: Cursor) -> Engine:
        while True:
            try:
                engine = self._resting.pop()  # Atomic, so no two threads get the same one.
            except IndexError:
                self._engines.add(engine := Engine(setup))
                return engine
            if engine.can_start(setup, start):
                return engine
            engine.close()
