"""Every use of a DALI internal. Each has a test that names it, in ``test_dali_internals.py``."""

import copy
import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nvidia.dali import Pipeline, backend, ops
from nvidia.dali import pipeline as pipeline_module
from nvidia.dali.data_node import DataNode
from nvidia.dali.ops import _registry

RANDOM_SEQUENCE_STRIDE = 65537
"""A random operator reads the state of sample 0, and adds this to its sequence for each sample."""


def cuda_device_count() -> int:
    """The number of GPUs that the CUDA runtime reports."""
    return int(backend.GetCUDADeviceCount())


# Watching the operators of a graph while it is defined


@dataclass(frozen=True)
class Interception:
    """What happens to each operator that is added to a pipeline."""

    on_cpu: bool = False
    """Run "mixed" and "gpu" operators, and ``.gpu()``, on the CPU."""

    random_state: Callable[[int | None], DataNode] | None = None
    """Given a random operator's own seed, if it has one, makes the input that holds its state."""

    node_class: type | None = None
    """A subclass of DataNode for the operators' outputs."""


_interceptions: dict[int, list[Interception]] = {}
_patching = threading.Lock()
_stock_instantiate = ops._OperatorInstance.__init__
_stock_gpu = DataNode.gpu


@contextmanager
def intercept(pipeline: Pipeline, interception: Interception) -> Iterator[None]:
    """Apply `interception` to the operators that are made while `pipeline` is the current one.

    DALI is patched only while some graph of ours is being defined, and other pipelines pass
    through the patch unchanged.
    """
    with _patching:
        ops._OperatorInstance.__init__, DataNode.gpu = _instantiate, _gpu
        _interceptions.setdefault(id(pipeline), []).append(interception)
    try:
        yield
    finally:
        with _patching:
            _interceptions[id(pipeline)].pop()
            if not _interceptions[id(pipeline)]:
                del _interceptions[id(pipeline)]
            if not _interceptions:
                ops._OperatorInstance.__init__, DataNode.gpu = _stock_instantiate, _stock_gpu


def current_interception() -> Interception:
    """The interception of the pipeline that this thread is defining; by default, none."""
    return _interceptions.get(id(Pipeline.current()), [Interception()])[-1]


def _gpu(node: DataNode) -> DataNode:
    return node if current_interception().on_cpu else _stock_gpu(node)


def _instantiate(
    instance: Any,
    inputs: Any,
    arg_inputs: dict[str, DataNode],
    arguments: dict[str, Any],
    init_arguments: dict[str, Any],
    operator: Any,
) -> None:
    interception = current_interception()
    if interception.on_cpu and operator.device != "cpu":
        operator = _cpu_twin(operator)
    if interception.random_state and operator.schema.HasRandomStateArg():
        seed = arguments.get("seed", init_arguments.get("seed"))
        seed = None if seed is None or seed < 0 else int(seed)
        arg_inputs = {"_random_state": interception.random_state(seed), **arg_inputs}
    _stock_instantiate(instance, inputs, arg_inputs, arguments, init_arguments, operator)
    if interception.node_class:
        for node in instance.outputs:
            node.__class__ = interception.node_class


def _cpu_twin(operator: Any) -> Any:
    """The same operator on the CPU. A spec's device cannot be changed, so the spec is rebuilt."""
    name = operator._operator_name()
    external = isinstance(operator, ops.ExternalSource)
    schema = (
        "ExternalSource" if external else operator._internal_schema_name or operator.schema_name
    )
    if not external and not {schema, operator.schema.Name()} & _registry.cpu_ops():
        raise RuntimeError(
            f"operator {name} has no CPU version, and this graph runs on the CPU; "
            "run it on a GPU, or use another operator"
        )
    twin = copy.copy(operator)
    twin._device = "cpu"
    twin._spec = backend.OpSpec(schema)
    twin._spec.AddArg("device", "cpu")
    if external:
        twin._spec.AddArg("repeat_last", operator._repeat_last)
    ops._process_arguments(twin.schema, twin._spec, dict(operator._init_args), name)
    return twin


# Reading and reusing a graph


def with_conditionals(pipeline: Pipeline, function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn conditionals on for `pipeline`, and give `function` with its branches converted."""
    pipeline_module._preprocess_pipe_object(pipeline, True, (), {})
    converted: Callable[..., Any] = pipeline_module._preprocess_pipe_func(function, True)
    return converted


def needs_conditionals(error: Exception) -> bool:
    """Whether a graph failed only because it branches on a DataNode."""
    return "enable_conditionals" in str(error) or "conditionals were not enabled" in str(error)


def sinks(pipeline: Pipeline) -> list[DataNode]:
    """The nodes that run for their side effects, whether or not an output needs them."""
    return list(pipeline._sinks)


def operator_names(nodes: list[DataNode]) -> set[str]:
    """The names of all operators that `nodes` depend on."""
    return {operator.name for operator in pipeline_module._collect_ops(nodes)}


def abandon(pipeline: Pipeline) -> None:
    """Leak a pipeline that was inherited through fork. Shutting it down would wait forever."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline._pipe))
    pipeline._pipe = None
