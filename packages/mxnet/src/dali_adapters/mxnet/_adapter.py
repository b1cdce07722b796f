"""MXNet's arrays and contexts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dali_adapters.core.adapter import Adapter, Capsule, wait_for_stream

from ._import import mx
from ._memory import host_view

# Narrowest first: a type that MXNet lacks becomes the first of these that holds all its values.
_WIDER = ("int32", "int64", "float32")
_SHAREABLE = {"int8", "uint8", "float16", "float64", *_WIDER}
_LEGACY_STREAM = 1  # How DLPack spells the default stream.


class MXNetAdapter(Adapter):
    """Batches as `mxnet.nd.NDArray`; after ``npx.set_np()``, as `mxnet.numpy.ndarray`."""

    name = "mxnet"
    array_types = (mx.nd.NDArray,)

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> Any:
        if array.dtype == bool:  # MXNet has the type, but its DLPack import does not.
            native = mx.nd.array(array, mx.cpu(), dtype=bool)
        else:
            native = mx.nd.from_dlpack(_widened(array).__dlpack__())
        return _for_gluon(native if gpu is None else native.as_in_context(mx.gpu(gpu)))

    def to_numpy(self, value: Any) -> NDArray[Any]:
        if np.dtype(value.dtype).names:  # MXNet spells bfloat16 as a record.
            value = value.astype("float32")
        if value.stype == "default" and value.size and self.gpu_of(value) is None:
            return host_view(value)
        array: NDArray[Any] = value.asnumpy()
        return array

    def copy(self, value: Any) -> Any:
        return value.copy()

    def is_plain(self, value: Any) -> bool:
        return bool(value.stype == "default")

    def to_gpu(self, value: Any, gpu: int) -> Any:
        return value.as_in_context(mx.gpu(gpu))

    def from_dlpack(self, tensor: Any) -> Any:
        gpu = tensor.__dlpack_device__()[1]
        # MXNet's engine has streams of its own, which nothing can be ordered on.
        capsule = tensor.__dlpack__(stream=_LEGACY_STREAM)
        wait_for_stream(0, gpu)
        try:
            return _for_gluon(mx.nd.from_dlpack(capsule))
        except mx.MXNetError as error:
            if not hasattr(tensor, "as_cpu"):
                raise TypeError(f"MXNet cannot share a GPU array of {tensor.dtype}") from error
            return self.from_numpy(np.asarray(tensor.as_cpu()), gpu)

    def to_dlpack(self, value: Any) -> Any:
        dense = value if value.stype == "default" else value.tostype("default")
        return Capsule(dense.to_dlpack_for_read())

    def gpu_of(self, value: Any) -> int | None:
        return _ordinal(value.ctx)

    def current_gpu(self) -> int | None:
        return (_ordinal(mx.current_context()) or 0) if mx.context.num_gpus() else None

    def seed(self, seed: int) -> None:
        mx.random.seed(seed % 2**31)


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.name in _SHAREABLE:
        return array
    for dtype in _WIDER:
        if np.can_cast(array.dtype, dtype):
            return array.astype(dtype)
    raise TypeError(f"MXNet has no type that holds every {array.dtype}; convert it in `read`")


def _for_gluon(array: Any) -> Any:
    return array.as_np_ndarray() if mx.util.is_np_array() else array


def _ordinal(context: Any) -> int | None:
    return int(context.device_id) if context.device_type == "gpu" else None
