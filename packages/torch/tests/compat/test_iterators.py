import io
import random
from typing import Any, NamedTuple

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from nvidia.dali import fn, ops, types
from nvidia.dali.tensors import TensorCPU, TensorListCPU
from PIL import Image

from dali_adapters.core import (
    Pipeline,
    classify,
    eager,
    external_source,
    infer_stream,
    pipeline_def,
)
from dali_adapters.core._dali import availability
from dali_adapters.torch import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
    feed_ndarray,
)

pytestmark = pytest.mark.filterwarnings("ignore:Please set `reader_name`")


@pytest.fixture(autouse=True)
def without_gpu(monkeypatch):
    monkeypatch.setattr(availability, "has_gpu", lambda: False)


@pipeline_def(batch_size=4, num_threads=1, device_id=0)
def of(make):
    return make()


def jpeg(level):
    encoded = io.BytesIO()
    Image.new("RGB", (20 + level, 16), (level * 10,) * 3).save(encoded, "JPEG")
    return np.frombuffer(encoded.getvalue(), np.uint8)


class HandFed(Pipeline):
    """The oldest style: operator objects, `define_graph`, and a source that wraps around."""

    def __init__(self, count):
        super().__init__(3, 2, 0, seed=1)
        self.order = list(range(count))
        self.position = 0
        self.inputs = ops.ExternalSource(), ops.ExternalSource()
        self.decode = ops.decoders.Image(device="mixed", output_type=types.RGB)
        self.resize = ops.Resize(device="gpu", resize_x=8, resize_y=8)

    def define_graph(self):
        self.nodes = [source() for source in self.inputs]
        return self.resize(self.decode(self.nodes[0])), self.nodes[1]

    def iter_setup(self):
        if self.position >= len(self.order):
            self.position = 0
            random.Random(0).shuffle(self.order)
            raise StopIteration
        levels = (self.order * 2)[self.position : self.position + 3]
        self.position += 3
        self.feed_input(self.nodes[0], [jpeg(level) for level in levels])
        self.feed_input(self.nodes[1], [np.uint8([level]) for level in levels])


@pytest.mark.parametrize(("count", "sizes"), [(21, [3] * 7), (8, [3, 3, 2])])
def test_a_gpu_pipeline_in_the_oldest_style_runs_its_epochs(count, sizes):
    iterator = DALIClassificationIterator(
        HandFed(count), size=count, last_batch_padded=True, fill_last_batch=False
    )
    for _ in range(3):
        batches = [batch for (batch,) in iterator]
        iterator.reset()
        assert [len(batch["data"]) for batch in batches] == sizes
        labels = torch.cat([batch["label"][:, 0] for batch in batches])
        assert sorted(labels.tolist()) == list(range(count))
        levels = torch.cat([batch["data"][:, 4, 4, 0] for batch in batches])
        torch.testing.assert_close(levels.int(), labels.int() * 10, atol=2, rtol=0)


class Sample(NamedTuple):
    image: Any
    label: Any
    filename: str


@pytest.mark.parametrize("returned", [False, True])
def test_a_namedtuple_with_a_file_name_comes_out_as_it_went_in(returned):
    def graph():
        sample = external_source([[Sample(jpeg(i), i, f"{i}.jpg") for i in range(3)]])
        images = fn.decoders.image(sample.image, device="mixed")
        return sample._replace(image=fn.resize(images, size=[4, 4]))

    if returned:
        pipe = of(graph)
    else:
        with Pipeline(4, 1, 0) as pipe:
            pipe.set_outputs(graph())
    ([batch],) = DALIGenericIterator(pipe, ["sample"])
    sample = batch["sample"]
    assert (list(batch), type(sample), sample.image.shape) == (["sample"], Sample, (3, 4, 4, 3))
    assert torch.equal(sample.label, torch.arange(3))
    assert sample.filename == ["0.jpg", "1.jpg", "2.jpg"]


DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("name", DTYPES.split())
def test_every_dtype_arrives(name, dynamic):
    top = np.iinfo(name).max if "int" in name else 1
    data = np.array([[0, top]], name)
    pipe = of(lambda: fn.external_source([torch.from_numpy(data)]), exec_dynamic=dynamic)
    out = next(DALIGenericIterator(pipe, ["x"]))[0]["x"]
    assert (out.dtype, out.tolist()) == (getattr(torch, name), data.tolist())
    target = torch.empty_like(out)
    assert feed_ndarray(TensorListCPU(data), target) is target
    assert target.tolist() == data.tolist()


class Subclass(torch.Tensor):
    pass


FORMS = {
    "tensor": torch.clone,
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "requires_grad": lambda x: x.clone().requires_grad_() * 1,
    "parameter": torch.nn.Parameter,
    "subclass": lambda x: x.as_subclass(Subclass),
    "capsule": torch.utils.dlpack.to_dlpack,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_cpu_tensor_is_fed_without_touching_cuda(form, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda *_: pytest.fail("CUDA was asked"))
    data = torch.arange(12.0).reshape(2, 2, 3)
    pipe = of(lambda: fn.external_source(name="x"))
    for make in (lambda: form(data), lambda: [form(row) for row in data]):
        assert (classify(make()).device, infer_stream(make(), 7)) == ("cpu", None)
        assert pipe.run(x=make())[0].as_array().tolist() == data.tolist()
        assert eager.copy(make()).as_array().tolist() == data.tolist()
        sourced = of(lambda make=make: external_source(lambda: make()))
        assert sourced.run()[0].as_array().tolist() == data.tolist()


def test_a_type_that_dali_lacks_is_refused():
    with pytest.raises(TypeError, match="DALI has no type bfloat16"):
        of(lambda: fn.external_source(name="x")).run(x=torch.ones(1, 1, dtype=torch.bfloat16))


def test_a_cuda_tensor_is_read_on_the_current_stream_of_its_own_device(monkeypatch):
    class OnGpu2(torch.Tensor):
        is_cuda = True
        device = torch.device("cuda", 2)

    class Stream(NamedTuple):
        cuda_stream: int

    monkeypatch.setattr(torch.cuda, "current_stream", lambda gpu: Stream(40 + gpu))
    tensor = torch.ones(1).as_subclass(OnGpu2)
    info = classify([tensor])
    assert (info.framework, info.device, info.device_id, info.is_batch) == ("torch", "gpu", 2, True)
    assert (infer_stream(tensor), infer_stream(tensor, Stream(5))) == (42, 5)


BOXES = [np.ones((n, 4), np.float32) for n in (1, 2, 3)]


def test_samples_of_different_shapes_are_a_list_or_a_named_error():
    (batch,) = next(DALIGenericIterator(of(lambda: external_source([BOXES])), ["boxes"]))
    assert [tuple(row.shape) for row in batch["boxes"]] == [(1, 4), (2, 4), (3, 4)]
    for tag, message in [("dense", "differ in shape"), ("sparse_coo", "have 2 dimensions")]:
        pipe = of(lambda: external_source([BOXES]))
        with pytest.raises(ValueError, match=f'"boxes" {message}'):
            next(DALIRaggedIterator(pipe, ["boxes"], output_types=[tag]))
    with pytest.raises(ValueError, match="each of the 1 outputs"):
        DALIRaggedIterator(pipe, ["boxes"], output_types=["other"])


def test_a_partial_batch_is_cut_in_every_ragged_form():
    def twice():
        node = fn.external_source(lambda: [np.arange(1, n) for n in (2, 3, 4, 5)])
        return node, node

    tags = ["sparse_list", "sparse_coo"]
    iterator = DALIRaggedIterator(
        of(twice), ["a", "b"], 6, output_types=tags, fill_last_batch=False
    )
    (last,) = list(iterator)[-1]
    assert [row.tolist() for row in last["a"]] == [[1], [1, 2]]
    assert last["b"].to_dense().tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (TensorCPU(BOXES[1]), torch.empty(4, 2), r"shape \(2, 4\), but the target has \(4, 2\)"),
        (TensorCPU(BOXES[1]), torch.empty(2, 4).int(), "type float32, but the target has int32"),
        (TensorCPU(BOXES[1]), torch.empty(4, 2).T, "contiguous"),
        (TensorCPU(BOXES[1]), torch.empty(2, 4, device="meta"), "on meta"),
        (TensorListCPU(list(map(TensorCPU, BOXES))), torch.empty(3, 2, 4), "3 shapes"),
        (BOXES[1], torch.empty(2, 4), "not a DALI tensor"),
    ],
)
def test_feed_ndarray_refuses_a_target_that_does_not_match(source, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        feed_ndarray(source, target)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = {"train": [], "val": []}

    def training_step(self, batch):
        self.seen["train"] += batch[0]["id"].tolist()
        return self.weight.sum()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.seen["val"] += batch[0]["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_to_the_end_validates_in_full_and_resumes(tmp_path):
    def source(info):
        if info.idx_in_epoch >= 18:
            raise StopIteration
        return info.idx_in_epoch

    def fit(checkpointing, resume=None, **limits):
        train, val = (
            DALIGenericIterator(
                of(
                    lambda: external_source(source, batch=False), enable_checkpointing=checkpointing
                ),
                ["id"],
                # Lightning reads one batch ahead of a loader that has no length.
                size=18 if checkpointing else -1,
            )
            for _ in range(2)
        )
        model = Recorder()
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "last", every_n_train_steps=2, enable_version_counter=False
        )
        trainer = lightning.Trainer(
            accelerator="cpu",
            plugins=[LightningEnvironment()],
            callbacks=[saver],
            **quiet,
            **limits,
        )
        trainer.fit(model, train, val, ckpt_path=resume)
        return model.seen

    whole = list(range(18))
    assert fit(False, max_epochs=2) == {"train": whole * 2, "val": whole * 2}
    assert fit(True, max_steps=2)["train"] == whole[:8]
    assert fit(True, tmp_path / "last.ckpt", max_epochs=1)["train"] == whole[8:]
