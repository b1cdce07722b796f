"""Run the user's graph on batches."""

import copy
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nvidia.dali.data_node import DataNode

from .._collate.batch import Batch, Column, take_rows
from .._collate.buffers import Buffers
from .._collate.field import Field
from .._collate.structure import StructureError
from .._errors import GraphFailure
from .._read.threads import Workers
from .._stats import Timers
from .debug import debug_node_class
from .images.host import HostDecoder, Resources
from .inputs import feedable
from .outputs import output_columns
from .pipelines import Pipelines
from .program import Place, Program, Task
from .trace import Trace, Tracer, with_conditionals_if_needed


@dataclass(eq=False)
class Graph:
    """A loader's graph function, and its traces, which outlive the pipelines that run them."""

    function: Callable[[Any], Any]
    batch_size: int
    seed: int
    padded: Collection[str]
    debug: bool
    traces: dict[int | None, tuple[list[str], Trace]] = field(default_factory=dict)
    """For each GPU, the fields that the function was given, and its trace."""


class GraphStage:
    """Decodes on the workers, runs DALI on what remains, and routes the other fields around it."""

    def __init__(
        self,
        graph: Graph,
        gpu: int | None,
        threads: int,
        workers: Workers,
        buffers: Buffers,
        timers: Timers,
    ) -> None:
        self._graph = graph
        self._gpu = gpu
        self._threads = threads
        self._tracing = threading.Lock()
        self._resources = Resources(workers, Pipelines(), buffers, timers)

    def start(
        self, batch: Batch, epoch: int, position: int, rows: int
    ) -> Callable[[Sequence[int] | None], Batch]:
        """Start on a batch. The result finishes it, keeping the given rows, or all for None.

        That raises `GraphFailure` if the data is to blame.
        """
        place = Place(self._graph.seed, epoch, position, rows)
        with self._tracing:  # A batch with a bad sample is started by another thread.
            trace = self._trace(batch, place)
        decoding = self._start_decoding(trace.decoders, batch, place)
        return partial(self._finish, batch, place, trace, decoding)

    def close(self) -> None:
        """End DALI's threads."""
        self._resources.pipelines.close()

    def _start_decoding(
        self, decoders: list[tuple[int, HostDecoder]], batch: Batch, place: Place
    ) -> list[Callable[[], Column]]:
        return [d.start(batch.columns[column], place, self._resources) for column, d in decoders]

    def _finish(
        self,
        batch: Batch,
        place: Place,
        trace: Trace,
        decoding: list[Callable[[], Column]],
        keep: Sequence[int] | None,
    ) -> Batch:
        host = [*batch.columns, *(result() for result in decoding)]
        outputs = []
        if trace.task:
            outputs = output_columns(
                self._run(trace.task, trace.inputs, host, batch, place), rows=keep
            )
        rows = range(place.rows) if keep is None else keep
        columns, routed = [], set()
        for name, (kind, value) in zip(trace.structure.names, trace.routes, strict=True):
            if kind == "output":
                column = outputs[value]
            elif kind == "constant":
                column = Field(name, self._resources.buffers).column([value] * len(rows), rows)
            else:
                column = host[value] if keep is None else take_rows(host[value], keep)
                column = copy.deepcopy(column) if value in routed else column
                routed.add(value)
            columns.append(column)
        return Batch(trace.structure, columns)

    def _run(
        self, task: Task, names: list[str], host: list[Column], batch: Batch, place: Place
    ) -> list[Any]:
        began = time.perf_counter()
        fields = dict(enumerate(batch.structure.names))
        inputs = {
            name: feedable(fields.get(number, name), host[number])
            for number, name in enumerate(names)
            if name in task.operators
        }
        pipelines = self._resources.pipelines
        try:
            return pipelines.run(task, inputs, place, self._threads)
        finally:
            self._resources.timers.add("graph", (time.perf_counter() - began) * self._threads)
            if self._graph.debug:
                pipelines.drop_idle()

    def _trace(self, batch: Batch, place: Place) -> Trace:
        graph = self._graph
        if graph.debug or self._gpu not in graph.traces:
            attempt = partial(self._trace_debugging, place) if graph.debug else self._trace_once
            trace = with_conditionals_if_needed(
                partial(attempt, batch), graph.function, graph.batch_size, self._gpu
            )
            graph.traces[self._gpu] = batch.structure.names, trace
        names, trace = graph.traces[self._gpu]
        if names != batch.structure.names:
            raise StructureError(
                f"`graph` was traced with the fields {names}, but this batch has "
                f"{batch.structure.names}; `collate` must always return the same fields"
            )
        return trace

    def _trace_once(self, batch: Batch, program: Program, function: Callable[[Any], Any]) -> Trace:
        return Tracer(program, batch).trace(function, self._graph.padded)

    def _trace_debugging(
        self, place: Place, batch: Batch, program: Program, function: Callable[[Any], Any]
    ) -> Trace:
        tracer = Tracer(program, batch)
        stage = GraphStage(self._graph, self._gpu, self._threads, Workers(0), Buffers(), Timers())

        # A value depends only on the batch and its place, so it is what the whole graph computes.
        def evaluate(node: DataNode) -> Any:
            task = program.computing([node], side_effects=False)
            try:
                decoding = stage._start_decoding(tracer.decoders, batch, place)
                host = [*batch.columns, *(result() for result in decoding)]
                return stage._run(task, tracer.inputs, host, batch, place)[0]
            except GraphFailure as failure:
                raise failure.error from None

        return tracer.trace(function, self._graph.padded, debug_node_class(evaluate))
