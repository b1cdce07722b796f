"""The MXNet iterators and `feed_ndarray` of DALI 1.39."""

import mxnet as mx
import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from dali_adapters.mxnet import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIGluonIterator,
    LastBatchPolicy,
    feed_ndarray,
)

PARTIAL = {"reader_name": "reader", "last_batch_policy": LastBatchPolicy.PARTIAL}
DATA, LABEL = DALIGenericIterator.DATA_TAG, DALIGenericIterator.LABEL_TAG


@pytest.fixture(scope="module")
def pipelines(tmp_path_factory):
    """Ten samples with the labels 0 to 9. The data is three times the label, or label + 1 bytes."""
    root = tmp_path_factory.mktemp("files")
    files = [root / str(number) for number in range(10)]
    for number, file in enumerate(files):
        file.write_bytes(bytes(number + 1))

    @dali.pipeline_def(batch_size=4, num_threads=1, device_id=None, seed=1)
    def define(shard, shards, ragged=False):
        data, label = fn.readers.file(
            files=list(map(str, files)),
            labels=list(range(10)),
            shard_id=shard,
            num_shards=shards,
            stick_to_shard=True,
            pad_last_batch=True,
            name="reader",
        )
        label = fn.cast(label, dtype=types.FLOAT)
        return data if ragged else fn.cat(label, label, label), label

    return lambda count=1, **options: [define(shard, count, **options) for shard in range(count)]


def labels(batch):
    return batch.label[0].asnumpy().tolist()


@pytest.mark.parametrize("old_executor", [False, True])
def test_each_pipeline_gives_a_data_batch_whose_pad_is_right(pipelines, old_executor):
    made = pipelines(2, exec_dynamic=not old_executor)
    iterator = DALIGenericIterator(made, [("x", DATA), ("y", LABEL)], auto_reset=True, **PARTIAL)
    assert [(d.name, d.shape) for d in iterator.provide_data] == [("x", (8, 3))]
    assert [(d.name, d.shape, d.dtype) for d in iterator.provide_label] == [("y", (8,), np.float32)]
    for epoch in [list(iterator), list(iterator)]:
        assert [[(labels(batch), batch.pad) for batch in step] for step in epoch] == [
            [([0, 1, 2, 3], 0), ([5, 6, 7, 8], 0)],
            [([4, 4, 4, 4], 3), ([9, 9, 9, 9], 3)],
        ]


@pytest.mark.parametrize(
    ("options", "pads"),
    [
        ({"reader_name": "reader"}, [0, 0, 0]),
        ({"reader_name": "reader", "last_batch_policy": LastBatchPolicy.DROP}, [0, 0]),
        ({"size": 10, "fill_last_batch": False, "last_batch_padded": True}, [0, 0, 2]),
    ],
)
def test_pad_follows_the_policy(pipelines, options, pads):
    assert [batch.pad for [batch] in DALIClassificationIterator(pipelines(), **options)] == pads


def test_the_classification_iterator_drives_a_module(pipelines):
    iterator = DALIClassificationIterator(pipelines(), data_layout="NC", **PARTIAL)
    assert isinstance(iterator, mx.io.DataIter)
    assert iterator.provide_data[0].layout == "NC"
    net = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=10, no_bias=True), name="softmax"
    )
    module = mx.mod.Module(net)
    module.bind(iterator.provide_data, iterator.provide_label)
    module.init_params()
    module.forward(iterator.next()[0])
    assert module.get_outputs()[0].shape == (4, 10)


def test_labels_keep_their_axis_if_asked(pipelines):
    iterator = DALIClassificationIterator(pipelines(), squeeze_labels=False, **PARTIAL)
    assert labels(next(iterator)[0]) == [[0], [1], [2], [3]]


def test_a_checkpoint_before_the_first_step_loses_no_batch(pipelines):
    first = DALIClassificationIterator(pipelines(enable_checkpointing=True), **PARTIAL)
    [saved] = first.checkpoints()
    second = DALIClassificationIterator(
        pipelines(enable_checkpointing=True, checkpoint=saved), **PARTIAL
    )
    assert labels(next(second)[0]) == labels(next(first)[0]) == [0, 1, 2, 3]


def test_gluon_gets_lists_of_arrays_cut_to_the_epoch(pipelines):
    tags = [DALIGluonIterator.SPARSE_TAG, DALIGluonIterator.DENSE_TAG]
    steps = list(DALIGluonIterator(pipelines(ragged=True), output_types=tags, **PARTIAL))
    assert [[len(row) for row in data] for [(data, _)] in steps] == [
        [1, 2, 3, 4],
        [5, 6, 7, 8],
        [9, 10],
    ]
    assert steps[-1][0][1].asnumpy().tolist() == [[8], [9]]


def test_a_pipeline_with_no_row_left_gives_gluon_an_empty_array(pipelines):
    *_, last = DALIGluonIterator(pipelines(3, batch_size=3), **PARTIAL)
    assert [label.shape for _, label in last] == [(0, 1), (0, 1), (1, 1)]


def test_wrong_tags_and_ragged_outputs_are_named(pipelines):
    with pytest.raises(ValueError, match=r"holds 'x'.*DATA_TAG"):
        DALIGenericIterator(pipelines(), ["x", "y"], **PARTIAL)
    with pytest.raises(ValueError, match='output "data" is no single array'):
        DALIClassificationIterator(pipelines(ragged=True), **PARTIAL)
    with pytest.raises(ValueError, match=r"output 0 differ in shape.*SPARSE_TAG"):
        next(DALIGluonIterator(pipelines(ragged=True), **PARTIAL))
    with pytest.raises(ValueError, match="1 output_types for 2 outputs"):
        next(DALIGluonIterator(pipelines(), output_types=["dense"], **PARTIAL))


@pytest.mark.parametrize("kind", [TensorCPU, TensorListCPU])
def test_feed_ndarray_fills_a_view_after_its_queued_readers(kind):
    whole = mx.nd.ones((301, 300))
    target = whole[1:]
    products = [mx.nd.dot(target, target) for _ in range(20)]
    assert feed_ndarray(kind(np.full((300, 300), 2, np.float32)), target) is target
    assert whole.asnumpy().mean(1).tolist() == [1] + [2] * 300
    assert {product.max().asscalar() for product in products} == {300}


@pytest.mark.parametrize(("shape", "dtype"), [((3, 2), "float32"), ((2, 3), "int32")])
def test_feed_ndarray_refuses_a_target_that_does_not_match(shape, dtype):
    with pytest.raises(ValueError, match="allocate the target to match"):
        feed_ndarray(TensorCPU(np.ones((2, 3), np.float32)), mx.nd.zeros(shape, dtype=dtype))


@pytest.mark.parametrize("kind", [DALIClassificationIterator, DALIGluonIterator])
def test_a_subclass_has_nvidias_attributes_and_its_reset_is_called(pipelines, kind):
    counters = []

    class Counting(kind):
        def reset(self):
            counters.append(self._counter)
            super().reset()

    iterator = Counting(pipelines(), auto_reset=True, **PARTIAL)
    assert (iterator._size, iterator._last_batch_policy) == (10, LastBatchPolicy.PARTIAL)
    assert [sum(1 for _ in iterator) for _ in range(2)] == [3, 3]
    assert counters == [12, 12]
