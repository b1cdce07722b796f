"""Run the stages ahead of the caller. This is the one place that owns threads and processes."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._collate.gather import Gatherer
from .._order.state import Cursor
from .._order.steps import Step
from .._read.processes import Processes
from .._read.reader import Reader, ReadThreads
from .._threads import LoaderThread, Pending, Workers
from .assembly import Assembler, Ready
from .pace import Pace
from .prefetch import Prefetcher
from .recovery import Recovery
from .setup import Setup
from .stages import Stages

# A thread that is stuck in the user's code for longer is left behind; it is a daemon.
_JOIN_SECONDS = 3.0

Route = list[tuple[Workers, Sequence[Callable[[Any], Any]]]]
"""The threads that a batch passes through, each with the stages that it runs."""


class Engine:
    """Takes each step through the stages, each of which has one thread that works in order.

    Between tasks the threads refer to nothing, so a forgotten loader is collected, and its
    engine closed, even if `read` refers to the loader.
    """

    _pid: int | None = None
    """The process that it runs in. None if a Ctrl-C came while it was being made."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._stopped = threading.Event()
        self._graph = None
        self._pulling = Workers(1 if setup.order.may_block else 0)
        self._indexing = Workers(1)
        self._readers = Workers(setup.readers)
        # A gather waits on memory or on the disk, so several at once are faster than one.
        gathers = isinstance(setup.collate, Gatherer) and setup.collate.is_stateless
        self._collating = Workers(max(setup.readers, 1) if gathers and not setup.graph else 1)
        self._decoders = Workers(setup.decoders)
        self._finishing = Workers(1)
        self._pace = Pace(setup.timers, serial=self._collating.size == 1 and not setup.graph)
        # Small batches need a longer queue to give every reader a sample.
        for_readers = -(-setup.readers // setup.order.schedule.batch_size)
        self._prefetcher = Prefetcher(setup.source, setup.order, max(setup.prefetch, for_readers))
        self._processes = None
        if setup.processes:
            self._processes = Processes()
        if setup.graph:
            from .._dali.graph.stage import GraphStage

            self._graph = GraphStage(
                setup.graph, setup.gpu, self._decoders, setup.buffers, setup.timers, setup.prefetch
            )
        self._pid = os.getpid()
        _open_engines.add(self)
        # Exit hooks run last to first, and ours must come before the one that DALI's import adds.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def can_start(self, setup: Setup, start: Cursor) -> bool:
        """Whether this engine, having finished an epoch, can go on with this one."""
        usable = self._pid == os.getpid() and not self._stopped.is_set()
        return usable and setup == self.setup and self._prefetcher.can_start(start)

    def begin(self, start: Cursor, *, overlap: bool) -> None:
        """Turn to the epoch at `start`."""
        setup = self.setup
        indexing = self._indexing if setup.serial else None
        threads = ReadThreads(self._readers, indexing, self._processes, self._stopped)
        selects = isinstance(setup.collate, Gatherer)
        reader = Reader(setup.source, setup.read, setup.order.seed, selects, threads, setup.timers)
        assembler = Assembler(setup, self._graph)
        self._stages = Stages(reader, assembler, Recovery(setup, reader, assembler))
        self._route = self._route_of(self._stages)
        self._is_first = True
        self._prefetcher.begin(start, overlap=overlap)

    def take(self) -> Ready | None:
        """Wait for the next step of the epoch, or None if there is none."""
        if self._pid != os.getpid():
            raise RuntimeError("this iterator was made before a fork; make a new one with iter()")
        try:
            if not self._stopped.is_set():
                if not self.setup.prefetch or (self._pace.is_racing() and not self.setup.serial):
                    return self._prefetcher.drain(self._make)
                return self._prefetcher.take(self._submit)
        except Exception:
            if not self._stopped.is_set():
                raise
        finally:
            self._pace.leave()
        raise RuntimeError("the loader was closed in the middle of this epoch")

    def close(self) -> None:
        """End all threads and processes."""
        if self._pid != os.getpid() or self._stopped.is_set():
            return
        if isinstance(threading.current_thread(), LoaderThread):
            # The garbage collector may call this on one of the threads that it waits for.
            threading.Thread(target=self.close, daemon=True).start()
            return
        self._stopped.set()
        pools = (
            *(self._pulling, self._indexing, self._readers),
            *(self._collating, self._decoders, self._finishing),
        )
        threads = [thread for pool in pools for thread in pool.stop()]
        if self._processes:
            self._processes.stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        if self._graph:
            self._graph.close()
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        if self._processes:
            self._processes.close()
        self._prefetcher.clear()
        self.setup.buffers.release()

    def __del__(self) -> None:
        self.close()

    def _route_of(self, stages: Stages) -> Route:
        reading = self._pulling, [stages.read]
        if not self._graph:
            return [reading, (self._collating, [stages.collate, stages.finish])]
        return [reading, (self._collating, [stages.collate]), (self._finishing, [stages.finish])]

    def _submit(self, step: Pending[Step | None]) -> Pending[Ready | None]:
        """Send a step along the route."""
        self._watch_first_batch()
        work: Pending[Any] = step
        for threads, stages in self._route:
            work = threads.submit(partial(_run_stages, stages, work))
        return work

    def _make(self, step: Step) -> Ready:
        """Take a step through the stages on this thread."""
        self._watch_first_batch()
        stages = self._stages
        return stages.finish(stages.collate(stages.read(step)))

    def _watch_first_batch(self) -> None:
        if self._is_first:
            self._is_first = False
            self.setup.draws.begin()


def _run_stages(stages: Sequence[Callable[[Any], Any]], earlier: Pending[Any]) -> Any:
    value = earlier.result()
    for stage in stages:
        value = None if value is None else stage(value)  # None is the epoch's end.
    return value


_open_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _close_all() -> None:
    for engine in list(_open_engines):
        engine.close()
