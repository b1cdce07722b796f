"""Feed, restore and abandon a pipeline."""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from numpy.typing import NDArray
from nvidia.dali import Pipeline, backend
from nvidia.dali.tensors import TensorCPU, TensorListCPU, TensorListGPU

from . import cuda

Feed = NDArray[Any] | list[NDArray[Any] | bytes | bytearray]
"""A batch on the host: one array, or its rows."""

TensorList: TypeAlias = TensorListCPU | TensorListGPU

_skipping_check = threading.RLock()


def abandon(owner: Any) -> None:
    """Leak an owner of threads that are stuck, or lost in a fork. Joining them would never end."""
    if isinstance(owner, Pipeline):  # DALI's exit hook shuts down even one that is leaked.
        owner._pipe, owner = None, owner._pipe
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def host_batch(data: Feed) -> TensorListCPU:
    """A TensorList over the same memory."""
    if isinstance(data, list):
        return TensorListCPU(list(map(TensorCPU, data)), contiguous=False)
    return TensorListCPU(data, "")


@contextmanager
def without_library_warnings() -> Iterator[None]:
    """DALI would warn if cuFFT or NPP is missing. The few operators that need one say so."""
    with _skipping_check:
        checked, backend.cuda_checked = backend.cuda_checked, True
        try:
            yield
        finally:
            backend.cuda_checked = checked


class QuietPipeline(Pipeline):  # type: ignore[misc]
    """A pipeline that prints no false alarms, when it starts or if it lives until the exit."""

    def _init_pipeline_backend(self) -> None:
        with without_library_warnings():
            super()._init_pipeline_backend()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then DALI's exit hook has shut it down, and DALI's globals may be gone.
        if not is_finalizing() and hasattr(self, "_pipe"):
            super().__del__()


class LeanPipeline(QuietPipeline):
    """A pipeline that only our code runs, and so needs none of DALI's book-keeping."""

    def launch(self, inputs: Mapping[str, TensorListCPU]) -> None:
        """Queue a run, and return at once. The caller keeps `inputs` until the run is over.

        Otherwise DALI's threads would free them, and take the GIL for each sample.
        """
        if self._input_callbacks and not self._run_input_callbacks()[1]:
            raise RuntimeError("the `source` of an fn.external_source has ended; let it cycle")
        for name, batch in inputs.items():
            self._pipe.SetExternalTLInput(name, batch, None, False)
        self._pipe.Run()

    def collect(self) -> list[TensorList]:
        """Wait for the oldest run, and give its finished outputs."""
        return list(self._pipe.Outputs(None))

    def shut_down(self) -> None:
        """Wait for the runs that are left, and end DALI's threads."""
        self._shutdown()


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
