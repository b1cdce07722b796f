"""Work on a field of the sample that the decoding threads do, before DALI runs the graph."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, NamedTuple

from ..._arrays.buffers import Buffers
from ..._collate.batch import Column
from ..._errors import GraphFailure
from ..._stats import Timers
from ..._threads import Pending, Workers, chunks
from .pipelines import Pipelines
from .program import Span

CHUNK_ROWS = 32


class Resources(NamedTuple):
    """What a decoder runs on."""

    workers: Workers
    pipelines: Pipelines
    buffers: Buffers
    timers: Timers


class Decoding(NamedTuple):
    """A column that is being filled."""

    column: Pending[Column]
    parts: Sequence[Future[None]]

    def done(self) -> bool:
        """Whether `result` would not wait."""
        return all(part.done() for part in self.parts)

    def result(self) -> Column:
        """Wait for the column. Raises `GraphFailure` if a row is to blame."""
        for part in reversed(self.parts):  # The last ends last, so this thread wakes only once.
            part.result()
        return self.column.result()


class HostDecoder(ABC):
    """Fills a column, a chunk of rows on each worker."""

    description: dict[str, Any]
    """The type, rank and layout of a result, as arguments of `fn.external_source`."""

    def start(self, leaves: Column, span: Span, resources: Resources) -> Decoding:
        """Start on a column."""
        workers = resources.workers
        # Only when the workers get to it: by then the caller may have dropped a batch to reuse.
        column = workers.submit(partial(self._allocate, span.rows, resources.buffers))
        work = partial(self._work, column, leaves, span, resources)
        parts = chunks(span.rows, workers.size, CHUNK_ROWS)
        return Decoding(column, [workers.submit(partial(work, rows)) for rows in parts])

    def _work(
        self, out: Pending[Column], leaves: Column, span: Span, resources: Resources, rows: range
    ) -> None:
        column, began = out.result(), time.perf_counter()
        try:
            self._fill(column, rows, [leaves[row] for row in rows], span.part(rows), resources)
        except (GraphFailure, CancelledError):
            raise
        except Exception as error:
            raise GraphFailure(error) from None
        finally:
            resources.timers.add("graph", time.perf_counter() - began)

    @abstractmethod
    def _allocate(self, rows: int, buffers: Buffers) -> Column: ...

    @abstractmethod
    def _fill(
        self, column: Column, rows: range, leaves: list[Any], span: Span, resources: Resources
    ) -> None: ...
