"""Run the user's graph on batches."""

import copy
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from nvidia.dali.data_node import DataNode

from ..._arrays.buffers import Buffers
from ..._arrays.structure import StructureError
from ..._collate.batch import Batch, Column, take_rows
from ..._collate.field import Field
from ..._errors import GraphFailure
from ..._stats import Timers
from ..._threads import Workers
from .debug import debug_node_class
from .decoder import Decoding, HostDecoder, Resources
from .inputs import feedable
from .outputs import output_columns
from .pipelines import Pipelines
from .program import Program, Span, Task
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


class GraphRun(NamedTuple):
    """A batch that the graph has started on."""

    batch: Batch
    span: Span
    trace: Trace
    decoding: list[Decoding]


class GraphStage:
    """Decodes on the workers, runs DALI on what remains, and routes the other fields around it."""

    def __init__(
        self,
        graph: Graph,
        gpu: int | None,
        workers: Workers,
        buffers: Buffers,
        timers: Timers,
    ) -> None:
        self._graph = graph
        self._gpu = gpu
        self._threads = max(workers.size, 1)
        self._tracing = threading.Lock()
        self._resources = Resources(workers, Pipelines(), buffers, timers)

    def start(self, batch: Batch, epoch: int, position: int, rows: int) -> GraphRun:
        """Start on a batch. The first one is traced here."""
        span = Span(self._graph.seed, epoch, position, rows)
        with self._tracing:  # A batch with a bad sample is started by another thread.
            trace = self._trace(batch, span)
        return GraphRun(batch, span, trace, self._start_decoding(trace.decoders, batch, span))

    def finish(self, run: GraphRun, keep: Sequence[int] | None = None) -> Batch:
        """The graph's result, or the rows `keep` of it. `GraphFailure` if the data is to blame."""
        batch, span, trace, decoding = run
        host = [*batch.columns, *(column.result() for column in decoding)]
        outputs = []
        if trace.task:
            outputs = output_columns(
                self._run(trace.task, trace.inputs, host, batch, span), rows=keep
            )
        rows = range(span.rows) if keep is None else keep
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

    def close(self) -> None:
        """End DALI's threads."""
        self._resources.pipelines.close()

    def _start_decoding(
        self, decoders: list[tuple[int, HostDecoder]], batch: Batch, span: Span
    ) -> list[Decoding]:
        return [d.start(batch.columns[column], span, self._resources) for column, d in decoders]

    def _run(
        self, task: Task, names: list[str], host: list[Column], batch: Batch, span: Span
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
            return pipelines.run(task, inputs, span, self._threads)
        finally:
            self._resources.timers.add("graph", (time.perf_counter() - began) * self._threads)
            if self._graph.debug:
                pipelines.drop_idle()

    def _trace(self, batch: Batch, span: Span) -> Trace:
        graph = self._graph
        if graph.debug or self._gpu not in graph.traces:
            attempt = partial(self._trace_debugging, span) if graph.debug else self._trace_once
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
        self, span: Span, batch: Batch, program: Program, function: Callable[[Any], Any]
    ) -> Trace:
        tracer = Tracer(program, batch)
        stage = GraphStage(self._graph, self._gpu, Workers(0), Buffers(), Timers())

        # A value depends only on the batch and its span, so it is what the whole graph computes.
        def evaluate(node: DataNode) -> Any:
            task = program.computing([node], side_effects=False)
            try:
                decoding = stage._start_decoding(tracer.decoders, batch, span)
                host = [*batch.columns, *(column.result() for column in decoding)]
                return stage._run(task, tracer.inputs, host, batch, span)[0]
            except GraphFailure as failure:
                raise failure.error from None

        return tracer.trace(function, self._graph.padded, debug_node_class(evaluate))
