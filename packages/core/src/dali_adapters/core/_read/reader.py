"""Spread the reading of a step over the workers."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from .._stats import Timers
from .job import Chunk, Job
from .processes import Processes
from .threads import Workers, chunks

# Threads that each hold the GIL for less than this per sample spend longer on passing it around
# than they gain, so such samples are read by one thread.
_QUICK_SECONDS = 150e-6
_LARGEST_CHUNK = 64


class Reader:
    """Reads chunks on worker threads, which may in turn hand them to processes."""

    def __init__(
        self,
        job: Job,
        workers: Workers,
        processes: Processes | None,
        timers: Timers,
        stopped: threading.Event,
    ) -> None:
        self._job = job
        self._workers = workers
        self._processes = processes
        self._timers = timers
        self._stopped = stopped
        self._seconds_per_sample: float | None = None

    def start(self, chunk: Chunk) -> Callable[[], list[Any]]:
        """Start reading. The result waits, and gives a sample or a `Failure` for each index."""
        seconds = self._seconds_per_sample
        quick = seconds is not None and seconds < _QUICK_SECONDS
        if not self._processes and (quick or not self._workers.size):
            return partial(self._read, chunk)
        futures = [
            self._workers.submit(partial(self._read, _part(chunk, rows)))
            for rows in chunks(len(chunk.indices), self._workers.size, _LARGEST_CHUNK)
        ]
        return lambda: [sample for future in futures for sample in future.result()]

    def _read(self, chunk: Chunk) -> list[Any]:
        self._check_running()
        began = time.perf_counter()
        if self._processes:
            samples = self._processes.run(self._job, chunk)
        else:
            samples = self._job.run(chunk, self._check_running)
        seconds = time.perf_counter() - began
        self._timers.add("read", seconds)
        each, before = seconds / len(samples), self._seconds_per_sample
        self._seconds_per_sample = each if before is None else 0.8 * before + 0.2 * each
        return samples

    def _check_running(self, _position: int = 0) -> None:
        if self._stopped.is_set():
            raise CancelledError


def _part(chunk: Chunk, rows: range) -> Chunk:
    cut = slice(rows.start, rows.stop)
    items = None if chunk.items is None else chunk.items[cut]
    return Chunk(chunk.epoch, chunk.position + rows.start, chunk.indices[cut], items)
