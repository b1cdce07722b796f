"""Which stream, which device and which DALI call, with stand-ins for GPU memory."""

import ctypes
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
from nvidia.dali import fn, types
from nvidia.dali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

from dali_adapters.core import ArrayInfo, Pipeline, classify, infer_stream
from dali_adapters.core._arrays import capsules, registry
from dali_adapters.core._dali import internals
from dali_adapters.core._dali.dropin.feeding import prepare
from dali_adapters.core.adapter import Adapter, copy_into

HOST = np.zeros((2, 3), np.uint8)


class CudaArray:
    """Only `__cuda_array_interface__`, over an address that is never read."""

    def __init__(self, address=4096, **more):
        self.__cuda_array_interface__ = {
            "shape": (2, 3),
            "typestr": "|u1",
            "data": (address, False),
            "version": 3,
            **more,
        }


def capsule(kind=2, ordinal=1, dtype=np.uint8):
    """A real capsule of NumPy's, relabelled as living on another device."""
    made = HOST.astype(dtype, copy=False).__dlpack__()
    address = capsules._get_pointer(made, b"dltensor")
    (ctypes.c_int32 * 2).from_address(address + 8)[:] = kind, ordinal
    return made


class Exporter:
    """Only DLPack, as a framework that exposes no stream."""

    def __init__(self, log):
        self.log = log

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, stream=None):
        assert self.log.device == 1
        self.log.append(("export", stream))
        return capsule()


class Owned(CudaArray):
    """An array of a framework whose current stream on GPU n is 100 + n."""

    def __init__(self, gpu=1, **more):
        super().__init__(**more)
        self.gpu = gpu


class Framework(Adapter):
    name = "stand-in"
    array_types = (Owned,)
    from_numpy = to_numpy = None

    def __init__(self, log):
        self.log = log

    def gpu_of(self, value):
        return value.gpu

    def current_stream(self, gpu):
        return 100 + gpu

    def to_dlpack(self, value):
        if not value.__cuda_array_interface__.get("strides"):
            return value
        self.log.append(("densify",))
        return Owned(value.gpu, address=8192)


class Log(list):
    device = None
    """The GPU that is current."""


@pytest.fixture
def log(monkeypatch):
    """The calls that would reach CUDA, in order."""
    calls = Log()

    @contextmanager
    def on_device(gpu):
        before, calls.device = calls.device, gpu
        yield
        calls.device = before

    monkeypatch.setattr(internals.cuda, "on_device", on_device)
    monkeypatch.setattr(internals.cuda, "wait_for_stream", lambda *a: calls.append(("wait", *a)))
    monkeypatch.setitem(registry._loaded, Framework.name, Framework(calls))
    registry.adapter_for.cache_clear()
    yield calls
    registry.adapter_for.cache_clear()


@pytest.fixture
def feed(log):
    """`feed_input` of a pipeline on GPU 3, whose backend records what it is given."""

    def record(call):
        def method(name, batch, stream, kernel):
            first = batch[0] if isinstance(batch, list) else batch
            gpu = first.device_id() if hasattr(first, "device_id") else None
            assert log.device == gpu
            handle = None if stream is None else stream.value or 0
            log.append((call, gpu, handle, first.data_ptr(), first.layout(), kernel))

        return method

    with Pipeline(2, 1) as pipe:
        pipe.set_outputs(fn.external_source(name="x"))
    pipe.build()
    real, pipe._device_id = pipe._pipe, 3
    pipe._pipe = SimpleNamespace(
        SetExternalTLInput=record("batch"), SetExternalTensorInput=record("samples")
    )
    yield lambda *args, **kwargs: pipe.feed_input("x", *args, **kwargs)
    pipe._pipe = real


def on_gpu(ordinal):
    memory = cupy.cuda.UnownedMemory(4096, 6, None, ordinal)
    return cupy.ndarray((2, 3), np.uint8, cupy.cuda.MemoryPointer(memory, 0))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: HOST, ("numpy", "cpu", None, False)),
        (lambda: HOST.view(np.recarray), ("numpy", "cpu", None, False)),
        (lambda: [HOST], ("numpy", "cpu", None, True)),
        (lambda: TensorCPU(HOST), ("dali", "cpu", None, False)),
        (lambda: [TensorCPU(HOST)] * 4, ("dali", "cpu", None, True)),
        (lambda: TensorListCPU(HOST), ("dali", "cpu", None, True)),
        (lambda: TensorGPU(CudaArray(), device_id=2), ("dali", "gpu", 2, False)),
        (lambda: TensorListGPU(CudaArray(), device_id=2), ("dali", "gpu", 2, True)),
        (lambda: on_gpu(1), ("cupy", "gpu", 1, False)),
        (lambda: (CudaArray(), on_gpu(1)), ("cuda_array", "gpu", 1, True)),
        (CudaArray, ("cuda_array", "gpu", None, False)),
        (HOST.__dlpack__, ("dlpack", "cpu", None, False)),
        (lambda: capsule(2, 5), ("dlpack", "gpu", 5, False)),
        (lambda: capsule(3, 0), ("dlpack", "cpu", None, False)),
        (lambda: Exporter([]), ("dlpack", "gpu", 1, False)),
    ],
)
def test_classify_tells_framework_device_and_batch(make, expected):
    assert classify(make()) == ArrayInfo(*expected)


def test_classify_leaves_a_capsule_usable_and_knows_a_used_one():
    made = HOST.__dlpack__()
    classify(made)
    TensorCPU(made)
    with pytest.raises(ValueError, match="already used"):
        classify(made)


def test_classify_reads_the_newest_kind_of_capsule_that_numpy_makes():
    newest = {"max_version": (1, 0)} if np.lib.NumpyVersion(np.__version__) >= "2.1.0" else {}
    assert classify(HOST.__dlpack__(**newest)) == ArrayInfo("dlpack", "cpu")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [HOST, CudaArray()], "sample 1 is on a GPU, but sample 0 is on the CPU"),
        (lambda: [on_gpu(0), HOST], "sample 1 is on the CPU, but sample 0 is on GPU 0"),
        (lambda: [on_gpu(0), on_gpu(1)], "sample 1 is on GPU 1, but sample 0 is on GPU 0"),
        (lambda: [TensorListCPU(HOST)], "itself a batch"),
        (lambda: [HOST, "a"], "sample 1 is a str"),
        (lambda: capsule(10, 0), "device type 10"),
        (list, "empty"),
    ],
)
def test_classify_refuses_what_has_no_one_device(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        classify(make())


def test_classifying_imports_no_framework_and_no_dali():
    script = """
import sys, numpy
from dali_adapters.core import classify, infer_stream
classify([numpy.ones(1), numpy.ones(1).__dlpack__()]), infer_stream(numpy.ones(1), 7)
print(*sys.modules.keys() & {"torch", "jax", "tensorflow", "mxnet", "cupy", "nvidia.dali"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, 101),
        (7, 7),
        (np.int64(7), 7),
        (0, 0),
        (-1, None),
        (ctypes.c_void_p(0), 0),
        (SimpleNamespace(cuda_stream=8), 8),
        (SimpleNamespace(ptr=9), 9),
        (cupy.cuda.Stream.null, 0),
        (SimpleNamespace(__cuda_stream__=lambda: (0, 10)), 10),
    ],
)
def test_an_explicit_stream_wins_on_a_gpu_and_is_ignored_on_the_cpu(log, given, expected):
    assert infer_stream(Owned(1), given) == expected
    assert infer_stream(HOST, given) is None


@pytest.mark.parametrize("bad", ["default", 1.5, True, -2])
def test_what_is_no_stream_is_refused(bad):
    with pytest.raises((TypeError, ValueError), match="cuda_stream is"):
        infer_stream(CudaArray(), bad)


def test_the_default_stream_is_the_owners_on_the_arrays_own_device(log, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda gpu: SimpleNamespace(ptr=50 + gpu))
    assert infer_stream(on_gpu(2)) == infer_stream([on_gpu(2)]) == 52
    assert infer_stream(Owned(4, stream=9)) == 104
    assert infer_stream(CudaArray(stream=9)) == 9
    assert infer_stream(CudaArray()) is None
    assert infer_stream(capsule()) is None


def test_cpu_data_touches_no_stream(log, feed):
    feed(HOST, cuda_stream=7)
    assert log == [("batch", None, None, HOST.ctypes.data, "", False)]


STRIDED = {"strides": (1, 2)}
DENSIFY = ("densify",)


@pytest.mark.parametrize(
    ("make", "stream", "before", "call"),
    [
        (Owned, None, [], ("batch", 1, 101, 4096)),
        (lambda: [Owned(2)] * 2, None, [], ("samples", 2, 102, 4096)),
        (Owned, 7, [], ("batch", 1, 7, 4096)),
        (Owned, 0, [], ("batch", 1, 0, 4096)),
        (Owned, -1, [("wait", 101, 1)], ("batch", 1, None, 4096)),
        (lambda: Owned(**STRIDED), None, [DENSIFY], ("batch", 1, 101, 8192)),
        (
            lambda: Owned(**STRIDED),
            7,
            [("wait", 7, 1), DENSIFY, ("wait", 101, 1)],
            ("batch", 1, None, 8192),
        ),
        (CudaArray, None, [("wait", 0, 3)], ("batch", 3, None, 4096)),
        (CudaArray, 7, [], ("batch", 3, 7, 4096)),
        (lambda: TensorListGPU(CudaArray(), device_id=2), 7, [], ("batch", 2, 7, 4096)),
        (lambda: [TensorGPU(CudaArray(), device_id=2)], 7, [], ("samples", 2, 7, 4096)),
        (capsule, 7, [], ("batch", 1, 7, HOST.ctypes.data)),
    ],
)
def test_gpu_data_is_read_on_its_own_device_after_its_producer(
    log, feed, make, stream, before, call
):
    feed(make(), cuda_stream=stream)
    assert log == [*before, (*call, "", False)]


def test_samples_of_two_producers_wait_for_both(log, feed):
    feed([Owned(1), CudaArray()], "HW", use_copy_kernel=True)
    assert sorted(log[:-1]) == [("wait", 0, 1), ("wait", 101, 1)]
    assert log[-1] == ("samples", 1, None, 4096, "HW", True)


@pytest.mark.parametrize(
    ("stream", "steps"),
    [(7, [("export", 7)]), (0, [("export", 1)]), (None, [("export", 1), ("wait", 0, 1)])],
)
def test_a_framework_without_a_stream_orders_its_data_through_dlpack(log, feed, stream, steps):
    feed(Exporter(log), cuda_stream=stream)
    assert log == [*steps, ("batch", 1, stream, HOST.ctypes.data, "", False)]


@pytest.mark.parametrize("by_sample", [False, True])
def test_gpu_bools_stay_bools(log, by_sample):
    tensor = TensorGPU(capsule(dtype=bool))
    for array in (CudaArray(typestr="|b1"), Owned(typestr="|b1"), capsule(dtype=bool), tensor):
        batch = prepare([array] if by_sample else array, gpu=1).batch
        assert (batch[0] if by_sample else batch).dtype == types.BOOL


@pytest.mark.parametrize(
    "make",
    [
        *(partial(CudaArray, typestr=name) for name in ("<c8", "<V2", ">f4", "<f16", "<M8")),
        partial(Owned, typestr="<c16"),
        partial(capsule, dtype=np.complex64),
    ],
)
def test_a_type_that_dali_lacks_is_refused_as_from_the_host(log, feed, make):
    for data in (make(), [make()], HOST.astype(np.complex64)):
        with pytest.raises(TypeError, match=r'input "x" cannot be fed: DALI has no type .*convert'):
            feed(data)


def test_cpu_and_gpu_samples_in_one_batch_are_refused(log, feed):
    with pytest.raises(ValueError, match='input "x" cannot be fed: sample 1 is on GPU 1'):
        feed([HOST, Owned(1)])
    assert log == []


@pytest.mark.parametrize(
    ("stream", "steps"),
    [
        (None, [("copy", 101)]),
        (7, [("copy", 7)]),
        (-1, [("wait", 101, 1), ("copy", None)]),
    ],
)
def test_a_copy_out_runs_on_the_consumers_stream_and_device(log, stream, steps):
    class Recording(TensorGPU):
        def copy_to_external(self, address, stream, non_blocking):
            assert (address.value, non_blocking, log.device) == (64, False, 1)
            log.append(("copy", stream and stream.value))

    source = Recording(CudaArray(), device_id=1)
    target = {"address": 64, "shape": (2, 3), "dtype": "uint8"}
    copy_into(Framework(log), source, Owned(1), **target, cuda_stream=stream)
    assert log == steps
    with pytest.raises(ValueError, match="device cuda:1, but the target has cuda:2"):
        copy_into(Framework(log), source, Owned(2), **target)
