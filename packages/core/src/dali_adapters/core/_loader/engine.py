"""Run the stages ahead of the caller. This is the one place that owns threads and processes."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .._collate.buffers import Buffers
from .._order.plan import Plan
from .._order.state import Cursor
from .._order.steps import Step
from .._read.job import Chunk, Job
from .._read.processes import Processes
from .._read.reader import Reader
from .._read.threads import LoaderThread, Workers
from .._source.columns import Gatherer
from .._source.indexed import Indexed
from .._stats import Timers
from .assembler import Assembler, Collate, Ready
from .lookahead import Lookahead
from .pace import Pace

if TYPE_CHECKING:
    from .._graph.stage import Graph

# A thread that is stuck in the user's code for longer is left behind; it is a daemon.
_JOIN_SECONDS = 3.0


@dataclass(frozen=True)
class Setup:
    """All that an engine is made from. It does not refer to the loader, which can so be freed."""

    plan: Plan
    read: Callable[[Any], Any] | None
    collate: Collate
    graph: "Graph | None"
    pad: Mapping[str, int | None] | None
    gpu: int | None
    cpus: int
    workers: int
    processes: bool
    prefetch: int
    max_errors: int
    buffers: Buffers
    timers: Timers


class Engine:
    """Takes each step through the stages, each of which has one thread that works in order.

    Between tasks the threads refer to nothing, so a forgotten loader is collected, and its
    engine closed, even if `read` refers to the loader.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._pid = os.getpid()
        self._stopped = threading.Event()
        self._workers = Workers(setup.workers)
        # A gather waits on memory or on the disk, so several at once are faster than one.
        gathers = isinstance(setup.collate, Gatherer) and setup.collate.is_stateless
        collators = max(setup.workers, 1) if gathers and not setup.graph else 1
        self._pulling, self._collating, self._finishing = map(Workers, (1, collators, 1))
        self._pace = Pace(setup.timers, serial=collators == 1 and not setup.graph)
        self._processes = None
        self._graph = None
        # Small batches need a longer queue to give every worker a sample.
        for_workers = -(-setup.workers // setup.plan.schedule.batch_size)
        self._lookahead = Lookahead(setup.plan, max(setup.prefetch, for_workers))
        if setup.processes:
            self._processes = Processes()
        if setup.graph:
            from .._graph.stage import GraphStage

            threads = max(1, min(setup.workers, setup.cpus))
            self._graph = GraphStage(
                setup.graph, setup.gpu, threads, self._workers, setup.buffers, setup.timers
            )
        _open_engines.add(self)
        # Exit hooks run last to first, and ours must come before the one that DALI's import adds.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def can_start(self, setup: Setup, start: Cursor) -> bool:
        """Whether this engine, having finished an epoch, can go on with this one."""
        usable = self._pid == os.getpid() and not self._stopped.is_set()
        return usable and setup == self.setup and self._lookahead.can_start(start)

    def begin(self, start: Cursor, *, overlap: bool) -> None:
        """Turn to the epoch at `start`."""
        setup, plan = self.setup, self.setup.plan
        source = plan.source.items if isinstance(plan.source, Indexed) else None
        # A new job for each epoch brings the processes' copies of the source up to date.
        job = Job(source, setup.read, plan.seed)
        reader = Reader(job, self._workers, self._processes, setup.timers, self._stopped)
        read = _indices_of if isinstance(setup.collate, Gatherer) else partial(_read, plan, reader)
        self._assembler = Assembler(
            plan, read, setup.collate, self._graph, setup.pad, setup.max_errors, setup.timers
        )
        self._lookahead.begin(start, overlap=overlap)

    def take(self) -> Ready | None:
        """Wait for the next step of the epoch, or None if there is none."""
        if self._pid != os.getpid():
            raise RuntimeError("this iterator was made before a fork; make a new one with iter()")
        try:
            if not self._stopped.is_set():
                if self._pace.is_racing() or not self.setup.prefetch:
                    return self._lookahead.drain(self._assembler.make)
                return self._lookahead.take(self._submit)
        except Exception:
            if not self._stopped.is_set():
                raise
        finally:
            self._pace.leave()
        raise RuntimeError("the loader was closed in the middle of this epoch")

    def close(self) -> None:
        """End all threads and processes."""
        if self._stopped.is_set() or self._pid != os.getpid():
            return
        if isinstance(threading.current_thread(), LoaderThread):
            # The garbage collector may call this on one of the threads that it waits for.
            threading.Thread(target=self.close, daemon=True).start()
            return
        self._stopped.set()
        pools = (self._workers, self._pulling, self._collating, self._finishing)
        threads = [thread for pool in pools for thread in pool.stop()]
        if self._processes:
            self._processes.stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        if self._processes:
            self._processes.close()
        if self._graph:
            self._graph.close()
        self._lookahead.clear()
        self.setup.buffers.release()

    def __del__(self) -> None:
        self.close()

    def _submit(self, next_step: Callable[[], Step | None]) -> Future[Ready | None]:
        assembler = self._assembler
        if isinstance(self.setup.plan.source, Indexed):
            reading = _start_reading(assembler, next_step)
            start = partial(_start_batch, assembler, lambda: reading)
        else:
            pulled = self._pulling.submit(partial(_start_reading, assembler, next_step))
            start = partial(_start_batch, assembler, pulled.result)
        if not self._graph:
            return self._collating.submit(partial(_finish_batch, start))
        started = self._collating.submit(start)
        return self._finishing.submit(partial(_finish_batch, started.result))


# Each stage waits for the result of the one before, in which None stands for the epoch's end.

_Reading = tuple[Step, Callable[[], Any]] | None
_Started = Callable[[], Ready] | None


def _start_reading(assembler: Assembler, next_step: Callable[[], Step | None]) -> _Reading:
    step = next_step()
    return None if step is None else (step, assembler.read(step))


def _start_batch(assembler: Assembler, wait: Callable[[], _Reading]) -> _Started:
    if (reading := wait()) is None:
        return None
    step, samples = reading
    return assembler.start(step, samples())


def _finish_batch(wait: Callable[[], _Started]) -> Ready | None:
    finish = wait()
    return finish() if finish else None


def _read(plan: Plan, reader: Reader, step: Step) -> Callable[[], Any]:
    position = plan.global_position(step)
    return reader.start(Chunk(step.epoch, position, step.indices.tolist(), step.items))


def _indices_of(step: Step) -> Callable[[], Any]:
    """Columns are not read: their indices go straight to the collate stage."""
    return lambda: step.indices


_open_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _close_all() -> None:
    for engine in list(_open_engines):
        engine.close()
