"""Work on the fields of a sample that is done before DALI runs the graph.

Host values are numbered: first the batch's columns, and then the results of the steps. Quick steps
hold the GIL, and cost little more for a batch than for a row, so they run at once on all of it.
Then each worker takes a chunk of rows through the other steps, and no core waits for another.
"""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._arrays.buffers import Buffers
from ..._arrays.structure import StructureError
from ..._collate.batch import Column, Ragged
from ..._errors import GraphFailure
from ..._stats import Timers
from ..._threads import Workers, chunks
from .inputs import mixed_forms
from .pipelines import Pipelines
from .program import Span

CHUNK_ROWS = 32

_Values = dict[int, Column]


class Resources(NamedTuple):
    """What the steps run on."""

    workers: Workers
    pipelines: Pipelines
    buffers: Buffers
    timers: Timers


class Result(NamedTuple):
    """What is known of a step's result while the graph is traced."""

    description: Mapping[str, Any] = {}
    """Its type, rank and layout, as arguments of `fn.external_source`."""

    row: tuple[tuple[int, ...], np.dtype[Any]] | None = None
    """The shape and type of a row, if a slow step writes it straight into the batch."""

    is_private: bool = False
    """Whether only other steps take it, so that it can be freed with its chunk."""


class Chunk(NamedTuple):
    """The rows that a step is run on."""

    span: Span
    pipelines: Pipelines
    spaces: list[NDArray[Any]]
    """Where to write the results that have a `row`."""


class HostStep(ABC):
    """Computes some host values from others. Any number of threads may run it at once."""

    inputs: list[int]
    """The numbers of the values that it takes. They may grow until the graph has been traced."""

    @abstractmethod
    def run(self, chunk: Chunk, *inputs: Column) -> Sequence[Column]:
        """The chunk's rows of each result: an array, `Ragged`, or a list of anything else."""

    def is_slow(self, *inputs: Column) -> bool:
        """Whether these rows take long enough to be worth sharing among the workers."""
        return False


class HostWork:
    """The steps of one graph."""

    def __init__(self) -> None:
        self.results: dict[int, Result] = {}
        self.steps: dict[HostStep, list[int]] = {}
        """Each with the numbers of its results."""

    def add(self, number: int, step: HostStep, result: Result) -> None:
        """Make host value `number` the next result of `step`."""
        self.results[number] = result
        self.steps.setdefault(step, []).append(number)

    def start(self, columns: Sequence[Column], span: Span, resources: Resources) -> "HostRun":
        """Run the quick steps on a batch, and start the others."""
        run, steps = HostRun(self.results, dict(enumerate(columns))), list(self.steps)
        try:
            with _working(resources.timers):
                self._advance(steps, run.values, span, resources, None)
        except GraphFailure as failure:
            run.parts.append(Future())
            run.parts[0].set_exception(failure)
            return run
        if steps:
            workers = resources.workers
            # Only when the workers get to it: by then the caller may have dropped a batch to reuse.
            spaces = workers.submit(partial(self._allocate, span.rows, resources.buffers))
            work = partial(self._work, steps, run.values, spaces, span, resources)
            parts = chunks(span.rows, workers.size, CHUNK_ROWS)
            run.spaces, run.parts = spaces, [workers.submit(partial(work, rows)) for rows in parts]
        return run

    def _allocate(self, rows: int, buffers: Buffers) -> _Values:
        forms = {number: result.row for number, result in self.results.items() if result.row}
        return {n: buffers.empty((rows, *shape), dtype) for n, (shape, dtype) in forms.items()}

    def _work(
        self,
        steps: list[HostStep],
        known: _Values,
        spaces: Future[_Values],
        span: Span,
        resources: Resources,
        rows: range,
    ) -> _Values:
        values, own_spaces = _rows_of(known, rows), _rows_of(spaces.result(), rows)
        with _working(resources.timers):
            self._advance(steps.copy(), values, span.part(rows), resources, own_spaces)
        return {n: values[n] for n in values.keys() - known if not self.results[n].is_private}

    def _advance(
        self,
        steps: list[HostStep],
        values: _Values,
        span: Span,
        resources: Resources,
        spaces: _Values | None,
    ) -> None:
        """Run and remove all `steps` whose inputs can be had. Without `spaces`, only quick ones."""
        waiting = steps.copy()
        while step := next((s for s in waiting if all(n in values for n in s.inputs)), None):
            waiting.remove(step)
            inputs, numbers = [values[number] for number in step.inputs], self.steps[step]
            if spaces is not None or not step.is_slow(*inputs):
                own = [spaces[number] for number in numbers if spaces and number in spaces]
                results = step.run(Chunk(span, resources.pipelines, own), *inputs)
                values.update(zip(numbers, results, strict=True))
                steps.remove(step)


@dataclass(eq=False)
class HostRun:
    """A batch that the steps have started on."""

    results: Mapping[int, Result]
    values: _Values
    """Those that are known for the whole batch."""

    spaces: Future[_Values] | None = None
    parts: list[Future[_Values]] = field(default_factory=list)
    _gathered: list[Column] | None = None

    def done(self) -> bool:
        """Whether `result` would not wait."""
        return all(part.done() for part in self.parts)

    def result(self) -> list[Column]:
        """Wait for all host values; a private one is None. `GraphFailure` if a row is to blame."""
        self._gathered = self._gathered or self._gather()
        return self._gathered

    def _gather(self) -> list[Column]:
        # The last ends last, so this thread wakes only once.
        parts = [part.result() for part in reversed(self.parts)][::-1]
        spaces = self.spaces.result() if self.spaces else {}
        values = [value for number, value in self.values.items() if number not in self.results]
        for number, result in self.results.items():
            if result.row or result.is_private:
                values.append(spaces.get(number))
            else:
                holders = [self.values] if number in self.values else parts
                values.append(_joined([holder[number] for holder in holders]))
        return values


@contextmanager
def _working(timers: Timers) -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    except (GraphFailure, CancelledError):
        raise
    except Exception as error:
        raise GraphFailure(error) from None
    finally:
        timers.add("graph", time.perf_counter() - began)


def _rows_of(values: _Values, rows: range) -> _Values:
    return {number: value[rows.start : rows.stop] for number, value in values.items()}


def _joined(parts: list[Column]) -> Column:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts) if len(parts) > 1 else np.ascontiguousarray(parts[0])
    rows = list(itertools.chain.from_iterable(parts))
    if not isinstance(parts[0], Ragged):
        return rows
    if forms := mixed_forms(rows):
        raise StructureError(
            f"a result of `vision` is {forms} within one batch; give its input one type in `read`"
        )
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else Ragged(rows)
