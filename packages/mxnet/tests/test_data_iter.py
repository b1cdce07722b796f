"""A loader as an `mx.io.DataIter`."""

from typing import NamedTuple

import mxnet as mx
import numpy as np
import pytest

from dali_adapters.core import columns
from dali_adapters.mxnet import Loader

SAMPLES = [{"x": [row, -row], "label": row, "path": f"{row}.jpg"} for row in range(10)]


def real_labels(batch):
    return batch.label[0].asnumpy()[: len(batch.label[0]) - batch.pad].tolist()


def shapes(descriptions):
    return [(each.name, each.shape) for each in descriptions]


def test_module_fits_and_predicts_a_row_for_each_sample():
    x = np.random.default_rng(0).normal(size=(103, 2))
    labels = (x[:, 0] > x[:, 1]).astype(np.int64)
    source = columns({"x": x, "label": labels})
    net = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2), name="softmax"
    )
    module = mx.mod.Module(net)
    loader = Loader(source, batch_size=10, shuffle=True)
    evaluation = Loader(source, batch_size=10).data_iter()
    module.fit(loader.data_iter(), evaluation, num_epoch=5, optimizer_params={"learning_rate": 0.5})
    predicted = module.predict(evaluation).asnumpy().argmax(1)
    assert len(predicted) == 103
    assert (predicted == labels).mean() > 0.95
    assert loader.state_dict()["epoch"] == 5


@pytest.mark.parametrize(
    ("last_batch", "pads"), [("partial", [0, 0, 2]), ("pad", [0, 0, 2]), ("drop", [0, 0])]
)
def test_batches_are_full_and_pad_counts_the_filler(last_batch, pads):
    data = Loader(SAMPLES, batch_size=4, last_batch=last_batch).data_iter()
    assert isinstance(data, mx.io.DataIter)
    assert shapes(data.provide_data) == [("data", (4, 2))]
    assert shapes(data.provide_label) == [("softmax_label", (4,))]
    batches = list(data)
    assert [(batch.data[0].shape, batch.pad) for batch in batches] == [((4, 2), p) for p in pads]
    labels = [label for batch in batches for label in real_labels(batch)]
    assert labels == list(range(4 * len(pads) - sum(pads)))


@pytest.mark.parametrize("last_batch", ["partial", "pad"])
def test_a_skipped_samples_row_moves_to_the_end(last_batch):
    def read(sample):
        return {**sample, "label": sample["label"] + 0 // (sample["label"] - 1)}

    loader = Loader(SAMPLES[:4], read=read, batch_size=4, max_errors=1, last_batch=last_batch)
    [batch] = loader.data_iter()
    assert (real_labels(batch), batch.index.tolist()) == ([0, 2, 3], [0, 2, 3, -1])
    assert batch.data[0].asnumpy()[:3, 0].tolist() == [0, 2, 3]
    assert [each.index for each in loader.skipped] == [1]


def test_a_rank_without_a_sample_gets_only_filler():
    data = Loader(SAMPLES[:1], batch_size=2, shard=(1, 2), last_batch="pad").data_iter()
    assert [batch.pad for batch in data] == [2]


def test_each_reset_gives_the_loaders_next_epoch():
    plain, loader = (Loader(SAMPLES, batch_size=5, shuffle=True) for _ in range(2))
    data = loader.data_iter()
    for _ in range(2):
        labels = []
        while data.iter_next():
            labels.append(data.getlabel()[0].asnumpy().tolist())
            assert (data.getpad(), data.getindex().tolist()) == (0, labels[-1])
        assert labels == [batch["label"].asnumpy().tolist() for batch in plain]
        with pytest.raises(StopIteration):
            data.next()
        data.reset()


def test_the_loaders_state_follows_and_steers_the_iterator():
    first, second = Loader(SAMPLES, batch_size=4), Loader(SAMPLES, batch_size=6)
    first.data_iter().next()
    data = second.data_iter()
    second.load_state_dict(first.state_dict())
    assert list(map(real_labels, data)) == [[4, 5, 6, 7, 8, 9]]


def test_describing_a_one_shot_stream_uses_up_no_sample():
    data = Loader(iter(SAMPLES), batch_size=6).data_iter()
    assert list(map(real_labels, data)) == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]


@pytest.mark.parametrize(
    "options",
    [
        {"after": lambda batch: (batch["x"], batch["label"] * 2)},
        {"after": lambda step: (step[0]["x"], step[0]["label"] * 2), "with_info": True},
    ],
)
def test_after_gets_what_it_would_get_from_the_loader(options):
    [batch] = Loader(SAMPLES[:3], batch_size=4, **options).data_iter()
    assert real_labels(batch) == [0, 2, 4]


def test_after_gets_its_generator_too():
    def after(batch, rng):
        return batch["x"], batch["label"] + int(rng.integers(1000))

    [(_, labels)] = Loader(SAMPLES[:3], batch_size=4, after=after)
    [batch] = Loader(SAMPLES[:3], batch_size=4, after=after).data_iter()
    assert real_labels(batch) == labels.asnumpy().tolist()


class Pair(NamedTuple):
    pixels: list
    answer: int


@pytest.mark.parametrize(
    ("sample", "choice", "data", "label"),
    [
        ([1, 2], {}, [("data", (1, 2))], []),
        (([1, 2], 3), {}, [("data", (1, 2))], [("softmax_label", (1,))]),
        (Pair([1, 2], 3), {}, [("data", (1, 2))], [("softmax_label", (1,))]),
        ({"b": [1, 2], "a": 3}, {}, [("b", (1, 2)), ("a", (1,))], []),
        ({"b": [1, 2], "a": 3}, {"label": "b"}, [("data", (1,))], [("softmax_label", (1, 2))]),
        (SAMPLES[0], {"data": {"in": "x"}, "label": {"y": "x"}}, [("in", (1, 2))], [("y", (1, 2))]),
    ],
)
def test_fields_become_the_symbols_inputs(sample, choice, data, label):
    made = Loader([sample], batch_size=1).data_iter(**choice)
    assert (sorted(shapes(made.provide_data)), shapes(made.provide_label)) == (sorted(data), label)


def test_a_label_that_float32_would_change_is_an_error():
    loader = Loader([{"x": 0.1, "label": 2**24 + 1}], batch_size=1)
    with pytest.raises(ValueError, match=r'field "label" holds 16777217.*dtype=None'):
        list(loader.data_iter())
    assert real_labels(loader.data_iter(dtype=None).next()) == [2**24 + 1]


def test_a_field_that_is_missing_or_no_array_is_named():
    with pytest.raises(ValueError, match='no field "image"'):
        Loader(SAMPLES, batch_size=2).data_iter("image")
    with pytest.raises(ValueError, match=r'field "boxes" must be one array.*`pad`'):
        Loader([{"boxes": [1]}, {"boxes": [1, 2]}], batch_size=2).data_iter()
