"""DALI's pipeline, with a fallback to the CPU, nested outputs and feeding from any framework."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from nvidia import dali

from .. import availability, internals
from .feeding import Feed, owned, prepare
from .nesting import Outputs

_SIGNATURE = inspect.signature(dali.Pipeline.__init__)


class _Starved(Exception):
    """A run was not launched, because an input has no data for it yet."""


class Pipeline(internals.pipelines.HookedPipeline):
    """`nvidia.dali.Pipeline`, with the same arguments and methods, and these additions.

    - Without a GPU, `device_id`, "mixed" and "gpu" operators and ``.gpu()`` fall back to the CPU.
    - An output may be a constant, or a structure of nodes and constants.
    - `feed_input` takes any framework's arrays, and one `feed_input` for each `run` is enough.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _SIGNATURE.bind(self, *args, **kwargs)
        on_cpu = not availability.has_gpu()
        if on_cpu:
            given.arguments.update(device_id=None, set_affinity=False)
        super().__init__(*given.args[1:], **given.kwargs)
        # Subclasses are user code, so these names are mangled.
        self.__on_cpu = on_cpu
        self.__identity = id(self)
        self.__scopes: list[AbstractContextManager[None]] = []
        self.__outputs: Outputs | None = None
        self.__fed: dict[str, bool] = {}  # Whether each input repeats its last batch.
        self.__waiting: Counter[str] = Counter()
        self.__last: dict[str, Any] = {}  # On the CPU, what each `repeat_last` input would repeat.
        self.__ever_fed: set[str] = set()
        self.__is_wanted = False

    __init__.__signature__ = _SIGNATURE  # type: ignore[attr-defined]

    @classmethod
    def deserialize(
        cls, serialized_pipeline: bytes | None = None, filename: str | None = None, **kwargs: Any
    ) -> "Pipeline":
        """Build a pipeline from what `serialize` gave. Without a GPU, it must be a CPU graph."""
        if not availability.has_gpu():
            kwargs.update(device_id=None, set_affinity=False)
            if serialized_pipeline is None and filename is not None:
                serialized_pipeline, filename = Path(filename).read_bytes(), None
            if serialized_pipeline is not None:
                serialized_pipeline = internals.pipelines.without_device(serialized_pipeline)
        with _naming_the_gpu(), internals.pipelines.without_library_warnings():
            pipeline: Pipeline = super().deserialize(serialized_pipeline, filename, **kwargs)
        return pipeline

    def deserialize_and_build(self, serialized_pipeline: bytes) -> None:
        """Build this pipeline from what `serialize` gave. Without a GPU, it must be a CPU graph."""
        if self.__on_cpu:
            serialized_pipeline = internals.pipelines.without_device(serialized_pipeline)
        with _naming_the_gpu(), internals.pipelines.without_library_warnings():
            super().deserialize_and_build(serialized_pipeline)

    # Defining the graph

    def __enter__(self) -> "Pipeline":
        Pipeline.push_current(self)
        return self

    def __exit__(self, *_: object) -> None:
        Pipeline.pop_current()

    @staticmethod
    def push_current(pipeline: Any) -> Any:
        """Make `pipeline` the one that operators are added to, and return the previous one."""
        previous = dali.Pipeline.push_current(pipeline)
        if isinstance(pipeline, Pipeline) and pipeline.__is_original():
            internals.graphs.trace_from_caller(pipeline, frames=2)
            pipeline.__scopes.append(
                internals.interception.intercept(pipeline, pipeline._interception())
            )
            pipeline.__scopes[-1].__enter__()
        return previous

    @staticmethod
    def pop_current() -> None:
        """Undo the last `push_current`."""
        pipeline = dali.Pipeline.current()
        if isinstance(pipeline, Pipeline) and pipeline.__is_original() and pipeline.__scopes:
            pipeline.__scopes.pop().__exit__(None, None, None)
        dali.Pipeline.pop_current()

    def set_outputs(self, *output_data_nodes: Any) -> None:
        """Set the outputs. Each is a node, a constant, or a structure of them."""
        self.__set_outputs(output_data_nodes)

    def __set_outputs(self, outputs: tuple[Any, ...]) -> None:
        with self:
            self.__outputs = Outputs(outputs)
        super().set_outputs(*self.__outputs.nodes)

    def __is_original(self) -> bool:
        # `python_function` enters a shallow copy of the pipeline, from DALI's threads.
        return id(self) == self.__identity

    def _interception(self) -> internals.interception.Interception:
        return internals.interception.Interception(on_cpu=self.__on_cpu)

    def _on_define(self, define: Callable[[], Any]) -> None:
        with self:
            result = define()
        self.__set_outputs(as_outputs(result))

    def _on_defined(self) -> None:
        operators = internals.graphs.operators(self)
        stray = [operator.name for operator in operators if operator.device != "cpu"]
        if self.__on_cpu and stray:
            raise RuntimeError(
                f"operator {stray[0]} needs a GPU and none was found. It falls back to the CPU "
                "if it is called inside `with pipe:`, `define_graph` or a `pipeline_def` function"
            )
        if self.__on_cpu:
            self.__last = {op.name: None for op in operators if op.is_fed and op.repeats_last}
        self.__fed = {
            operator.name: operator.repeats_last
            for operator in operators
            if operator.is_fed and not operator.arguments.get("blocking")
        }

    @property
    def __fed_by_hand(self) -> dict[str, bool]:
        return {} if has_iter_setup(self) else self.__fed

    def _twin(self) -> "Pipeline | None":
        twin = _copy_of_graph(self)
        if twin:
            twin.__outputs = self.__outputs
        return twin

    # Feeding and running

    def feed_input(
        self,
        data_node: Any,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queue one batch for an external source, given as its node or its name.

        `data` is an array whose first axis is the batch, a list of samples, or a TensorList.
        `layout` names the axes of one sample. GPU data is read on the stream that `infer_stream`
        gives for `data` and `cuda_stream`, with a kernel if `use_copy_kernel` is set.
        """
        super().feed_input(data_node, data, layout, cuda_stream, use_copy_kernel)

    def run(self, cuda_stream: Any = None, /, **pipeline_inputs: Any) -> tuple[Any, ...]:
        """Feed `pipeline_inputs` by name, run, and return the outputs in their structure."""
        for name, data in pipeline_inputs.items():
            self.feed_input(name, data)
        outputs: tuple[Any, ...] = super().run(cuda_stream)
        return outputs

    def schedule_run(self) -> None:
        """Launch a run, or the first few, as far as the data from `feed_input` reaches."""
        with suppress(_Starved):
            super().schedule_run()

    def outputs(self, cuda_stream: Any = None) -> tuple[Any, ...]:
        """The next run's outputs in their structure. Releases the previous ones."""
        self.__catch_up()
        return self.__rebuild(super().outputs(cuda_stream))

    def share_outputs(self, cuda_stream: Any = None) -> tuple[Any, ...]:
        """The next run's outputs in their structure, until `release_outputs` is called."""
        self.__catch_up()
        return self.__rebuild(super().share_outputs(cuda_stream))

    def __rebuild(self, batches: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.__outputs.rebuild(batches) if self.__outputs else batches

    def __catch_up(self) -> None:
        """Launch the run that `schedule_run` had no data for."""
        if not self.__fed_by_hand or not self.empty() or internals.sources.input_ended(self):
            return
        self.__is_wanted = True
        try:
            self.schedule_run()
        finally:
            self.__is_wanted = False
        if self.empty() and not internals.sources.input_ended(self):
            raise RuntimeError(
                f'input "{self.__hungry(wanted=True)[0]}" has no data for this run; '
                "call feed_input once for each input before each run"
            )

    def __hungry(self, *, wanted: bool) -> list[str]:
        # Repeating a batch ahead of time would answer the next request with this one's data.
        return [
            name
            for name, repeats in self.__fed_by_hand.items()
            if not self.__waiting[name] and not (repeats and wanted and name in self.__ever_fed)
        ]

    def _on_launch(self, call_sources: Callable[[], None]) -> None:
        if self.__hungry(wanted=self.__is_wanted):
            raise _Starved
        self.__is_wanted = False
        call_sources()
        for name, batch in self.__last.items():
            if batch is not None and not self.__waiting[name]:
                self._on_queue(name, Feed(batch, None), use_copy_kernel=False)
        self.__waiting -= Counter({*self.__fed_by_hand, *self.__last})

    def _on_feed(
        self, name: str, data: Any, layout: str | None, cuda_stream: Any, use_copy_kernel: bool
    ) -> None:
        try:
            feed = prepare(data, layout, cuda_stream, self.device_id)
            if not 0 < len(feed.batch) <= self.max_batch_size:
                raise ValueError(
                    f"the batch has {len(feed.batch)} samples, but the pipeline's batch_size is "
                    f"{self.max_batch_size}; feed from 1 to {self.max_batch_size} at a time"
                )
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f'input "{name}" cannot be fed: {error}') from error
        self._on_queue(name, feed, use_copy_kernel)
        if name in self.__last:
            self.__last[name] = owned(feed)
        if name in self.__fed_by_hand or name in self.__last:
            self.__waiting[name] += 1
            self.__ever_fed.add(name)

    def _on_queue(self, name: str, feed: Feed, use_copy_kernel: bool) -> None:
        internals.pipelines.set_input(self, name, feed.batch, feed.stream, use_copy_kernel)


@contextmanager
def _naming_the_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if availability.has_gpu() or "CUDA-capable" not in str(error):
            raise
        raise RuntimeError(
            "the serialized pipeline has operators for a GPU, and none was found. They fall back "
            "to the CPU only while a graph is defined, so serialize it on this machine"
        ) from error


def as_outputs(result: Any) -> tuple[Any, ...]:
    """What a graph function returned, as a tuple of outputs. A NamedTuple stays one."""
    if isinstance(result, list) and not all(isinstance(item, (int, float)) for item in result):
        return tuple(result)
    if result is None:
        return ()
    return result if isinstance(result, tuple) else (result,)


def has_iter_setup(pipeline: Any) -> bool:
    """Whether `pipeline` has an `iter_setup` of its own, which may feed it and end its epoch."""
    return getattr(pipeline.iter_setup, "__func__", None) is not dali.Pipeline.iter_setup


def twin_of(pipeline: Any) -> Pipeline | None:
    """A pipeline that gives the same batches from the start; None if Python code feeds this one."""
    if not isinstance(pipeline, dali.Pipeline):
        raise TypeError(f"expected a DALI Pipeline, but got a {type(pipeline).__name__}")
    return pipeline._twin() if isinstance(pipeline, Pipeline) else _copy_of_graph(pipeline)


def _copy_of_graph(pipeline: Any) -> Pipeline | None:
    pipeline.build()
    fed = has_iter_setup(pipeline) or any(
        op.is_source for op in internals.graphs.operators(pipeline)
    )
    if fed or pipeline.is_restored_from_checkpoint:
        return None
    graph = pipeline.serialize()
    return Pipeline.deserialize(graph, exec_async=True, exec_pipelined=True, exec_dynamic=True)
