"""A graph that is defined once, and the DALI pipelines that run it."""

import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from .._errors import GraphFailure
from .._order.keys import derive_key
from . import internals
from .inline import Inline
from .internals import LeanPipeline

T = TypeVar("T")

_Runner = LeanPipeline | Inline
_ROWS = "rows"


class Place(NamedTuple):
    """Where some consecutive samples stand, which is all that their randomness depends on."""

    seed: int
    epoch: int
    position: int
    rows: int

    def part(self, rows: range) -> "Place":
        """The place of some of these samples."""
        return self._replace(position=self.position + rows.start, rows=len(rows))


class Program:
    """DALI operators with named inputs. Each random operator gets its state as one more input."""

    def __init__(
        self, batch_size: int, gpu: int | None, numbers: Iterable[int] | None = None
    ) -> None:
        self.operators: list[internals.LiveOperator] = []
        self.batch_size = batch_size
        self.gpu = gpu
        self.definition = internals.QuietPipeline(batch_size, num_threads=1, device_id=gpu)
        self._draws: dict[str, tuple[str, int]] = {}
        self._numbers = itertools.count() if numbers is None else iter(numbers)
        with self.defining():
            self._rows = fn.external_source(name=_ROWS)

    @contextmanager
    def defining(self, node_class: type | None = None) -> Iterator[None]:
        """The scope in which operators join this program."""
        interception = internals.Interception(
            self.gpu is None, self._random_state, node_class, self.operators.append
        )
        with self.definition, internals.intercept(self.definition, interception):
            yield

    def reserve(self, operators: int) -> list[int]:
        """Numbers for random operators that run in another program, but draw as if here."""
        return list(itertools.islice(self._numbers, operators))

    def _random_state(self, seed: int | None) -> DataNode:
        name = f"random state {len(self._draws)}"
        # Operators that the user gave one seed draw the same numbers, as in stock DALI.
        self._draws[name] = ("operator", next(self._numbers)) if seed is None else ("seed", seed)
        return fn.external_source(name=name)

    def implied_inputs(self, place: Place) -> dict[str, NDArray[Any]]:
        """The inputs that follow from `place` alone."""
        positions = np.arange(place.position, place.position + place.rows, dtype=np.uint64)
        inputs: dict[str, NDArray[Any]] = {_ROWS: positions}
        for name, draw in self._draws.items():
            key = derive_key(place.seed, place.epoch, *draw)
            inputs[name] = internals.random_states(key, positions)
        return inputs

    def computing(self, outputs: Sequence[DataNode], *, side_effects: bool = True) -> "Task":
        """The part of the program that `outputs` need."""
        sinks = internals.sinks(self.definition) if side_effects else []
        # DALI takes the size of a short batch from an input, so there must always be one.
        nodes = [*outputs, self._rows]
        return Task(self, nodes, sinks, internals.operator_names(nodes + sinks))


class Task(NamedTuple):
    """Some outputs of a program."""

    program: Program
    nodes: list[DataNode]
    sinks: list[DataNode]
    operators: set[str]


class Pipelines:
    """Runs tasks for any number of threads, each on DALI objects that no other is using."""

    def __init__(self) -> None:
        self._idle: list[tuple[Task, Any, _Runner]] = []
        self._busy = 0
        self._closed = False
        self._changed = threading.Condition()

    def run(self, task: Task, inputs: Mapping[str, Any], place: Place, threads: int) -> list[Any]:
        """A TensorList for each output. Raises `GraphFailure` if the data made the run fail."""
        # A pipeline takes only the types and ranks that it was first given.
        forms = [(data[0].dtype, data[0].ndim) for data in inputs.values()]

        def work(pipeline: LeanPipeline) -> list[Any]:
            _feed(pipeline, task, inputs, place)
            return list(pipeline.run()[:-1])

        return self._lend(task, forms, lambda: _pipeline(task, threads), work)

    def run_inline(
        self, task: Task, inputs: Mapping[str, Any], place: Place, use: Callable[[Inline], None]
    ) -> None:
        """Let `use` evaluate the task's nodes on this thread. Raises `GraphFailure` likewise."""
        program = task.program

        def work(inline: Inline) -> None:
            _feed(inline, task, inputs, place)
            use(inline)
            inline.forget()

        self._lend(task, Inline, lambda: Inline(program.definition, program.operators), work)

    def _lend(self, task: Task, forms: Any, make: Callable[[], Any], work: Callable[[Any], T]) -> T:
        runner = self._take(task, forms)
        try:
            runner = runner or _start(make)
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


def _start(make: Callable[[], _Runner]) -> _Runner:
    if _forked_from_dali:
        raise RuntimeError(
            "this process was forked while a loader's graph was running, and DALI does not survive "
            'that; start processes with the "spawn" method, or close loaders before forking'
        )
    _built.add(runner := make())
    return runner


def _pipeline(task: Task, threads: int) -> LeanPipeline:
    program = task.program
    pipeline = LeanPipeline(program.batch_size, threads, program.gpu, prefetch_queue_depth=1)
    pipeline.set_outputs(*task.nodes)
    for sink in task.sinks:
        pipeline.add_sink(sink)
    _built.add(pipeline)  # Already, as another thread may fork during the build.
    pipeline.build()
    return pipeline


def _feed(runner: _Runner, task: Task, inputs: Mapping[str, Any], place: Place) -> None:
    for name, data in {**inputs, **task.program.implied_inputs(place)}.items():
        if name in task.operators:
            runner.feed(name, data)


def _after_fork() -> None:
    global _forked_from_dali
    for runner in _built:
        _forked_from_dali = True
        internals.abandon(runner)


os.register_at_fork(after_in_child=_after_fork)
