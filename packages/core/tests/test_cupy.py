"""CuPy's adapter, with stand-ins for the calls that need a GPU."""

from types import SimpleNamespace

import cupy
import numpy as np
import pytest

from dali_adapters.core import Loader, classify, convert
from dali_adapters.core.adapter import get_adapter

ADAPTER = get_adapter("cupy")
pytestmark = pytest.mark.skipif(
    ADAPTER.current_gpu() is not None, reason="the real GPU is tested by the conformance suite"
)


def on_gpu(gpu):
    """A real `cupy.ndarray`, whose memory is never touched."""
    memory = cupy.cuda.UnownedMemory(4096, 24, None, device_id=gpu)
    return cupy.ndarray((2, 3), np.float32, cupy.cuda.MemoryPointer(memory, 0))


@pytest.fixture
def runtime(monkeypatch):
    """GPU 1 is current. Uploads and imports give their argument and the GPU that they ran on."""
    state = SimpleNamespace(current=1)

    class Device:
        def __init__(self, gpu):
            self.gpu = gpu

        def __enter__(self):
            self.before, state.current = state.current, self.gpu

        def __exit__(self, *exception):
            state.current = self.before

    monkeypatch.setattr(cupy.cuda, "Device", Device)
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: state.current)
    for name in ("asarray", "from_dlpack"):
        monkeypatch.setattr(cupy, name, lambda value: SimpleNamespace(of=value, on=state.current))
    return state


def test_without_a_gpu_the_error_says_what_to_use():
    with pytest.raises(ValueError, match=r'need a GPU.*framework="numpy"'):
        list(Loader(range(2), batch_size=2, framework="cupy"))
    with pytest.raises(ValueError, match=r'field "x".*need a GPU'):
        convert({"x": np.ones(2)}, "cupy")


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_batch_and_its_info_go_to_the_current_gpu(runtime, device):
    [(batch, info)] = Loader([5, 6], batch_size=2, framework="cupy", device=device, with_info=True)
    assert (batch.of.tolist(), batch.on) == ([5, 6], 1)
    assert (info.indices.of.tolist(), info.indices.on) == ([0, 1], 1)


def test_another_gpu_is_current_only_during_the_hand_off(runtime):
    array = on_gpu(2)
    exporter = SimpleNamespace(__dlpack_device__=lambda: (2, 2))
    assert ADAPTER.from_numpy(np.ones(2), classify(array).device_id).on == 2
    assert ADAPTER.from_dlpack(exporter).on == 2
    assert runtime.current == 1


def test_a_dense_array_is_shared_as_it_is():
    array = on_gpu(0)
    assert ADAPTER.to_dlpack(array) is array
    assert convert([array], "cupy", copy=False)[0] is array
    with pytest.raises(ValueError, match="on a GPU"):
        convert(array, "numpy", copy=False)
