"""torch on a real GPU. DALI is imported only by the tests that need it."""

import pytest
import torch

from dali_adapters.core import ArrayInfo, classify, infer_stream
from dali_adapters.torch import DALIGenericIterator, feed_ndarray

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]
DATA = torch.arange(24.0).reshape(4, 2, 3)
GPU = torch.cuda.device_count() - 1  # Not the current one, if there are several.


def late(data):
    """`data` on the GPU, written only after the current stream has been busy for a while."""
    source, tensor = data.cuda(GPU), torch.zeros_like(data, device=GPU)
    with torch.cuda.device(GPU):
        torch.cuda._sleep(10**8)
    return tensor.copy_(source)


def plus_one(source=None, **options):
    from nvidia.dali import fn

    from dali_adapters.core import pipeline_def

    @pipeline_def(batch_size=4, num_threads=1, device_id=GPU, **options)
    def graph():
        return fn.external_source(source, name="x", device="gpu") + 1

    return graph()


def test_a_tensor_is_found_on_its_own_device_and_stream():
    tensor, stream = DATA.cuda(GPU), torch.cuda.Stream(GPU)
    assert classify(torch.nn.Parameter(tensor)) == ArrayInfo("torch", "gpu", GPU)
    assert classify(torch.utils.dlpack.to_dlpack(tensor)) == ArrayInfo("dlpack", "gpu", GPU)
    assert classify(DATA.pin_memory()) == ArrayInfo("torch", "cpu")
    assert (infer_stream(tensor), infer_stream(tensor, stream)) == (0, stream.cuda_stream)
    with torch.cuda.stream(stream), torch.cuda.device(0):
        assert infer_stream(tensor) == stream.cuda_stream


@pytest.mark.parametrize("given", ["inferred", "explicit", "blocking"])
@pytest.mark.parametrize("form", [lambda x: x, list, lambda x: x.mT, torch.nn.Parameter])
def test_feeding_waits_for_the_producer(form, given):
    pipe, stream = plus_one(), torch.cuda.Stream(GPU)
    with torch.cuda.stream(stream):
        data = form(late(DATA))
        if given != "explicit":
            pipe.feed_input("x", data, cuda_stream=-1 if given == "blocking" else None)
    if given == "explicit":
        pipe.feed_input("x", data, cuda_stream=stream)
    expected = torch.stack(list(form(DATA))) + 1
    assert pipe.run()[0].as_cpu().as_array().tolist() == expected.tolist()


@pytest.mark.parametrize("dynamic", [True, False])
def test_batches_arrive_on_the_pipelines_gpu_and_are_never_overwritten(dynamic):
    iterator = DALIGenericIterator(
        plus_one([DATA + i for i in range(8)], exec_dynamic=dynamic), ["x"]
    )
    with torch.cuda.stream(torch.cuda.Stream(GPU)):
        batches = [batch["x"] for (batch,) in iterator]
        assert {batch.device.index for batch in batches} == {GPU}
        assert [batch.tolist() for batch in batches] == [(DATA + i + 1).tolist() for i in range(8)]


@pytest.mark.parametrize("stream", [None, -1])
def test_feed_ndarray_is_ordered_after_the_targets_earlier_writes(stream):
    (out,) = plus_one(lambda: DATA).run()
    with torch.cuda.stream(torch.cuda.Stream(GPU)):
        target = feed_ndarray(out, late(torch.ones_like(DATA)), stream)
        assert target.tolist() == (DATA + 1).tolist()
