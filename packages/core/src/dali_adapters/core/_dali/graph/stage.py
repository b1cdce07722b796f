"""Run the user's graph on batches."""

import copy
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nvidia.dali.data_node import DataNode

from ..._arrays.buffers import Buffers
from ..._arrays.structure import StructureError
from ..._collate.batch import Batch, Column, take_rows
from ..._collate.field import Field
from ..._errors import GraphFailure
from ..._stats import Timers
from ..._threads import Workers
from .. import internals
from ..internals.pipelines import TensorList
from . import forks
from .debug import debug_node_class
from .host import HostRun, Resources
from .inputs import feedable
from .outputs import output_columns
from .pipelines import Pipelines
from .program import Program, Span, Task
from .runner import Run, Runner
from .trace import Trace, Tracer, with_conditionals_if_needed

# For each of its threads, the GPU's decoder takes 16 MiB of device memory and 16 MiB pinned.
_MOST_GPU_THREADS = 16
# DALI has no classes for these errors. No sample is to blame, and none should be tried again.
_MACHINES_FAULT = re.compile(
    r"CUDA( (runtime|[Dd]river) API)? error|CUDA(-capable| out of memory| allocation failed)"
    r"|allocate \d+ bytes on (device|host)|(CUFFT|nvml) error \(|dlopen lib\S+ failed"
)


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

    has_worked: bool = False


@dataclass(eq=False)
class GraphRun:
    """A batch that the graph has started on."""

    batch: Batch
    span: Span
    trace: Trace
    host: HostRun
    _for_dali: Run | None = None

    def for_dali(self) -> Run:
        """What is left for DALI, if the trace has a task."""
        task, names = self.trace.task, self.trace.inputs
        assert task
        self._for_dali = self._for_dali or _run_of(
            task, names, self.host.result(), self.batch, self.span
        )
        return self._for_dali


class GraphStage:
    """Decodes on the workers, runs DALI on what remains, and routes the other fields around it."""

    def __init__(
        self,
        graph: Graph,
        gpu: int | None,
        workers: Workers,
        buffers: Buffers,
        timers: Timers,
        prefetch: int = 0,
    ) -> None:
        self._graph = graph
        self._gpu = gpu
        self._threads = max(workers.size, 1)
        if gpu is not None:
            self._threads = min(self._threads, _MOST_GPU_THREADS)
        self._tracing = threading.Lock()
        self._resources = Resources(workers, Pipelines(), buffers, timers)
        self._runner = Runner(self._threads, prefetch + 1)
        self._queue: deque[GraphRun] = deque()

    @property
    def has_worked(self) -> bool:
        """Whether any sample has come through the graph, in this loader."""
        return self._graph.has_worked

    def start(self, batch: Batch, epoch: int, position: int, rows: int) -> GraphRun:
        """Start on a batch. The first one is traced here."""
        span = Span(self._graph.seed, epoch, position, rows)
        with self._tracing:  # A batch with a bad sample is started by another thread.
            trace = self._trace(batch, span)
        if trace.task or trace.host.steps:
            forks.refuse_in_child()
        return GraphRun(batch, span, trace, trace.host.start(batch.columns, span, self._resources))

    def enqueue(self, run: GraphRun) -> None:
        """Let DALI begin on `run` before it is due. Such runs must be finished in their order."""
        self._queue.append(run)

    def finish(self, run: GraphRun, keep: Sequence[int] | None = None) -> Batch:
        """The graph's result, or the rows `keep` of it. `GraphFailure` if a row may be to blame."""
        is_queued = bool(self._queue) and self._queue[0] is run
        if is_queued:
            self._queue.popleft()
        try:
            host, outputs = run.host.result(), []
            if run.trace.task:
                batches = self._outputs(run.for_dali(), self._decoded() if is_queued else [])
                # DALI would pin the copy of a CPU output through GPU 0, on every rank.
                with internals.cuda.on_device(self._gpu):
                    outputs = output_columns(batches, rows=keep)
        except GraphFailure as failure:
            if _MACHINES_FAULT.search(str(failure.error)):
                raise failure.error from None
            raise
        self._graph.has_worked = True
        return self._routed(run, host, outputs, keep)

    def close(self) -> None:
        """End DALI's threads. One that a Python function holds up is left behind."""
        self._runner.close()
        self._resources.pipelines.close()
        self._queue.clear()

    def _decoded(self) -> list[Run]:
        """The queued runs that could be launched now."""
        runs = []
        with suppress(Exception):  # A batch's error is raised when that batch is due.
            for run in self._queue.copy():
                if not run.host.done():
                    break
                runs.append(run.for_dali())
        return runs

    def _outputs(self, run: Run, later: Sequence[Run] = ()) -> list[TensorList]:
        began = time.perf_counter()
        try:
            return self._runner.outputs(run, later)
        finally:
            self._resources.timers.add("graph", (time.perf_counter() - began) * self._threads)
            if self._graph.debug:
                self._runner.close()
                self._runner = Runner(self._threads, 1)
                self._resources.pipelines.drop_idle()

    def _routed(
        self, run: GraphRun, host: list[Column], outputs: list[Column], keep: Sequence[int] | None
    ) -> Batch:
        trace, rows = run.trace, range(run.span.rows) if keep is None else keep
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
        def evaluate(node: DataNode) -> TensorList:
            task = program.computing([node], side_effects=False)
            try:
                host = tracer.host.start(batch.columns, span, stage._resources).result()
                return stage._outputs(_run_of(task, tracer.inputs, host, batch, span))[0]
            except GraphFailure as failure:
                raise failure.error from None

        return tracer.trace(function, self._graph.padded, debug_node_class(evaluate))


def _run_of(task: Task, names: list[str], host: list[Column], batch: Batch, span: Span) -> Run:
    fields = dict(enumerate(batch.structure.names))
    columns = {
        name: feedable(fields.get(number, name), host[number])
        for number, name in enumerate(names)
        if name in task.operators
    }
    return Run(task, task.inputs(columns, span), span.rows)
