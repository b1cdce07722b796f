"""Define graphs as they would be on a GPU, and have DALI's builder check them. No GPU is needed.

A `Recorder` notes each graph of a loader, a `pipeline_def` or a `define_graph` that is defined on
the CPU. It calls the graph's function again only when asked, so a test may count the calls.
"""

import warnings
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest import mock

from dali_adapters.core._collate.batch import take_rows
from dali_adapters.core._dali import availability, internals
from dali_adapters.core._dali.dropin.debug.pipeline import DebugPipeline
from dali_adapters.core._dali.dropin.pipeline import Pipeline
from dali_adapters.core._dali.graph.stage import GraphStage
from dali_adapters.core._dali.graph.trace import Tracer, with_conditionals_if_needed

_MOST_OF_ONE_FUNCTION = 2  # In one test. A property test makes hundreds of loaders.


def accepted(pipeline):
    """The operators of a defined pipeline. Raises if DALI would refuse one for its devices."""
    pipeline._build_graph()
    pipeline._init_pipeline_backend()
    operators = internals.graphs.operators(pipeline)
    for operator in operators:  # The builder leaves this until the operators are made.
        name, backends = operator.schema.Name(), operator.schema.GetSupportedBackends()
        assert operator.device in backends, f"{name} has no version for the {operator.device}"
    return operators


def of_loader(function, batch, on_host=(), gpu=0):
    """The operators of a loader's graph function, for a batch like this one."""

    def attempt(program, converted):
        return Tracer(program, batch).trace(converted, on_host)

    task = with_conditionals_if_needed(attempt, function, 2, gpu).task
    if task is None:
        return []
    pipeline = internals.pipelines.QuietPipeline(2, 1)
    pipeline.set_outputs(*task.nodes)
    for sink in task.sinks:
        pipeline.add_sink(sink)
    return accepted(pipeline)


def of_pipeline(define, batch_size=2, conditionals=False, sources=None, gpu=0):
    """The operators of a pipeline's. It is given its opened `sources`, which may be used up."""
    opened = iter(sources or ())

    class Again(Pipeline):
        def _interception(self):
            usual = super()._interception()
            return usual if sources is None else replace(usual, once=lambda _: next(opened))

    with mock.patch.object(availability, "has_gpu", lambda: gpu is not None):
        pipeline = Again(batch_size, 1)
        if conditionals:
            define = internals.graphs.with_conditionals(pipeline, define)
        pipeline._on_define(partial(internals.graphs.call_graph, pipeline, define))
        return accepted(pipeline)


class Recorder:
    """Notes all graphs from now on."""

    def __init__(self):
        self.graphs = []
        self._seen = Counter()
        self._is_checking = False
        self._watch_loaders()
        self._watch_pipelines()

    def check(self):
        """Check the graphs so far, and forget them."""
        graphs, self.graphs, self._is_checking = self.graphs, [], True
        self._seen.clear()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for function, define in graphs:
                    # A function that is meant to fail, or works only once, fails either way.
                    if (error := _error_of(define, gpu=0)) and not _error_of(define, gpu=None):
                        message = f"{function} can be defined for the CPU, but not for a GPU"
                        raise AssertionError(message) from error
        finally:
            self._is_checking = False

    def _note(self, function, define):
        key = getattr(function, "__code__", type(function))
        self._seen[key] += 1
        if self._seen[key] <= _MOST_OF_ONE_FUNCTION and not self._is_checking:
            self.graphs.append((function, define))

    def _watch_loaders(self):
        stock = GraphStage._trace

        def trace(stage, batch, span):
            graph = stage._graph
            if not graph.traces:
                row = batch._replace(columns=[take_rows(column, [0]) for column in batch.columns])
                self._note(graph.function, partial(of_loader, graph.function, row, graph.padded))
            return stock(stage, batch, span)

        GraphStage._trace = trace

    def _watch_pipelines(self):
        interception, call_graph = Pipeline._interception, internals.graphs.call_graph
        build_graph = Pipeline._build_graph

        def sources(pipeline):
            return vars(pipeline).setdefault("_opened_sources", [])

        def keeping_sources(pipeline):
            def once(open_source):
                sources(pipeline).append(open_source())
                return sources(pipeline)[-1]

            is_first = not self._is_checking
            return (
                replace(interception(pipeline), once=once) if is_first else interception(pipeline)
            )

        def note(pipeline, function, define):
            if not isinstance(pipeline, DebugPipeline):
                settings = (
                    pipeline.max_batch_size,
                    pipeline._conditionals_enabled,
                    sources(pipeline),
                )
                self._note(function, partial(of_pipeline, define, *settings))

        def calling(pipeline, graph, /, *args, **kwargs):
            note(pipeline, graph, lambda: graph(*args, **kwargs))
            return call_graph(pipeline, graph, *args, **kwargs)

        def building(pipeline, define_graph=None):
            if not pipeline._graph_out:
                define = define_graph or pipeline.define_graph
                note(pipeline, define, define)
            build_graph(pipeline, define_graph)

        Pipeline._interception, Pipeline._build_graph = keeping_sources, building
        internals.graphs.call_graph = calling


def _error_of(define, gpu):
    try:
        define(gpu=gpu)
    except Exception as error:
        return error
    return None
