import ast
import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from nvidia import dali
from nvidia.dali import fn

import dali_adapters.tf as adapter
from dali_adapters import core
from dali_adapters.tf import DALIDataset, DALIIterator, serialize_pipeline
from dali_adapters.tf.experimental import DALIDatasetWithInputs, Input


@pytest.fixture(params=[core, dali], ids=["ours", "NVIDIA's"])
def reader(request, tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.bin").write_bytes(bytes([number] * 3))
    files = sorted(map(str, tmp_path.iterdir()))

    @request.param.pipeline_def(batch_size=4, num_threads=1, device_id=None, seed=5)
    def make():
        data, label = fn.readers.file(files=files, random_shuffle=True)
        return data + fn.random.uniform(), label

    return make


def from_batches(batches, **options):
    with core.Pipeline(batch_size=2, num_threads=1) as pipeline:
        pipeline.set_outputs(core.external_source(batches, **options))
    return pipeline


def test_default_arguments_give_the_pipelines_batches_from_the_start_of_each_pass(reader):
    dataset = DALIDataset(reader())
    assert isinstance(dataset, tf.data.Dataset)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert dataset.element_spec == (tf.TensorSpec([4, 3]), tf.TensorSpec([4, 1], tf.int32))
    pipeline = reader()
    for both in itertools.islice(zip(dataset, dataset.map(lambda *x: x), strict=True), 6):
        expected = pipeline.run()
        for outputs in both:
            for found, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_array_equal(found, wanted.as_array(), strict=True)


def test_nvidias_arguments_work_in_a_v1_session(reader):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = DALIDataset(
            pipeline=reader(),
            batch_size=4,
            output_shapes=((4, 3), (4,)),
            output_dtypes=(tf.float32, tf.int32),
            device_id=0,
        )
        iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
        session.run(iterator.initializer)
        data, labels = session.run(iterator.get_next())
    assert labels.shape == (4,)
    np.testing.assert_allclose(data[:, 0], labels, atol=1)


def test_each_pass_is_a_whole_epoch_of_an_external_source():
    batches = [np.int32([0, 1]), np.int32([2, 3]), np.int32([4, 5]), np.int32([6])]
    dataset = DALIDataset(from_batches(batches, cycle="raise"))
    expected = [batch.tolist() for batch in batches]
    assert [x.numpy().tolist() for (x,) in dataset.repeat(2)] == expected * 2
    older = iter(dataset)
    next(older)
    assert [x.numpy().tolist() for (x,) in dataset] == expected
    with pytest.raises(tf.errors.OpError, match="a newer iterator has restarted"):
        next(older)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_inference_loses_no_batch_of_a_short_or_one_shot_source(count):
    batches = [np.int32([n, n]) for n in range(count)]
    once = DALIDataset(from_batches(iter(batches)))
    assert [int(x[0]) for (x,) in once] == list(range(count))
    twice = DALIDataset(from_batches(batches, cycle="raise")).repeat(2)
    assert [int(x[0]) for (x,) in twice] == list(range(count)) * 2


def test_samples_that_differ_in_shape_are_ragged():
    [(batch,)] = DALIDataset(from_batches([[np.int32([1]), np.int32([2, 3])]]))
    assert batch.to_list() == [[1], [2, 3]]


def test_a_type_without_a_shape_lets_batches_differ():
    batches = [np.ones((2, width), np.uint8) for width in (1, 1, 1, 3)]
    dataset = DALIDataset(from_batches(batches), tf.uint8)
    assert [x.shape[1] for (x,) in dataset] == [1, 1, 1, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 3}, "batch_size is 3, but the pipeline's is 2"),
        ({"output_dtypes": (tf.int32, tf.int32)}, "2 entries, but the pipeline has 1"),
        ({"output_dtypes": tf.int32, "dtypes": tf.int32}, "pass only one"),
        ({"output_dtypes": tf.int32}, "is float32.*correct output_dtypes"),
        ({"output_shapes": [(2, 5)]}, r"declares tf.TensorSpec\(\[2, 5\]"),
    ],
)
def test_arguments_that_contradict_the_pipeline_are_refused(options, message):
    with pytest.raises((ValueError, tf.errors.OpError), match=message):
        list(DALIDataset(from_batches([np.float32([0.5, 1])]), **options))


def test_keras_trains_on_it(recording_model):
    def source():
        for first in (0, 2, 4):
            yield np.float32([[first, 1], [first + 1, 1]]), np.zeros((2, 1), np.float32)

    with core.Pipeline(batch_size=2, num_threads=1) as pipeline:
        pipeline.set_outputs(*core.external_source(source, num_outputs=2, cycle="raise"))
    model, trained, _ = recording_model()
    model.fit(DALIDataset(pipeline), epochs=3, verbose=0, shuffle=False)
    assert trained == [[0, 1], [2, 3], [4, 5]] * 3


def test_every_name_of_nvidias_plugin_is_here():
    # The plugin cannot be imported without its compiled part, so its names come from its source.
    tree = ast.parse((Path(dali.__file__).parent / "plugin" / "tf.py").read_text())
    nested = [node for top in tree.body if isinstance(top, ast.If) for node in top.body]
    definitions = (ast.FunctionDef, ast.ClassDef)
    names = {n.name for n in [*tree.body, *nested] if isinstance(n, definitions)}
    assert {"DALIDataset", "DALIIterator", "dataset_options"} < names
    assert [name for name in names if name[0] != "_" and not hasattr(adapter, name)] == []


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("kind", [core.Pipeline, dali.Pipeline])
def test_datasets_feed_a_pipeline_from_their_start_in_every_pass(kind, is_built):
    with kind(batch_size=2, num_threads=1) as pipeline:
        x, y = fn.external_source(name="x"), fn.external_source(name="y")
        pipeline.set_outputs(fn.transpose(x, perm=[0], output_layout="W") + y)
    if is_built:
        pipeline.build()
    inputs = {
        "x": tf.data.Dataset.range(13).batch(1),
        "y": Input(tf.data.Dataset.range(100, 113).batch(2), batch=True),
    }
    dataset = DALIDatasetWithInputs(pipeline, input_datasets=inputs, batch_size=2)
    whole = list(range(100, 126, 2))
    for count, expected in [(1, whole[:2]), (-1, whole), (6, whole[:12]), (-1, whole)]:
        assert [int(n) for (x,) in dataset.take(count) for n in x[:, 0]] == expected


@pytest.mark.parametrize("serialized", [False, True])
def test_nvidias_operation_gives_the_next_batch_whenever_it_runs(reader, serialized):
    given = (
        {"serialized_pipeline": serialize_pipeline(reader())}
        if serialized
        else {"pipeline": reader()}
    )
    options = {"shapes": [(4, 3), (4,)], "dtypes": [tf.float32, tf.int32], "device_id": 0}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        data, labels = DALIIterator()(**given, **options)
        assert (data.shape, labels.shape) == ((4, 3), (4,))
        found = [session.run(labels).tolist() for _ in range(3)]
    pipeline = reader()
    assert found == [pipeline.run()[1].as_array().ravel().tolist() for _ in range(3)]
    with pytest.raises(TypeError, match="use DALIDataset"):
        DALIIterator()(reader(), **options)


def test_nvidias_operation_gives_sparse_tensors_and_refuses_a_wrong_type():
    def run(dtype, sparse):
        rows = [np.int32([[1, 2]]), np.int32([[3, 4], [5, 0]])]
        batches = [rows if sparse else np.int32([1, 2])]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            (output,) = DALIIterator()(from_batches(batches), sparse=[sparse], dtypes=[dtype])
            return session.run(tf.sparse.to_dense(output, -1) if sparse else output).tolist()

    assert run(tf.int32, True) == [[[1, 2], [-1, -1]], [[3, 4], [5, 0]]]
    with pytest.raises(tf.errors.OpError, match="output 0 is .*int32.* but `dtypes`"):
        run(tf.float32, False)
