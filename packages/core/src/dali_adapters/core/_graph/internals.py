"""Every use of a DALI internal. Each has a test that names it, in ``test_dali_internals.py``."""

import copy
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import Pipeline, _conditionals, backend, backend_impl, ops, types
from nvidia.dali import external_source as source_module
from nvidia.dali import pipeline as pipeline_module
from nvidia.dali._utils import dali_trace, external_source_impl
from nvidia.dali.data_node import DataNode
from nvidia.dali.ops import _registry
from nvidia.dali.plugin.base_iterator import LastBatchPolicy, _DaliBaseIterator
from nvidia.dali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

RANDOM_SEQUENCE_STRIDE = 65537
"""A random operator reads the state of sample 0, and adds this to its sequence for each sample."""


# CUDA


def cuda_device_count() -> int:
    """The number of GPUs that the CUDA runtime reports."""
    return int(backend.GetCUDADeviceCount())


def cuda_started() -> bool:
    """Whether this process has initialised the CUDA driver, after which DALI refuses to fork."""
    return bool(backend.IsDriverInitialized())


def gpu_of(data: Any) -> int | None:
    """The GPU that holds a DALI tensor or TensorList, if one does."""
    return int(data.device_id()) if isinstance(data, (TensorGPU, TensorListGPU)) else None


@contextmanager
def on_device(gpu: int | None) -> Iterator[None]:
    """Make `gpu` the current CUDA device. None changes nothing."""
    if gpu is None:
        yield
        return
    # A thread that has no context reports device 0, and selecting that again would create one.
    driver, previous = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(previous))
    backend.SetCUDACurrentDevice(gpu)
    try:
        yield
    finally:
        driver.cuCtxSetCurrent(previous)


def wait_for_stream(handle: int, gpu: int | None) -> None:
    """Block until a stream is idle. Each device has its own default stream, hence `gpu`."""
    with on_device(gpu):
        backend.CUDAStreamSynchronize(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def to_gpu(batch: Any) -> Any:
    """A finished copy of a TensorListCPU on the current device."""
    return batch._as_gpu()


# Operators


def random_states(key: int, positions: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """For each position, the `_random_state` with which a batch that starts there is drawn."""
    # A Philox key, counter and sequence of two 32-bit words each, and a phase.
    state = np.zeros((len(positions), 4), "<u8")
    state[:, 0] = key
    state[:, 2] = positions * np.uint64(RANDOM_SEQUENCE_STRIDE)
    return np.ascontiguousarray(state.view("<u4")[:, :7])


class Traits(NamedTuple):
    """What an operator's schema says about it."""

    name: str
    class_name: str
    takes_seed: bool
    is_random: bool
    is_stateful: bool
    runs_on_cpu: bool


def traits_of(schema: Any) -> Traits:
    """Read a schema. A reader takes a seed, but does not count as random."""
    return Traits(
        schema.Name(),
        schema.OperatorName(),
        schema.HasRandomSeedArg(),
        schema.HasRandomStateArg(),
        schema.IsStateful(),
        "cpu" in schema.GetSupportedBackends(),
    )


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

    observe: Callable[["LiveOperator"], None] | None = None
    """Called with each operator as soon as it is added."""

    adopt: Callable[[Any], Any] | None = None
    """Given a value that is passed to an operator, gives what the operator takes in its place."""

    once: Callable[[Callable[[], Any]], Any] = lambda open_source: open_source()
    """Opens an external source. A graph that is defined again can give the earlier result."""


_interceptions: dict[int, list[Interception]] = {}
_patching = threading.Lock()
_stock_instantiate = ops._OperatorInstance.__init__
_stock_gpu = DataNode.gpu
_stock_inputs = ops._preprocess_inputs
_stock_callback = source_module._get_callback_from_source


@contextmanager
def intercept(pipeline: Pipeline, interception: Interception) -> Iterator[None]:
    """Apply `interception` to the operators that are made while `pipeline` is the current one.

    DALI is patched only while some graph of ours is being defined, and other pipelines pass
    through the patch unchanged.
    """
    with _patching:
        _install(_instantiate, _gpu, _inputs, _callback)
        _interceptions.setdefault(id(pipeline), []).append(interception)
    try:
        yield
    finally:
        with _patching:
            _interceptions[id(pipeline)].pop()
            if not _interceptions[id(pipeline)]:
                del _interceptions[id(pipeline)]
            if not _interceptions:
                _install(_stock_instantiate, _stock_gpu, _stock_inputs, _stock_callback)


def current_interception() -> Interception:
    """The interception of the pipeline that this thread is defining; by default, none."""
    return _interceptions.get(id(Pipeline.current()), [Interception()])[-1]


def _install(instantiate: Any, gpu: Any, inputs: Any, callback: Any) -> None:
    ops._OperatorInstance.__init__, DataNode.gpu = instantiate, gpu
    ops._preprocess_inputs, source_module._get_callback_from_source = inputs, callback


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
    repeats = getattr(operator, "_repeat_last", False)
    if interception.on_cpu and (operator.device != "cpu" or repeats):
        operator = _cpu_twin(operator)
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
    if not external and not {operator.schema_name, operator.schema.Name()} & _registry.cpu_ops():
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


# Reading and reusing a graph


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


def abandon(owner: Any) -> None:
    """Leak an owner of threads that was inherited through fork. Joining them would never end."""
    if isinstance(owner, Pipeline):  # DALI's exit hook shuts down even one that is leaked.
        owner._pipe, owner = None, owner._pipe
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


class Operator:
    """One operator of a graph."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        self.name: str = instance.name
        self.device: str = instance._op.device
        self.schema: Any = instance._op.schema
        self.outputs: list[DataNode] = instance.outputs
        self.is_source = isinstance(instance._op, ops.ExternalSource)
        self.arguments: dict[str, Any] = {
            name: value for name, value in instance._op._init_args.items() if name[0] != "_"
        }

    @property
    def is_fed(self) -> bool:
        """Whether this is an external source that has no `source`, and so needs `feed_input`."""
        return self.is_source and self._instance._callback is None

    @property
    def repeats_last(self) -> bool:
        """For an external source, its `repeat_last` argument."""
        return bool(self._instance._op._repeat_last)

    @property
    def layout(self) -> str | None:
        """For an external source, its `layout` argument."""
        layout: str | None = self._instance._layout
        return layout


class LiveOperator(Operator):
    """An operator that was just added, and can be run by itself as DALI's dynamic mode does."""

    def __init__(self, instance: Any, arguments: dict[str, Any], arg_inputs: Any) -> None:
        super().__init__(instance)
        self.call: object = arguments  # One object for all input sets of a call.
        self.arguments |= {name: value for name, value in arguments.items() if name[0] != "_"}
        names = sorted(name for name, node in arg_inputs.items() if node is not None)
        positional = len(instance.inputs) - len(names)
        self.inputs: list[DataNode] = instance.inputs[:positional]
        self.named_inputs = dict(zip(names, instance.inputs[positional:], strict=True))

    def instantiate(self, pipeline: Pipeline, gpu: int | None, seed: int | None) -> Any:
        """The native operator, which holds the state of a reader or a random operator."""
        self._instance.check_args()
        spec = self._instance.spec.copy()
        spec.AddArg("max_batch_size", pipeline.max_batch_size)
        spec.AddArg("num_threads", pipeline.num_threads)
        spec.AddArg("device_id", types.CPU_ONLY_DEVICE_ID if gpu is None else gpu)
        if seed is not None:
            spec.AddArg("seed", seed)
        return backend_impl._Operator(spec)

    @property
    def is_linked(self) -> bool:
        """Whether an external source knows its `source` yet. It does once its call returns."""
        return hasattr(self._instance, "_group")

    def attach_source(self, pipeline: Pipeline) -> Callable[[], None] | None:
        """Let `pipeline` call this external source from now on. Gives its first call, if new."""
        group = self._instance._group
        if self.is_fed or group in (pipeline._input_callbacks or ()):
            return None
        pipeline._input_callbacks = [*(pipeline._input_callbacks or ()), group]
        pipeline._seq_input_callbacks = pipeline._input_callbacks
        pipeline._parallel_input_callbacks = []
        size, epoch = pipeline.max_batch_size, pipeline._epoch_idx
        return lambda: group.get_batch(pipeline, size, epoch).feed()

    def untie(self) -> None:
        """Break the cycle with the output nodes, so that they are freed with their last use."""
        self._instance._outputs = []


def thread_pool(size: int) -> Any:
    """Dynamic mode's thread pool, for the CPU, without the import of dynamic mode."""
    return backend_impl._NewThreadPool(size, device_id=None)


def run_operator(
    native: Any, inputs: list[Any], named: dict[str, Any], rows: int, threads: Any, stream: Any
) -> list[Any]:
    """Run a native operator on TensorLists, with a dynamic-mode thread pool and stream."""
    workspace = backend_impl._Workspace(threads._create_facade(), stream)
    for batch in inputs:
        workspace.AddInput(batch)
    for name, batch in named.items():
        workspace.AddArgumentInput(name, batch)
    native.SetupAndRun(workspace, rows)
    return list(workspace.GetOutputs())


def reader_meta(native: Any) -> dict[str, Any]:
    """What `Pipeline.reader_meta` gives, for a native reader."""
    return dict(native.GetReaderMeta())


def tensor_list_of(batch: Any) -> Any:
    """The TensorList that holds a dynamic-mode Batch."""
    return batch.evaluate()._storage


def schema_of(function: Any) -> Any:
    """The schema of an operator of `fn` or of dynamic mode; None for anything else."""
    name = getattr(function, "_schema_name", None)
    return backend.TryGetSchema(name, follow_aliases=True) if name else None


def present_name(schema: Any) -> str:
    """The dotted name in `fn` of an operator, or of the one that replaces it."""
    return str(ops._op_name(schema.DeprecatedInFavorOf() or schema.Name(), "fn"))


def dynamic_shapes(dynamic: Any) -> Any:
    """What `fn.shapes` has become in the module of dynamic mode."""
    return dynamic._shape


def narrowed(array: Any) -> Any:
    """A NumPy array in the 32-bit type that a pipeline's constant would have."""
    return types._preprocess_constant_array_type(array)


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


# Running a pipeline


def host_batch(data: NDArray[Any] | list[NDArray[Any]]) -> Any:
    """A TensorList over a NumPy batch, or a list of DALI tensors over NumPy samples."""
    return (
        [TensorCPU(row, "") for row in data] if isinstance(data, list) else TensorListCPU(data, "")
    )


class QuietPipeline(Pipeline):  # type: ignore[misc]
    """A pipeline that prints nothing if it lives until the interpreter exits."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then DALI's exit hook has shut it down, and DALI's globals may be gone.
        if not is_finalizing() and hasattr(self, "_pipe"):
            super().__del__()


class LeanPipeline(QuietPipeline):
    """A pipeline that only our code runs, and so needs none of DALI's checks of its caller."""

    def feed(self, name: str, data: NDArray[Any] | list[NDArray[Any]]) -> None:
        """`feed_input` for a NumPy batch, or a list of NumPy samples."""
        set_input(self, name, host_batch(data), stream=None, kernel=False)

    def _check_api_type_scope(self, _kind: Any) -> AbstractContextManager[None]:
        # DALI's defines a class, three times a run, which only the garbage collector can free.
        return nullcontext()


class HookedPipeline(QuietPipeline):
    """Routes three private steps of DALI's pipeline through methods that a subclass defines."""

    def _build_graph(self, define_graph: Callable[[], Any] | None = None) -> None:
        if not self._graph_out:
            self._on_define(define_graph or self.define_graph)
            define_graph = None
        super()._build_graph(define_graph)
        self._on_defined()

    def _feed_input(
        self,
        name: str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool | None = False,
    ) -> None:
        self._on_feed(name, data, layout, cuda_stream, bool(use_copy_kernel))

    def _iter_setup(self) -> None:
        self._on_launch(super()._iter_setup)


def set_input(pipeline: Pipeline, name: str, batch: Any, stream: int | None, kernel: bool) -> None:
    """Queue a TensorList or a list of DALI tensors. Without a stream, blocks until it is copied."""
    pipe = pipeline._pipe
    feed = pipe.SetExternalTensorInput if isinstance(batch, list) else pipe.SetExternalTLInput
    # The default stream's handle means that of whichever device is current.
    with on_device(gpu_of(batch[0] if isinstance(batch, list) else batch)):
        feed(name, batch, None if stream is None else ctypes.c_void_p(stream), kernel)


class Source(NamedTuple):
    """The arguments of an external source that has a `source`."""

    source: Any
    cycle: Any
    parallel: bool
    by_sample: bool
    is_iterable: bool
    takes_index: bool


def sources(pipeline: Pipeline) -> list[Source]:
    """The external sources that a built pipeline calls."""
    called = external_source_impl.SourceKind.CALLABLE
    return [
        Source(
            about.source,
            about.cycle,
            group.parallel,
            not group.batch,
            about.kind != called,
            about.has_inputs,
        )
        for group in pipeline._input_callbacks or ()
        for about in [group.source_desc]
    ]


def is_generator_function(source: Any) -> bool:
    """Whether DALI calls `source` once and iterates over the result."""
    return bool(external_source_impl._is_generator_function(source))


def takes_index(source: Callable[..., Any]) -> bool:
    """Whether DALI passes the position to a callable `source`. Refuses other signatures."""
    return bool(external_source_impl.accepted_arg_count(source))


def reopen_source(pipeline: Pipeline, index: int) -> tuple[Callable[[], Any], int]:
    """Start one of `sources`, an iterable, anew. Gives what reads it, and its batch number."""
    group = pipeline._input_callbacks[index]
    group.callback, _ = _stock_callback(group.source_desc.source, group.source_desc.cycle)
    return group.callback, group.current_iter


def call_sources(pipeline: Pipeline) -> None:
    """Feed one batch from each source, and launch nothing. Raises StopIteration at their end."""
    Pipeline._iter_setup(pipeline)


def input_ended(pipeline: Pipeline) -> bool:
    """Whether a source has raised StopIteration since the last `reset`."""
    return bool(pipeline._last_iter)


def end_input(pipeline: Pipeline) -> None:
    """Act as if a source had raised StopIteration."""
    pipeline._last_iter = True


def restore(pipeline: Pipeline, checkpoint: bytes) -> None:
    """Continue from `checkpoint`. DALI restores only while it builds, so this builds again."""
    serialized = pipeline._pipe.SerializeToProtobuf() if pipeline._deserialized else None
    pipeline._pipe.Shutdown()
    for context in range(len(pipeline._parallel_input_callbacks or ())):
        pipeline._py_pool.reset_context(context)
    pipeline._checkpoint, pipeline._batches_to_consume = checkpoint, 0
    pipeline._first_iter, pipeline._last_iter = True, False
    pipeline._built = pipeline._backend_prepared = False
    if serialized:
        pipeline.deserialize_and_build(serialized)
    else:
        pipeline.build()


class EpochCounter(_DaliBaseIterator):  # type: ignore[misc]
    """The bookkeeping of NVIDIA's iterators: shard sizes, padding, and what an epoch borrows."""

    def __init__(
        self, pipelines: list[Pipeline], size: int, reader: str | None, padded: bool, policy: str
    ) -> None:
        super().__init__(
            pipelines,
            size,
            reader,
            last_batch_padded=padded,
            last_batch_policy=LastBatchPolicy[policy],
        )

    @property
    def checkpointing(self) -> bool:
        """Whether the pipelines have checkpointing on."""
        return bool(self._enable_checkpointing)

    @property
    def overrun(self) -> int:
        """How many samples were counted beyond the epoch's size."""
        return int(self._counter - self._size)

    def take(self) -> list[Any]:
        """Each pipeline's next outputs, valid until `advance`. StopIteration ends the epoch."""
        outputs: list[Any] = self._get_outputs()
        return outputs

    def advance(self) -> None:
        """Release the outputs, launch the next run and count. StopIteration drops the step."""
        self._ever_consumed = True
        self._schedule_runs()
        self._advance_and_check_drop_last()

    def rows_in_shards(self) -> list[int]:
        """Under PARTIAL with a reader: each shard's rows from the last step's start to its end."""
        return [int(rows) for rows in self._remove_padded()[1]]

    def settle(self) -> None:
        """Count the epoch as complete, with nothing borrowed from the next."""
        self._counter = max(self._size, 0)

    def _check_batch_size(self, outputs: Any) -> None:
        """NVIDIA's refuses a short last batch."""
