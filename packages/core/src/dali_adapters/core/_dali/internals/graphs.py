"""Define a graph, and read one that is defined."""

from collections.abc import Callable
from typing import Any

from nvidia.dali import Pipeline, _conditionals, ops, types
from nvidia.dali import pipeline as pipeline_module
from nvidia.dali._utils import dali_trace
from nvidia.dali.data_node import DataNode

from .operators import Operator


def with_conditionals(pipeline: Pipeline, function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn conditionals on for `pipeline`, and give `function` with its branches converted."""
    pipeline_module._preprocess_pipe_object(pipeline, True, (), {})
    converted: Callable[..., Any] = pipeline_module._preprocess_pipe_func(function, True)
    return converted


def register_nodes(values: list[Any]) -> None:
    """Let the branches of the current pipeline use those of `values` that are nodes."""
    _conditionals.register_data_nodes([value for value in values if isinstance(value, DataNode)])


def inside_branch() -> bool:
    """Whether the operators that are added now run only for the samples that take some branch."""
    stack = Pipeline.current()._condition_stack
    return stack is not None and bool(stack.stack_depth() > 1)


def is_cpu_only(pipeline: Pipeline) -> bool:
    """Whether `pipeline` was told to use no GPU. A `device_id` of None means the current one."""
    return bool(pipeline._device_id == types.CPU_ONLY_DEVICE_ID)


def needs_conditionals(error: Exception) -> bool:
    """Whether a graph failed only because it branches on a DataNode."""
    return "enable_conditionals" in str(error) or "conditionals were not enabled" in str(error)


def sinks(pipeline: Pipeline) -> list[DataNode]:
    """The nodes that run for their side effects, whether or not an output needs them."""
    return list(pipeline._sinks)


def operator_names(nodes: list[DataNode]) -> set[str]:
    """The names of all operators that `nodes` depend on."""
    return set(operator_order(nodes))


def forget_sinks(pipeline: Pipeline) -> None:
    """Drop the sinks of a graph that will be defined again."""
    pipeline._sinks = []


def operator_order(nodes: list[DataNode]) -> list[str]:
    """The names of the operators that `nodes` depend on, in the order that DALI seeds them."""
    return [operator.name for operator in pipeline_module._collect_ops(nodes)]


def operators(pipeline: Pipeline) -> list[Operator]:
    """The operators that the outputs need; none before the graph is built, or if deserialized."""
    return [Operator(instance) for instance in pipeline._ops or ()]


def split_arguments(function: Callable[..., Any], defaults: Any, given: Any) -> tuple[Any, Any]:
    """The keyword arguments for the Pipeline, and those for the graph function."""
    for_pipeline, for_function = pipeline_module._regroup_args(function, defaults, given)
    return for_pipeline, for_function


def mark_pipeline_def(factory: Any) -> None:
    """Let DALI's `autoserialize` and `do_not_convert` recognise `factory`."""
    factory._is_pipeline_def = True


def scalar_node(constant: types.ScalarConstant) -> DataNode:
    """The node for what `types.Constant` returns when given a number."""
    return ops._instantiate_constant_node(constant, "cpu")


def trace_from_caller(pipeline: Pipeline, frames: int) -> None:
    """Start the tracebacks in operators' errors `frames` earlier, to make up for our own."""
    pipeline._definition_frame_start -= frames


def call_graph(pipeline: Pipeline, graph: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a graph function. With conditionals, DALI fails unless its traces start right there."""
    pipeline._definition_frame_start = dali_trace.get_stack_depth()
    return graph(*args, **kwargs)
