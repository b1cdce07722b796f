"""DALI's calls into CUDA, and its GPU tensors."""

import inspect

from nvidia import dali
from nvidia.dali import backend
from nvidia.dali.experimental import dynamic
from nvidia.dali.tensors import TensorListCPU

from dali_adapters.core._dali import internals


def test_the_cuda_calls_exist():
    for call in (
        backend.SetCUDACurrentDevice,
        backend.CUDAStreamSynchronize,
        TensorListCPU._as_gpu,
    ):
        assert callable(call)
    assert isinstance(backend.IsDriverInitialized(), bool)
    assert backend.GetCUDADeviceCount() == internals.cuda.cuda_device_count() >= 0
    assert dynamic.Stream.__cuda_stream__
    assert "CUDAStreamSynchronize(self)" in inspect.getsource(dynamic.Stream.synchronize)


def test_gpu_tensors_tell_their_device_and_stream_and_take_a_layout():
    for kind in (dali.tensors.TensorGPU, dali.tensors.TensorListGPU):
        assert {"device_id", "stream", "set_layout", "as_cpu"} <= set(dir(kind))
