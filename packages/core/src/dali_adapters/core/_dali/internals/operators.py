"""One operator: its schema, its random state, and running it by itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import Pipeline, __version__, backend, backend_impl, ops, types
from nvidia.dali.data_node import DataNode

RANDOM_SEQUENCE_STRIDE = 65537
"""A random operator reads the state of sample 0, and adds this to its sequence for each sample."""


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
    return schema_named(name) if name else None


def schema_named(name: str) -> Any:
    """The schema of that name, if there is one. Since DALI 2.4, a name may be another's alias."""
    if __version__.startswith("2.3."):
        return backend.TryGetSchema(name)
    return backend.TryGetSchema(name, follow_aliases=True)


def present_name(schema: Any) -> str:
    """The dotted name in `fn` of an operator, or of the one that replaces it."""
    return str(ops._op_name(schema.DeprecatedInFavorOf() or schema.Name(), "fn"))


def dynamic_shapes(dynamic: Any) -> Any:
    """What `fn.shapes` has become in the module of dynamic mode."""
    return dynamic._shape


def narrowed(array: Any) -> Any:
    """A NumPy array in the 32-bit type that a pipeline's constant would have."""
    return types._preprocess_constant_array_type(array)
