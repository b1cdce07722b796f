"""Work on the fields of a sample that the decoding threads do, before DALI runs the graph.

Host values are numbered: first the batch's columns, and then the results of the steps. A worker
takes a chunk of rows through all steps, so no core waits for another.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._arrays.buffers import Buffers
from ..._arrays.structure import StructureError
from ..._collate.batch import Column, Ragged
from ..._errors import GraphFailure
from ..._stats import Timers
from ..._threads import Pending, Workers, chunks
from .pipelines import Pipelines
from .program import Span

CHUNK_ROWS = 32

_Spaces = dict[int, NDArray[Any]]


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
    """The shape and type of a row, if the step writes it straight into the batch."""

    is_private: bool = False
    """Whether only other steps take it, so that it can be freed with its chunk."""


class HostStep(ABC):
    """Computes some host values from others. Any number of threads may run it at once."""

    @abstractmethod
    def run(self, chunk: "Chunk", spaces: list[NDArray[Any]]) -> Sequence[Column]:
        """The chunk's rows of each result. Those that have a `row` are written to `spaces`.

        A result is an array, `Ragged`, or a list of anything else.
        """

    def is_slow(self, columns: Sequence[Column]) -> bool:
        """Whether a row of this batch takes long enough to be worth sharing among workers."""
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
        """Start on a batch."""
        workers = resources.workers
        if not self.steps:
            return HostRun(columns, {}, None, [])
        # Only when the workers get to it: by then the caller may have dropped a batch to reuse.
        spaces = workers.submit(partial(self._allocate, span.rows, resources.buffers))
        is_slow = any(step.is_slow(columns) for step in self.steps)
        parts = chunks(span.rows, workers.size, CHUNK_ROWS) if is_slow else [range(span.rows)]
        work = partial(self._work, columns, spaces, span, resources)
        pending = [workers.submit(partial(work, rows)) for rows in parts]
        return HostRun(columns, self.results, spaces, pending)

    def _allocate(self, rows: int, buffers: Buffers) -> _Spaces:
        forms = {number: result.row for number, result in self.results.items() if result.row}
        return {n: buffers.empty((rows, *shape), dtype) for n, (shape, dtype) in forms.items()}

    def _work(
        self,
        columns: Sequence[Column],
        spaces: Pending[_Spaces],
        span: Span,
        resources: Resources,
        rows: range,
    ) -> dict[int, Column]:
        chunk = Chunk(self, columns, spaces.result(), rows, span.part(rows), resources.pipelines)
        began = time.perf_counter()
        try:
            values = {number: chunk[number] for number in self.results}
        except (GraphFailure, CancelledError):
            raise
        except Exception as error:
            raise GraphFailure(error) from None
        finally:
            resources.timers.add("graph", time.perf_counter() - began)
        return {n: value for n, value in values.items() if not self.results[n].is_private}


class Chunk:
    """Some rows of every host value. A step runs when one of its results is first asked for."""

    def __init__(
        self,
        work: HostWork,
        columns: Sequence[Column],
        spaces: _Spaces,
        rows: range,
        span: Span,
        pipelines: Pipelines,
    ) -> None:
        self.span = span
        self.pipelines = pipelines
        self._steps = work.steps
        self._spaces = {number: space[rows.start : rows.stop] for number, space in spaces.items()}
        self._values = {n: column[rows.start : rows.stop] for n, column in enumerate(columns)}

    def __getitem__(self, number: int) -> Column:
        if number not in self._values:
            step, numbers = next(item for item in self._steps.items() if number in item[1])
            spaces = [self._spaces[n] for n in numbers if n in self._spaces]
            self._values.update(zip(numbers, step.run(self, spaces), strict=True))
        return self._values[number]


@dataclass(eq=False)
class HostRun:
    """A batch that the workers have started on."""

    columns: Sequence[Column]
    results: Mapping[int, Result]
    spaces: Pending[_Spaces] | None
    parts: Sequence[Future[dict[int, Column]]]
    _values: list[Column] | None = None

    def done(self) -> bool:
        """Whether `result` would not wait."""
        return all(part.done() for part in self.parts)

    def result(self) -> list[Column]:
        """Wait for all host values; a private one is None. `GraphFailure` if a row is to blame."""
        self._values = self._values or self._gathered()
        return self._values

    def _gathered(self) -> list[Column]:
        # The last ends last, so this thread wakes only once.
        parts = [part.result() for part in reversed(self.parts)][::-1]
        values = list(self.columns)
        spaces = self.spaces.result() if self.spaces else {}
        for number, result in self.results.items():
            if result.row or result.is_private:
                values.append(spaces.get(number))
            else:
                values.append(_joined([part[number] for part in parts]))
        return values


def _joined(parts: list[Column]) -> Column:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    rows = [row for part in parts for row in part]
    if not isinstance(parts[0], Ragged):
        return rows
    if len(forms := {f"{row.ndim}-D {row.dtype}" for row in rows}) > 1:
        raise StructureError(
            f"a result of `vision` is {' and '.join(sorted(forms))} within one batch; give its "
            "input one type in `read`"
        )
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else Ragged(rows)
