import copy
import math
import pickle
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from dali_adapters import core
from dali_adapters.core._dali import availability
from dali_adapters.core._loader import engine
from dali_adapters.core.adapter import BaseLoader, get_adapter
from dali_adapters.tf import Loader


def ids(batches):
    return [np.asarray(batch).tolist() for batch in batches]


def numpy_epochs(count, source, **options):
    loader = core.Loader(source, **options)
    return [batch for _ in range(count) for batch in ids(loader)]


def test_default_arguments_give_a_dataset_of_known_cardinality():
    dataset = Loader(range(10), batch_size=4).dataset()
    assert isinstance(dataset, tf.data.Dataset)
    assert dataset.element_spec == tf.TensorSpec([None], tf.int64)
    assert len(dataset) == len(dataset.map(lambda x: x + 1)) == 3
    assert ids(dataset) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_each_pass_is_the_next_epoch_and_spare_iterators_use_up_none():
    options = {"batch_size": 4, "shuffle": True, "seed": 1}
    dataset = Loader(range(10), **options).dataset().prefetch(2)
    spare = iter(dataset)
    assert ids(dataset.repeat(2)) + ids(spare) == numpy_epochs(3, range(10), **options)


def test_a_pass_after_an_abandoned_one_is_whole():
    dataset = Loader(range(12), batch_size=4).dataset()
    assert ids(dataset.take(1)) == [[0, 1, 2, 3]]
    assert np.ravel(ids(dataset)).tolist() == list(range(12))


def test_inferring_the_spec_takes_nothing_from_a_one_shot_stream():
    dataset = Loader(iter(range(100)), batch_size=10).dataset()
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY
    assert np.ravel(ids(dataset)).tolist() == list(range(100))
    with pytest.raises(tf.errors.OpError, match="one-shot"):
        list(dataset)


def test_the_state_counts_what_a_loop_took_and_resumes_in_mid_epoch():
    options = {"batch_size": 4, "shuffle": True}
    loader, resumed = Loader(range(22), **options), Loader(range(22), **options)
    iterator = iter(loader.dataset().map(lambda x: x))
    seen = ids([next(iterator), next(iterator)])
    dataset = resumed.dataset()
    resumed.load_state_dict(loader.state_dict())
    assert seen + ids(dataset.repeat(2)) == numpy_epochs(2, range(22), **options)


def test_a_batch_of_bad_samples_only_shortens_the_pass():
    loader = Loader(range(6), read=lambda i: 6 // (i // 2 - 1), batch_size=2, max_errors=2)
    assert ids(loader.dataset()) == [[-6, -6], [6, 6]]


def test_a_late_bad_sample_is_an_error_and_not_the_end():
    dataset = Loader(range(60), read=lambda i: 1 // (i - 50), batch_size=4).dataset()
    with pytest.raises(tf.errors.OpError, match="sample 50 failed with ZeroDivisionError"):
        list(dataset)


def test_an_epoch_that_outgrows_the_cardinality_is_an_error():
    loader = Loader(range(9), batch_size=2, sampler=lambda epoch: range(4 + epoch))
    dataset = loader.dataset()
    assert ids(dataset) == [[0, 1], [2, 3]]
    with pytest.raises(tf.errors.OpError, match="more than the 2 batches"):
        list(dataset)
    loader.set_epoch(1)
    assert ids(loader.dataset()) == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"last_batch": "pad"}, 4),
        ({"last_batch": "drop"}, 4),
        ({"last_batch": "drop", "max_errors": 1}, None),
        ({}, None),
    ],
)
def test_the_batch_axis_is_static_only_where_every_batch_is_full(options, rows):
    dataset = Loader([np.zeros(3, np.uint8)] * 50, batch_size=4, **options).dataset()
    assert dataset.element_spec == tf.TensorSpec([rows, 3], tf.uint8)


class Pair(NamedTuple):
    name: Any
    words: Any


@dataclass
class Record:
    pair: Pair
    number: Any


def test_structure_text_and_info_arrive():
    samples = [Record(Pair(f"n{i}", ["w"] * i), (i, 0.5)) for i in range(3)]
    [(batch, info)] = Loader(samples, batch_size=4, last_batch="pad", with_info=True).dataset()
    assert type(batch["pair"]) is Pair
    assert batch["pair"].name.numpy().tolist()[:3] == [b"n0", b"n1", b"n2"]
    assert batch["pair"].words.to_list()[:3] == [[], [b"w"], [b"w", b"w"]]
    assert ids(batch["number"]) == [[0, 1, 2, 2], [0.5] * 4]
    assert ids(info) == [[True, True, True, False], [0, 1, 2, -1], 0]


def test_a_field_that_no_tensor_can_hold_is_named():
    with pytest.raises(TypeError, match='field "a.b" cannot be part.*NoneType'):
        Loader([{"a": {"b": None}}], batch_size=1).dataset()


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize(
    ("shapes", "declared"),
    [
        ([(2, 4), (2, 4), (0, 4), (0, 4), (3, 4), (1, 4)], [None, None, 4]),
        ([(2, 3, 3), (4, 1, 3), (1, 1, 3)], [None, None, None, 3]),
        ([(3, 2, 5), (3, 4, 1), (3, 0, 1)], [None, None, None, None]),
    ],
)
def test_rows_that_differ_are_ragged_in_every_batch(shapes, declared, batch_size):
    rows = [np.arange(math.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes]
    dataset = Loader(rows, batch_size=batch_size).dataset()
    assert isinstance(dataset.element_spec, tf.RaggedTensorSpec)
    assert dataset.element_spec.shape.as_list() == declared
    assert [row for batch in dataset for row in batch.to_list()] == ids(rows)


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ([[1, 2]], [[1, 2], [3, 4]]),
        ([], [[1, 2]]),
        ([], ["a"]),
        (1, 0.5),
    ],
    ids=["longer", "first boxes", "first words", "float"],
)
def test_a_field_that_changes_late_gives_a_remedy_that_works(early, late):
    samples = [{"t": {"x": early}}] * 41 + [{"t": {"x": late}}]
    with pytest.raises(tf.errors.OpError, match='field "t.x" is') as caught:
        list(Loader(samples, batch_size=2).dataset())
    specs = eval(re.search(r"dataset\(specs=(\{.*\})\)", caught.value.message)[1])
    *_, last = Loader(samples, batch_size=2).dataset(specs=specs)
    found = last["t"]["x"]
    rows = found.to_list() if isinstance(found, tf.RaggedTensor) else found.numpy().tolist()
    assert rows == [early, [b"a"] if late == ["a"] else late]


def test_a_declared_type_never_changes_a_value():
    specs = {"": tf.TensorSpec([None], tf.int32)}
    iterator = iter(Loader([1, 2**40], batch_size=1).dataset(specs=specs))
    assert next(iterator).dtype == tf.int32
    with pytest.raises(tf.errors.OpError, match="the value is int64"):
        next(iterator)


def test_wrong_specs_are_refused():
    loader = Loader([{"x": 1}], batch_size=1)
    with pytest.raises(ValueError, match=r'names field "y", but a batch has the fields \[.x.\]'):
        loader.dataset(specs={"y": tf.TensorSpec([None])})
    with pytest.raises(TypeError, match="pass a tf.TensorSpec"):
        loader.dataset(specs={"x": tf.int64})


def test_padding_to_the_longest_row_leaves_that_axis_open():
    samples = [{"w": [1]}] * 41 + [{"w": [1, 2]}]
    dataset = Loader(samples, batch_size=2, pad={"w": None}).dataset()
    assert dataset.element_spec["w"].values == tf.TensorSpec([None, None], tf.int64)
    assert ids(list(dataset)[-1]["w"]) == [[[1, 0], [1, 2]], [1, 2]]


def test_a_dense_graph_output_reaches_the_dataset_without_a_copy():
    made = []

    def after(batch):
        made.append(batch)  # The conformance suite shows that this is DALI's own memory.
        return batch

    rows = [np.full(4096, row, np.float32) for row in range(4)]
    [batch] = Loader(rows, graph=lambda x: x + 1, after=after, batch_size=4).dataset()
    np.testing.assert_array_equal(batch, np.stack(rows) + 1)
    assert np.asarray(batch).ctypes.data == np.asarray(made[-1]).ctypes.data


def test_a_dataset_is_iterated_and_made_inside_tf_function():
    loader = Loader(range(10), batch_size=4, after=lambda x: x * 2)

    @tf.function
    def total(dataset=None):
        result = tf.constant(0, tf.int64)
        for batch in loader.dataset() if dataset is None else dataset:
            result += tf.reduce_sum(batch)
        return result

    assert ids([total(loader.dataset()), total(), total()]) == [90, 90, 90]
    assert loader.state_dict()["epoch"] == 3


@pytest.fixture(scope="module")
def pickles(tmp_path_factory):
    root = tmp_path_factory.mktemp("pickles")
    paths = [(root / f"x{i}.pkl", root / f"y{i}.pkl") for i in range(10_000)]
    for i, (x, y) in enumerate(paths):
        x.write_bytes(pickle.dumps(np.int32([10_000 + i])))
        y.write_bytes(pickle.dumps(np.int32([20_000 + i])))
    return paths


@pytest.mark.parametrize("shuffle", [True, 1000])
def test_ten_thousand_pickled_pairs_run_twice_through_a_v1_session(pickles, shuffle):
    def read(paths):
        x, y = (pickle.loads(path.read_bytes()) for path in paths)
        return {"x": x}, y

    steps = []
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        loader = Loader(pickles, read=read, batch_size=7, shuffle=shuffle, seed=777, workers=0)
        step = tf.compat.v1.data.make_one_shot_iterator(loader.dataset().repeat(2)).get_next()
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                steps.append(session.run(step))
    assert [len(y) for _, y in steps] == ([7] * 1428 + [4]) * 2
    xs = np.concatenate([features["x"] for features, _ in steps])
    np.testing.assert_array_equal(xs + 10_000, np.concatenate([y for _, y in steps]), strict=True)
    first, second = xs.reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(10_000, 20_000))
    assert sorted(first) != first != second


class Chosen(Exception):
    pass


def test_beside_a_gpu_a_dataset_is_made_on_the_cpu_unless_the_gpu_is_asked_for(monkeypatch):
    start = engine.Engine.__init__

    def only_on_the_cpu(self, setup, *args, **kwargs):
        if setup.gpu is not None:
            raise Chosen
        start(self, setup, *args, **kwargs)

    monkeypatch.setattr(engine.Engine, "__init__", only_on_the_cpu)
    monkeypatch.setattr(get_adapter("tf"), "current_gpu", lambda: 0)
    monkeypatch.setattr(availability, "has_driver", lambda: True)
    monkeypatch.setattr(availability, "gpu_count", lambda: 1)
    options = {"batch_size": 2, "graph": lambda x: x.gpu() + 1}
    loader = Loader(range(4), **options)
    assert ids(loader.dataset()) == [[1, 2], [3, 4]]
    with pytest.raises(Chosen):
        next(iter(loader))
    with pytest.raises(Chosen):
        Loader(range(4), device="cuda", **options).dataset()


@pytest.mark.parametrize(
    ("error", "has_remedy"),
    [
        (MemoryError("Can't allocate 16777216 bytes on device 0."), True),
        (RuntimeError("CUDA runtime API error cudaErrorMemoryAllocation (2): out of memory"), True),
        (MemoryError("Can't allocate 16777216 bytes on host."), False),
    ],
)
def test_running_out_of_gpu_memory_names_the_remedy(monkeypatch, error, has_remedy):
    def fail(*_):
        raise copy.copy(error)

    monkeypatch.setattr(BaseLoader, "_delivery", fail)
    for use in (list, Loader.dataset):
        with pytest.raises(type(error), match=re.escape(str(error))) as caught:
            use(Loader(range(4), batch_size=2))
        assert ("TF_FORCE_GPU_ALLOW_GROWTH=true" in str(caught.value)) == has_remedy
