"""Watch and change the operators of a graph while it is defined."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

from nvidia.dali import Pipeline, _conditionals, backend, ops
from nvidia.dali import external_source as source_module
from nvidia.dali._autograph.core import config as autograph
from nvidia.dali.data_node import DataNode

from .moves import moved, moved_inputs, runs_on
from .operators import LiveOperator


@dataclass
class Interception:
    """What happens to each operator that is added to a pipeline."""

    on_cpu: bool = False
    """Run "mixed" and "gpu" operators, and ``.gpu()``, on the CPU. Otherwise data moves between
    the devices wherever an operator needs that."""

    random_state: Callable[[int | None], DataNode] | None = None
    """Given a random operator's own seed, if it has one, makes the input that holds its state."""

    node_class: type | None = None
    """A subclass of DataNode for the operators' outputs."""

    observe: Callable[[LiveOperator], None] | None = None
    """Called with each operator as soon as it is added."""

    adopt: Callable[[Any], Any] | None = None
    """Given a value that is passed to an operator, gives what the operator takes in its place."""

    once: Callable[[Callable[[], Any]], Any] = lambda open_source: open_source()
    """Opens an external source. A graph that is defined again can give the earlier result."""

    python_on_cpu: bool = False
    """Keep a Python function that names no device on the CPU. DALI would give it CuPy arrays."""

    wrap_function: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None
    """Given what an operator's Python function calls, gives what it calls instead."""


class _Inferred(str):
    """A device that DALI has chosen from an operator's inputs, as the user named none."""


_PYTHON_FUNCTIONS = ops.PythonFunction, ops.DLTensorPythonFunction

_interceptions: dict[int, list[Interception]] = {}
_patching = threading.Lock()
_stock_instantiate = ops._OperatorInstance.__init__
_stock_gpu = DataNode.gpu
_stock_inputs = ops._preprocess_inputs
_stock_callback = source_module._get_callback_from_source
_stock_device = ops._choose_device
_stock_branch = _conditionals._ConditionStack.push_predicate
_stock_function = ops.PythonFunction.__init__
_stock_dl_function = ops.DLTensorPythonFunction.__init__
# To find branches on nodes, AutoGraph would rewrite all that a graph calls. Ours has none.
_NOT_OUR_CODE = autograph.DoNotConvert("dali_adapters.core")


@contextmanager
def intercept(pipeline: Pipeline, interception: Interception) -> Iterator[None]:
    """Apply `interception` to the operators that are made while `pipeline` is the current one.

    DALI is patched only while some graph of ours is being defined, and other pipelines pass
    through the patch unchanged.
    """
    with _patching:
        _install(ours=True)
        _interceptions.setdefault(id(pipeline), []).append(interception)
    try:
        yield
    finally:
        with _patching:
            _interceptions[id(pipeline)].pop()
            if not _interceptions[id(pipeline)]:
                del _interceptions[id(pipeline)]
            if not _interceptions:
                _install(ours=False)


def current_interception() -> Interception:
    """The interception of the pipeline that this thread is defining; by default, none."""
    return _interceptions.get(id(Pipeline.current()), [Interception()])[-1]


def _install(*, ours: bool) -> None:
    ops._OperatorInstance.__init__ = _instantiate if ours else _stock_instantiate
    DataNode.gpu = _gpu if ours else _stock_gpu
    ops._preprocess_inputs = _inputs if ours else _stock_inputs
    source_module._get_callback_from_source = _callback if ours else _stock_callback
    ops._choose_device = _device if ours else _stock_device
    _conditionals._ConditionStack.push_predicate = _branch if ours else _stock_branch
    ops.PythonFunction.__init__ = _placing(_stock_function) if ours else _stock_function
    ops.DLTensorPythonFunction.__init__ = (
        _placing(_stock_dl_function) if ours else _stock_dl_function
    )
    rules = tuple(rule for rule in autograph.CONVERSION_RULES if rule is not _NOT_OUR_CODE)
    autograph.CONVERSION_RULES = (*rules, _NOT_OUR_CODE) if ours else rules


def _is_intercepted() -> bool:
    return id(Pipeline.current()) in _interceptions


def _device(inputs: Any) -> str:
    return _Inferred(_stock_device(inputs))


def _placing(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def initialize(*args: Any, **kwargs: Any) -> None:
        if current_interception().python_on_cpu and isinstance(kwargs.get("device"), _Inferred):
            kwargs["device"] = "cpu"
        stock(*args, **kwargs)

    return initialize


def _branch(stack: Any, predicate: DataNode) -> Any:
    return _stock_branch(stack, moved(predicate, "cpu") if _is_intercepted() else predicate)


def _inputs(inputs: Any, *args: Any, **kwargs: Any) -> Any:
    adopt = current_interception().adopt
    return _stock_inputs(list(map(adopt, inputs)) if adopt else inputs, *args, **kwargs)


def _callback(source: Any, *args: Any) -> Any:
    if source is None:
        return _stock_callback(source, *args)
    return current_interception().once(lambda: _stock_callback(source, *args))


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
    if interception.on_cpu:
        if operator.device != "cpu" or getattr(operator, "_repeat_last", False):
            operator = _cpu_twin(operator)
    elif _is_intercepted():
        is_source = isinstance(operator, ops.ExternalSource)
        if not is_source and runs_on(operator, "cpu") and not runs_on(operator, operator.device):
            operator = _cpu_twin(operator)
        inputs = moved_inputs(operator, inputs)
        arg_inputs.update({name: moved(node, "cpu") for name, node in arg_inputs.items()})
    if interception.wrap_function and isinstance(operator, _PYTHON_FUNCTIONS):
        operator = copy.copy(operator)
        operator.function = interception.wrap_function(operator.function)
        arguments["function_id"] = id(operator.function)
    is_random = operator.schema.HasRandomStateArg()
    if interception.random_state and is_random and "_random_state" not in arg_inputs:
        seed = arguments.get("seed", init_arguments.get("seed"))
        seed = None if seed is None or seed < 0 else int(seed)
        # All input sets of one call share this dict, and must draw alike: an image and its mask.
        arg_inputs["_random_state"] = interception.random_state(seed)
    _stock_instantiate(instance, inputs, arg_inputs, arguments, init_arguments, operator)
    if interception.node_class:
        for node in instance.outputs:
            node.__class__ = interception.node_class
    if interception.observe:
        interception.observe(LiveOperator(instance, arguments, arg_inputs))


def _cpu_twin(operator: Any) -> Any:
    """The same operator on the CPU. A spec's device cannot be changed, so the spec is rebuilt."""
    name = operator._operator_name()
    external = isinstance(operator, ops.ExternalSource)
    schema = (
        "ExternalSource" if external else operator._internal_schema_name or operator.schema_name
    )
    if not external and not runs_on(operator, "cpu"):
        raise RuntimeError(
            f"operator {name} has no CPU version, and this graph runs on the CPU; "
            "run it on a GPU, or use another operator"
        )
    twin = copy.copy(operator)
    twin._device = "cpu"
    twin._spec = backend.OpSpec(schema)
    twin._spec.AddArg("device", "cpu")
    if external:
        # DALI's own `repeat_last` fails without a GPU, so whoever feeds the source repeats it.
        twin._spec.AddArg("repeat_last", False)
    if isinstance(operator, ops.PythonFunction):
        operator._function_wrapper_gpu = operator._function_wrapper_cpu
    if layouts := getattr(operator, "_output_layouts", None):
        twin._spec.AddArg("output_layouts", layouts)
    ops._process_arguments(twin.schema, twin._spec, dict(operator._init_args), name)
    return twin
