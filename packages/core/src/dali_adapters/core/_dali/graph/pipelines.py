"""Run the tasks of a program, and keep the DALI objects that do so for the next batch."""

import os
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..._errors import GraphFailure
from .. import internals
from ..internals.pipelines import LeanPipeline
from .inline import Inline
from .program import Span, Task

T = TypeVar("T")

_Runner = LeanPipeline | Inline


class Pipelines:
    """Runs tasks for any number of threads, each on DALI objects that no other is using."""

    def __init__(self) -> None:
        self._idle: list[tuple[Task, Any, _Runner]] = []
        self._busy = 0
        self._closed = False
        self._changed = threading.Condition()

    def run(self, task: Task, inputs: Mapping[str, Any], span: Span, threads: int) -> list[Any]:
        """A TensorList for each output. Raises `GraphFailure` if the data made the run fail."""
        # A pipeline takes only the types and ranks that it was first given.
        forms = [(data[0].dtype, data[0].ndim) for data in inputs.values()]

        def work(pipeline: LeanPipeline) -> list[Any]:
            _feed(pipeline, task, inputs, span)
            return list(pipeline.run()[:-1])

        return self._lend(task, forms, lambda: _pipeline(task, threads), work)

    def run_inline(
        self, task: Task, inputs: Mapping[str, Any], span: Span, use: Callable[[Inline], None]
    ) -> None:
        """Let `use` evaluate the task's nodes on this thread. Raises `GraphFailure` likewise."""

        def work(inline: Inline) -> None:
            _feed(inline, task, inputs, span)
            use(inline)
            inline.forget()

        self._lend(task, Inline, lambda: _inline(task), work)

    def _lend(self, task: Task, forms: Any, make: Callable[[], Any], work: Callable[[Any], T]) -> T:
        runner = self._take(task, forms)
        try:
            runner = runner or make()
            try:
                return work(runner)
            except Exception as error:
                # DALI promises nothing of its objects after an error, so nothing may keep them.
                runner = None
                traceback.clear_frames(error.__traceback__)
                raise GraphFailure(error) from None
        finally:
            with self._changed:
                self._idle += [(task, forms, runner)] if runner else []
                self._busy -= 1
                del runner
                self._changed.notify_all()

    def drop_idle(self) -> None:
        """End the pipelines that are not running."""
        with self._changed:
            idle, self._idle = self._idle, []
        idle.clear()

    def close(self) -> None:
        """End all pipelines. Waits for running ones, which would abort an exiting interpreter."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._busy)
        self.drop_idle()

    def _take(self, task: Task, forms: Any) -> _Runner | None:
        with self._changed:
            if self._closed:
                raise RuntimeError("the loader was closed")
            self._busy += 1
            found = [n for n, idle in enumerate(self._idle) if idle[0] is task and idle[1] == forms]
            return self._idle.pop(found[-1])[2] if found else None


_built: "weakref.WeakSet[_Runner]" = weakref.WeakSet()
_forked_from_dali = False


def _refuse_after_fork() -> None:
    if _forked_from_dali:
        raise RuntimeError(
            "this process was forked while a loader's graph was running, and DALI does not survive "
            'that; start processes with the "spawn" method, or close loaders before forking'
        )


def _inline(task: Task) -> Inline:
    _refuse_after_fork()
    inline = Inline(task.program.definition, task.program.operators)
    _built.add(inline)
    return inline


def _pipeline(task: Task, threads: int) -> LeanPipeline:
    _refuse_after_fork()
    program = task.program
    pipeline = LeanPipeline(program.batch_size, threads, program.gpu, prefetch_queue_depth=1)
    pipeline.set_outputs(*task.nodes)
    for sink in task.sinks:
        pipeline.add_sink(sink)
    _built.add(pipeline)  # First, as another thread may fork during the build.
    pipeline.build()
    return pipeline


def _feed(runner: _Runner, task: Task, inputs: Mapping[str, Any], span: Span) -> None:
    for name, data in {**inputs, **task.program.implied_inputs(span)}.items():
        if name in task.operators:
            runner.feed(name, data)


def _after_fork() -> None:
    global _forked_from_dali
    for runner in _built:
        _forked_from_dali = True
        internals.pipelines.abandon(runner)


os.register_at_fork(after_in_child=_after_fork)
