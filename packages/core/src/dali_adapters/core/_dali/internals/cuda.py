"""Devices and streams."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from nvidia.dali import backend
from nvidia.dali.tensors import TensorGPU, TensorListGPU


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


def memory_in_use(gpu: int) -> int:
    """The bytes of a GPU that all processes together have taken."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    with on_device(gpu):
        code = ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    if code:
        raise RuntimeError(f"the driver does not tell the memory of GPU {gpu}: error {code}")
    return total.value - free.value
