"""TensorFlow's tensors, devices and ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from dali_adapters.core.adapter import Adapter, get_adapter, map_fields, wait_for_stream

from ._cluster import worker_shard
from ._text import TEXT_TYPES, encoded

# TensorFlow imports memory that is aligned to less, and its kernels then abort the process.
_ALIGNMENT = 64
_LEGACY_STREAM = 1  # How DLPack spells the default stream.

_for_dataset = ContextVar("for_dataset", default=False)


@contextmanager
def feeding_a_dataset() -> Iterator[None]:
    """Make batches eagerly, even in graph mode, and upload none, as tf.data runs on the host."""
    token = _for_dataset.set(True)
    try:
        with tf.__internal__.eager_context.eager_mode():
            yield
    finally:
        _for_dataset.reset(token)


class TensorFlowAdapter(Adapter):
    """Batches as `tf.Tensor`."""

    name = "tf"
    array_types = (tf.Tensor, tf.Variable)

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> tf.Tensor:
        _require_eager()
        in_dlpack = (
            array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1 and array.itemsize <= 8
        )
        if (in_dlpack or array.dtype.char in "FD") and _is_shareable(array):
            tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        else:
            with tf.device("CPU:0"):
                tensor = tf.constant(array)
        if gpu is None or _for_dataset.get():
            return tensor
        with tf.device(f"GPU:{_logical(gpu)}"):
            return tf.identity(tensor)

    def to_numpy(self, value: Any) -> NDArray[Any]:
        if tf.is_symbolic_tensor(value):
            raise TypeError("a tensor of a graph has no values yet; pass one that is eager")
        return np.asarray(tf.convert_to_tensor(value) if isinstance(value, tf.Variable) else value)

    def finish(self, batch: Any) -> Any:
        return map_fields(lambda _, field: _as_strings(field), batch)

    def from_dlpack(self, tensor: Any) -> tf.Tensor:
        _require_eager()
        gpu = _same_in_dlpack(tensor.__dlpack_device__()[1])
        capsule = tensor.__dlpack__(stream=_LEGACY_STREAM)
        wait_for_stream(_LEGACY_STREAM, gpu)  # TensorFlow exposes no stream to order the data on.
        return tf.experimental.dlpack.from_dlpack(capsule)

    def to_dlpack(self, value: Any) -> Any:
        gpu = self.gpu_of(value)
        return _Finished(tf.convert_to_tensor(value), None if gpu is None else _same_in_dlpack(gpu))

    def gpu_of(self, value: Any) -> int | None:
        place = getattr(value, "backing_device", None) or value.device
        if "GPU" not in place:
            return None
        return _ordinals()[int(tf.DeviceSpec.from_string(place).device_index)]

    def current_gpu(self) -> int | None:
        return next(iter(_ordinals()), None)

    def shard(self) -> tuple[int, int]:
        return worker_shard()

    def seed(self, seed: int) -> None:
        tf.random.set_seed(seed % 2**63)


class DatasetOnHost(TensorFlowAdapter):
    """For ``device="auto"``. What a GPU decoded for tf.data would travel to the host and back."""

    def current_gpu(self) -> int | None:
        return None if _for_dataset.get() else get_adapter(self.name).current_gpu()


class _Finished:
    """A GPU tensor that any stream may read. TensorFlow's own export refuses to be given one."""

    def __init__(self, tensor: tf.Tensor, gpu: int | None) -> None:
        self._tensor = tensor
        self._gpu = gpu

    def __dlpack__(self, **_: Any) -> Any:
        tf.test.experimental.sync_devices()
        return tf.experimental.dlpack.to_dlpack(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0) if self._gpu is None else (2, self._gpu)


def _require_eager() -> None:
    if not tf.executing_eagerly():
        raise TypeError(
            "it would become a constant of the graph that is being built; inside tf.function and "
            "in a session, iterate over loader.dataset()"
        )


def _is_shareable(array: NDArray[Any]) -> bool:
    return bool(array.size and array.flags.writeable and array.ctypes.data % _ALIGNMENT == 0)


def _as_strings(field: Any) -> Any:
    if isinstance(field, np.ndarray) and field.ndim == 1:
        rows = field.tolist()
    else:
        rows = field if isinstance(field, list) else None
    if not rows or not all(isinstance(row, TEXT_TYPES) for row in rows):
        return field
    with tf.device("CPU:0"):
        return tf.constant([encoded(row) for row in rows])


def _ordinals() -> list[int]:
    """The CUDA ordinal behind each of TensorFlow's GPUs, some of which may be hidden or split."""
    return [
        int(device.name.rpartition(":")[2])
        for device in tf.config.get_visible_devices("GPU")
        for _ in tf.config.get_logical_device_configuration(device) or [None]
    ]


def _logical(gpu: int) -> int:
    if gpu not in (ordinals := _ordinals()):
        raise ValueError(f"TensorFlow sees the GPUs {ordinals}, but not {gpu}; choose one of them")
    return ordinals.index(gpu)


def _same_in_dlpack(gpu: int) -> int:
    if _logical(gpu) != gpu:
        raise ValueError(
            f"CUDA's GPU {gpu} is TensorFlow's GPU:{_logical(gpu)}, which its DLPack exchange "
            "confuses; choose GPUs with CUDA_VISIBLE_DEVICES instead of tf.config"
        )
    return gpu
