"""Keep several batches in flight on one DALI pipeline."""

import threading
import traceback
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent import futures
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..._errors import GraphFailure
from ..._threads import Workers
from .. import internals
from ..internals.pipelines import Feed, LeanPipeline, TensorList, host_batch
from . import forks
from .codecs import codecs_for
from .inputs import form_of
from .program import Task

_STUCK_SECONDS = 3.0


@dataclass(eq=False)
class Run:
    """One batch for DALI."""

    task: Task
    inputs: Mapping[str, Feed]
    """DALI reads them where they lie."""

    rows: int
    outcome: list[TensorList] | Exception | None = None

    @cached_property
    def kind(self) -> object:
        """Equal for runs that can share a pipeline, which takes only its first types and ranks."""
        return self.task, [form_of(data[0]) for data in self.inputs.values()]


class Runner:
    """Launches runs ahead of the one that is waited for, so that DALI's stages overlap.

    DALI takes calls from one thread at a time, so runs are launched only when one is asked for.
    """

    def __init__(self, threads: int, depth: int) -> None:
        self._threads = threads
        self._depth = depth
        self._lock = threading.Lock()
        self._closed = False
        self._pipeline: LeanPipeline | None = None
        self._kind: object = None
        self._in_flight: deque[tuple[Run, object]] = deque()
        # A wait inside DALI cannot be interrupted, and a Python function may never return.
        self._waiter: Workers | None = None

    def outputs(self, run: Run, later: Iterable[Run] = ()) -> list[TensorList]:
        """A batch for each of the task's nodes. Raises `GraphFailure` if DALI fails on it."""
        if run.task.calls_python and not self._closed:
            self._waiter = self._waiter or Workers(1)
            self._waiter.submit(partial(self._complete, run, later)).result()
        else:
            self._complete(run, later)
        outcome, run.outcome = run.outcome, None
        if isinstance(outcome, Exception):
            raise GraphFailure(outcome)
        assert outcome is not None
        return outcome

    def close(self) -> None:
        """End the pipeline; or leave it behind, if a Python function holds it up."""
        self._closed = True
        if not self._waiter:
            self._end()
            return
        is_stuck = futures.wait([self._waiter.submit(self._end)], _STUCK_SECONDS).not_done
        threads = self._waiter.stop()
        if is_stuck:
            internals.pipelines.abandon(self._pipeline)
            internals.pipelines.abandon(list(self._in_flight))
        else:
            threads[0].join()

    def _end(self) -> None:
        with self._lock:
            self._discard()

    def _complete(self, run: Run, later: Iterable[Run]) -> None:
        waiting = deque(later)
        with self._lock:
            while run.outcome is None:
                if self._closed:
                    raise RuntimeError("the loader was closed")
                if not self._is_launched(run):
                    self._make_room(run)
                    self._launch(run)
                elif waiting and self._fits(waiting[0]):
                    if not self._is_launched(ahead := waiting.popleft()):
                        self._launch(ahead)
                else:
                    self._collect()

    def _is_launched(self, run: Run) -> bool:
        return run.outcome is not None or any(run is flying for flying, _ in self._in_flight)

    def _fits(self, run: Run) -> bool:
        pipeline = self._pipeline
        return bool(pipeline and run.rows <= pipeline.max_batch_size and run.kind == self._kind)

    def _make_room(self, run: Run) -> None:
        if self._fits(run):
            return
        while self._in_flight:
            self._collect()
        self._discard()
        task, program = run.task, run.task.program
        # Batches of no fixed size get room to grow, so that few pipelines are built.
        rows = program.batch_size
        rows = rows if run.rows <= rows else 1 << (run.rows - 1).bit_length()
        pipeline = LeanPipeline(rows, self._threads, program.gpu, prefetch_queue_depth=self._depth)
        pipeline.set_outputs(*task.nodes)
        for sink in task.sinks:
            pipeline.add_sink(sink)
        forks.register(pipeline)  # First, as another thread may fork during the build.
        with codecs_for(program.gpu):
            pipeline.build()
        self._pipeline, self._kind = pipeline, run.kind

    def _launch(self, run: Run) -> None:
        assert self._pipeline
        # A Python function may write to its arguments, even to `bytes`.
        form = _copied if run.task.calls_python else host_batch
        try:
            batches = {name: form(data) for name, data in run.inputs.items()}
            self._in_flight.append((run, batches))
            self._pipeline.launch(batches)
        except Exception as error:
            self._fail(run, error)

    def _collect(self) -> None:
        assert self._pipeline
        run = self._in_flight[0][0]
        try:
            run.outcome = self._pipeline.collect()
        except Exception as error:
            self._fail(run, error)
        else:
            self._in_flight.popleft()

    def _fail(self, run: Run, error: Exception) -> None:
        """DALI promises nothing after an error, so the other runs in flight are launched anew."""
        traceback.clear_frames(error.__traceback__)
        run.outcome = error
        self._discard()

    def _discard(self) -> None:
        if self._pipeline:
            self._pipeline.shut_down()
        self._pipeline = None
        self._in_flight.clear()  # Only now has DALI stopped reading their inputs.


def _copied(data: Feed) -> TensorList:
    if isinstance(data, np.ndarray):
        return host_batch(data.copy())
    return host_batch([x.copy() if isinstance(x, np.ndarray) else bytearray(x) for x in data])
