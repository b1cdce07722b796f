"""MXNet's adapter passes the conformance suite."""

import ctypes
from typing import ClassVar

import mxnet as mx
import pytest

from dali_adapters.core.testing import AdapterSuite
from dali_adapters.mxnet import Loader


class TestMXNet(AdapterSuite):
    framework = "mxnet"
    widens: ClassVar = {"int16": "int32", "uint16": "int32", "uint32": "int64"}
    refuses: ClassVar = {"uint64", "complex64", "complex128"}

    def loader(self, source, **options):
        return Loader(source, device=self.device, **options)

    def as_numpy(self, array):
        return array.asnumpy()

    def address(self, array):
        pointer = ctypes.c_void_p()
        mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
        return pointer.value

    def edit(self, array):
        array += 1
        array.wait_to_read()


@pytest.mark.gpu
@pytest.mark.skipif(not mx.context.num_gpus(), reason="needs a GPU")
class TestMXNetOnGpu(TestMXNet):
    device = "cuda"
