"""Spread the reading of a step over the threads that the source allows."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .._order.steps import Step
from .._source.indexed import Indexed
from .._source.selection import Selection
from .._source.stream import Stream
from .._stats import Timers
from .._threads import Deferred, Done, Pending, Workers, chunks
from .job import Chunk, Job
from .processes import Processes

# Threads that each hold the GIL for less than this per sample spend longer on passing it around
# than they gain, so such samples are read by one thread.
_QUICK_SECONDS = 150e-6
_LARGEST_CHUNK = 64

Samples = list[Any] | Selection
"""A sample or a `Failure` for each row of a step; or rows of columns, which need no reading."""


class ReadThreads(NamedTuple):
    """What reading runs on."""

    workers: Workers
    indexing: Workers | None
    """The one thread that indexes a source that is not thread-safe."""

    processes: Processes | None
    """If given, each of the workers hands its chunks to a process of its own."""

    stopped: threading.Event


@dataclass(eq=False)
class Reader:
    """Reads the steps of an epoch, and the first ones of the next."""

    source: Indexed | Stream
    read: Callable[..., Any] | None
    seed: int
    selects: bool
    """Whether the collator takes a `Selection`."""

    threads: ReadThreads
    timers: Timers
    _job: tuple[int, Job] | None = None
    _seconds_per_sample: float | None = None

    def start(self, step: Step) -> Pending[Samples]:
        """Start reading. Where that is quick, it is left to the thread that wants the samples."""
        if self.selects and isinstance(self.source, Indexed):
            selection = self.source.select(step.indices, step.epoch)
            assert selection is not None
            return Done(selection)
        job, workers = self._job_of(step.epoch), self.threads.workers
        chunk = Chunk(step.epoch, step.position, step.indices.tolist(), step.items)
        found: Pending[Chunk] = Done(chunk)
        if self.threads.indexing:
            found = self.threads.indexing.submit(partial(self._look_up, job, chunk))
        if not self.threads.processes and (self._is_quick() or not workers.size):
            return Deferred(partial(self._read, job, found, range(len(chunk.indices))))
        parts = chunks(len(chunk.indices), workers.size, _LARGEST_CHUNK)
        if self.threads.processes and step.held:  # The items are at hand in this process alone.
            found = workers.submit(partial(job.look_up, chunk, self._check_running))
        return _Joined([workers.submit(partial(self._read, job, found, rows)) for rows in parts])

    def _job_of(self, epoch: int) -> Job:
        # A new job for each epoch also brings the processes' copies of the source up to date.
        known = self._job
        if known is None or known[0] != epoch:
            source = self.source.at_epoch(epoch) if isinstance(self.source, Indexed) else None
            self._job = known = epoch, Job(source, self.read, self.seed)
        return known[1]

    def _is_quick(self) -> bool:
        seconds = self._seconds_per_sample
        return seconds is not None and seconds < _QUICK_SECONDS

    def _look_up(self, job: Job, chunk: Chunk) -> Chunk:
        began = time.perf_counter()
        chunk = job.look_up(chunk, self._check_running)
        seconds = time.perf_counter() - began
        self.timers.add("read", seconds)
        self.timers.serial += seconds
        return chunk

    def _read(self, job: Job, found: Pending[Chunk], rows: range) -> list[Any]:
        chunk = found.result().part(rows)
        self._check_running()
        began = time.perf_counter()
        if self.threads.processes:
            samples = self.threads.processes.run(job, chunk)
        else:
            samples = job.run(job.look_up_together(chunk), self._check_running)
        seconds = time.perf_counter() - began
        self.timers.add("read", seconds)
        each, before = seconds / len(samples), self._seconds_per_sample
        self._seconds_per_sample = each if before is None else 0.8 * before + 0.2 * each
        return samples

    def _check_running(self, _position: int = 0) -> None:
        if self.threads.stopped.is_set():
            raise CancelledError


class _Joined(NamedTuple):
    parts: Sequence[Pending[list[Any]]]

    def result(self) -> list[Any]:
        return [sample for part in self.parts for sample in part.result()]
