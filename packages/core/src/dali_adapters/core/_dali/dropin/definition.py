"""The decorator that turns a graph function into a pipeline factory."""

import functools
from collections.abc import Callable
from typing import Any, overload

from .. import internals
from .pipeline import Pipeline

_Graph = Callable[..., Any]
_Factory = Callable[..., Pipeline]


@overload
def pipeline_def(fn: _Graph, **pipeline_kwargs: Any) -> _Factory: ...
@overload
def pipeline_def(fn: None = None, **pipeline_kwargs: Any) -> Callable[[_Graph], _Factory]: ...
def pipeline_def(fn: _Graph | None = None, **pipeline_kwargs: Any) -> Any:
    """`nvidia.dali.pipeline_def`, for our `Pipeline`.

    The decorator and the factory both take the arguments of `Pipeline`, `enable_conditionals`,
    and `debug`. With ``debug=True`` the function runs at every step, on nodes whose values can be
    printed, or read with ``node.get()``.
    """
    if fn is None:
        return functools.partial(pipeline_def, **pipeline_kwargs)

    @functools.wraps(fn)
    def create_pipeline(*args: Any, **kwargs: Any) -> Pipeline:
        for_pipeline, for_graph = internals.graphs.split_arguments(fn, pipeline_kwargs, kwargs)
        conditionals = for_pipeline.pop("enable_conditionals", False)
        conditionals = kwargs.get("enable_conditionals", conditionals)
        debug = for_pipeline.pop("debug", False)
        # A graph function's own `debug` parameter is not ours to read.
        if "debug" not in for_graph:
            debug = kwargs.get("debug", debug)

        def define(pipeline: Pipeline) -> Any:
            graph = internals.graphs.with_conditionals(pipeline, fn) if conditionals else fn
            if conditionals:
                internals.graphs.register_nodes([*args, *for_graph.values()])
            return internals.graphs.call_graph(pipeline, graph, *args, **for_graph)

        if debug:
            from .debug.pipeline import DebugPipeline

            return DebugPipeline(define, **for_pipeline)
        pipeline = Pipeline(**for_pipeline)
        pipeline._on_define(lambda: define(pipeline))
        return pipeline

    internals.graphs.mark_pipeline_def(create_pipeline)
    return create_pipeline
