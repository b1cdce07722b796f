"""CuPy. Imported only when someone asks for it or passes one of its arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from numpy.typing import NDArray

from .adapter import Adapter


class CuPyAdapter(Adapter):
    """Batches as `cupy.ndarray`, which live only on a GPU."""

    name = "cupy"
    array_types = (cupy.ndarray,)

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> Any:
        gpu = self.current_gpu() if gpu is None else gpu
        if gpu is None:
            raise ValueError('CuPy arrays need a GPU and none was found; use framework="numpy"')
        with cupy.cuda.Device(gpu):
            return cupy.asarray(array)

    def to_numpy(self, value: Any) -> NDArray[Any]:
        with value.device:
            array: NDArray[Any] = value.get()
        return array

    def from_dlpack(self, tensor: Any) -> Any:
        with cupy.cuda.Device(tensor.__dlpack_device__()[1]):
            return cupy.from_dlpack(tensor)

    def to_dlpack(self, value: Any) -> Any:
        if value.flags.c_contiguous:
            return value
        with value.device:
            return cupy.ascontiguousarray(value)

    def gpu_of(self, value: Any) -> int:
        return int(value.device.id)

    def current_gpu(self) -> int | None:
        try:
            return int(cupy.cuda.runtime.getDevice())
        except cupy.cuda.runtime.CUDARuntimeError:
            return None

    def current_stream(self, gpu: int) -> int:
        return int(cupy.cuda.get_current_stream(gpu).ptr)

    @contextmanager
    def side_stream(self, gpu: int | None) -> Iterator[None]:
        with cupy.cuda.Device(gpu), cupy.cuda.Stream(non_blocking=True):
            yield
