"""CuPy on a real GPU. DALI is imported only by the tests that need it."""

import cupy
import numpy as np
import pytest

from dali_adapters.core import ArrayInfo, classify, infer_stream

pytestmark = pytest.mark.gpu
DATA = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


@pytest.fixture(autouse=True)
def gpu():
    """The last GPU, which is not the current one if there are several."""
    try:
        return cupy.cuda.runtime.getDeviceCount() - 1
    except cupy.cuda.runtime.CUDARuntimeError:
        pytest.skip("needs a GPU")


def late(data):
    """`data` on the GPU, written only after the current stream has been busy for a while."""
    source, array = cupy.asarray(data), cupy.zeros(data.shape, data.dtype)
    spin = 'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 1e8;); }'
    cupy.RawKernel(spin, "spin")((1,), (1,), ())
    array[...] = source
    return array


def test_an_array_is_found_on_its_own_device_and_stream(gpu):
    with cupy.cuda.Device(gpu):
        array, stream = cupy.ones(3), cupy.cuda.Stream(non_blocking=True)
        with stream:
            assert infer_stream(array) == stream.ptr
        assert classify(array.__dlpack__()) == ArrayInfo("dlpack", "gpu", gpu)
    assert classify([array]) == ArrayInfo("cupy", "gpu", gpu, is_batch=True)
    assert (infer_stream(array), infer_stream(array, stream)) == (0, stream.ptr)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("given", ["inferred", "explicit", "blocking"])
@pytest.mark.parametrize("form", [lambda x: x, list, lambda x: x[:, ::-1]])
def test_feeding_waits_for_the_producer(gpu, form, given, debug):
    from nvidia.dali import fn

    from dali_adapters.core import pipeline_def

    pipe = pipeline_def(lambda: fn.external_source(name="x", device="gpu") + 1)(
        batch_size=4, num_threads=1, device_id=gpu, debug=debug
    )
    with cupy.cuda.Device(gpu):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            data = form(late(DATA))
            if given != "explicit":
                pipe.feed_input("x", data, cuda_stream=-1 if given == "blocking" else None)
        if given == "explicit":
            pipe.feed_input("x", data, cuda_stream=stream)
    np.testing.assert_array_equal(pipe.run()[0].as_cpu().as_array(), np.array(form(DATA)) + 1)


def test_eager_operators_run_on_the_arrays_gpu(gpu):
    from dali_adapters.core import eager

    with cupy.cuda.Device(gpu), cupy.cuda.Stream(non_blocking=True):
        out = eager.flip(late(DATA[..., None]))
    with eager.arithmetic(True):
        out = out * np.float32([2])
    assert out.device_id() == gpu
    np.testing.assert_array_equal(out.as_cpu().as_array(), DATA[:, :, ::-1, None] * 2)
