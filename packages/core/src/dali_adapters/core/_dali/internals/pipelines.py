"""Feed, restore and abandon a pipeline."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numpy.typing import NDArray
from nvidia.dali import Pipeline
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from . import cuda


def abandon(owner: Any) -> None:
    """Leak an owner of threads that was inherited through fork. Joining them would never end."""
    if isinstance(owner, Pipeline):  # DALI's exit hook shuts down even one that is leaked.
        owner._pipe, owner = None, owner._pipe
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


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
    with cuda.on_device(cuda.gpu_of(batch[0] if isinstance(batch, list) else batch)):
        feed(name, batch, None if stream is None else ctypes.c_void_p(stream), kernel)


def without_device(serialized: bytes) -> bytes:
    """A serialized pipeline that names no GPU. No argument of `deserialize` can say that."""
    # In a protobuf message a field's last value holds. This is field 8, as CPU_ONLY_DEVICE_ID.
    return serialized + bytes.fromhex("40 e1f2f9ffffffffffff01")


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
