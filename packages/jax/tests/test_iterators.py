"""NVIDIA's JAX iterator and decorator, on CPU devices."""

import inspect

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from nvidia import dali
from nvidia.dali import fn
from nvidia.dali.plugin import jax as nvidia

import dali_adapters.jax as adapter
from dali_adapters.core import external_source, pipeline_def
from dali_adapters.jax import (
    DALIGenericIterator,
    LastBatchPolicy,
    _adapter,
    _decorator,
    data_iterator,
)
from dali_adapters.jax.clu import DALIGenericPeekableIterator, peekable_data_iterator

DEVICES = jax.devices("cpu")
MESH = Mesh(np.array(DEVICES).reshape(2, 2), ("data", "model"))
NAMED = {"output_map": ["x", "id"], "reader_name": "reader"}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """Sixteen samples: four bytes that hold the sample's number, and that number."""
    root = tmp_path_factory.mktemp("files")
    files = [root / str(number) for number in range(16)]
    for number, file in enumerate(files):
        file.write_bytes(bytes(range(number, number + 4)))

    def read(shard_id=0, num_shards=1, shuffle=False):
        data, label = fn.readers.file(
            files=list(map(str, files)),
            labels=list(range(16)),
            shard_id=shard_id,
            num_shards=num_shards,
            random_shuffle=shuffle,
            pad_last_batch=True,
            name="reader",
        )
        return data, label

    return read


def pipelines(graph, count, batch_size=2):
    define = dali.pipeline_def(graph, batch_size=batch_size, num_threads=1, device_id=None, seed=1)
    return [define(shard_id=shard, num_shards=count) for shard in range(count)]


def ids(batch):
    assert (np.asarray(batch["x"]) == np.asarray(batch["id"]) + np.arange(4)).all()
    return np.asarray(batch["id"])[..., 0].tolist()


@pytest.mark.parametrize("name", ["DALIGenericIterator", "data_iterator"])
def test_the_signatures_are_nvidias(name):
    ours, theirs = (inspect.signature(each) for each in (globals()[name], getattr(nvidia, name)))
    assert list(ours.parameters) == list(theirs.parameters)


@pytest.mark.parametrize("policy", ["FILL", "DROP"])
@pytest.mark.parametrize(("count", "pmap"), [(1, None), (1, True), (2, None)])
def test_the_batches_are_nvidias(graph, count, pmap, policy):
    policy = dali.plugin.base_iterator.LastBatchPolicy[policy]
    options = {"auto_reset": True, "last_batch_policy": policy, "pmap_compatible": pmap, **NAMED}
    ours, theirs = (
        kind(pipelines(graph, count, batch_size=3), **options)
        for kind in (DALIGenericIterator, nvidia.DALIGenericIterator)
    )
    assert len(ours) == len(theirs)
    for _ in range(2):
        assert list(map(ids, ours)) == list(map(ids, theirs))


@pytest.mark.parametrize("spec", [P("data"), P("data", None), P(("data", "model")), P()])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_number_of_pipelines_fills_a_sharding(graph, count, spec):
    sharding = NamedSharding(MESH, spec)
    batch = next(DALIGenericIterator(pipelines(graph, count, 4), sharding=sharding, **NAMED))
    assert batch["x"].sharding == batch["id"].sharding == sharding
    assert ids(batch) == [16 // count * shard + row for shard in range(count) for row in range(4)]


def test_a_model_axis_splits_each_pipelines_columns(graph):
    sharding = NamedSharding(MESH, P("data", "model"))
    create = data_iterator(
        lambda shard_id, num_shards: graph(shard_id, num_shards)[0], ["x"], 16, sharding=sharding
    )
    x = next(create(batch_size=2))["x"]
    assert (x.sharding, x.tolist()) == (sharding, [[0, 1, 2, 3], [8, 9, 10, 11]])


def test_the_decorator_needs_no_gpu(graph):
    create = data_iterator(last_batch_policy=LastBatchPolicy.PARTIAL, **NAMED)(graph)
    batches = list(create(batch_size=10))
    assert isinstance(batches[0]["x"], jax.Array)
    assert list(map(ids, batches)) == [list(range(10)), list(range(10, 16))]


def test_the_decorator_makes_a_pipeline_for_each_part_of_the_rows(graph):
    sharding = NamedSharding(MESH, P("data"))
    batches = list(data_iterator(graph, sharding=sharding, **NAMED)(batch_size=8))
    assert batches[0]["x"].sharding == sharding
    assert list(map(ids, batches)) == [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]]


def test_with_devices_the_batches_suit_pmap(graph):
    batch = next(data_iterator(graph, devices=DEVICES[2:], **NAMED)(batch_size=4))
    assert ids(batch) == [[0, 1], [8, 9]]
    assert [shard.device for shard in batch["x"].addressable_shards] == DEVICES[2:]
    assert jax.pmap(lambda each: each["id"].sum(), devices=DEVICES[2:])(batch).tolist() == [1, 17]


def test_the_decorator_resumes_from_checkpoints(graph):
    create = data_iterator(graph, devices=DEVICES[:2], **NAMED)
    options = {"batch_size": 4, "shuffle": True, "enable_checkpointing": True}
    next(first := create(**options))
    saved = first.checkpoints()
    second = create(checkpoints=saved, **options)
    assert [ids(next(second)) for _ in range(3)] == [ids(next(first)) for _ in range(3)]
    with pytest.raises(ValueError, match="1 checkpoints for 2 pipelines"):
        create(checkpoints=saved[:1], **options)


def from_source(*rows):
    define = pipeline_def(lambda: external_source(lambda: list(rows)), num_threads=1)
    return define(batch_size=len(rows), device_id=None)


def test_an_integer_that_does_not_fit_is_an_error_that_names_the_output():
    with pytest.raises(ValueError, match=r'field "id".*does not fit int32'):
        DALIGenericIterator(from_source(np.array(2**40 + 5)), ["id"])


def test_what_cannot_be_one_array_is_refused(graph):
    sharding = NamedSharding(MESH, P("data"))
    with pytest.raises(ValueError, match='field "x" differs in shape'):
        next(DALIGenericIterator(from_source(np.ones(2), np.ones(4)), ["x"], sharding=sharding))
    with pytest.raises(ValueError, match=r'field "x".*3 rows do not split into 2'):
        next(DALIGenericIterator(from_source(*np.ones((3, 1))), ["x"], sharding=sharding))
    with pytest.raises(ValueError, match="use FILL or DROP"):
        DALIGenericIterator(pipelines(graph, 2), last_batch_policy=LastBatchPolicy.PARTIAL, **NAMED)
    with pytest.raises(ValueError, match="pass only one"):
        data_iterator(sharding=sharding, devices=DEVICES)


def test_the_names_and_private_attributes_are_nvidias(graph):
    assert all(hasattr(adapter, name) for name in nvidia.__all__)
    theirs, ours = (m.DALIGenericIterator(pipelines(graph, 2), **NAMED) for m in (nvidia, adapter))
    next(theirs), next(ours)
    for name in vars(theirs).keys() - {"_pipes"}:
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name


@pytest.mark.parametrize("device", [None, "gpu"])
def test_a_jax_function_runs_in_a_pipeline_without_a_gpu(graph, device):
    @data_iterator(**NAMED)
    def doubled():
        data, label = graph()
        return adapter.fn.jax_function(device=device)(lambda x: x * 2)(data.gpu()), label

    assert next(doubled(batch_size=2))["x"].tolist() == [[0, 2, 4, 6], [2, 4, 6, 8]]


def test_a_peekable_iterator_shows_each_batch_its_spec_and_its_padding(graph):
    rows = NamedSharding(MESH, P("data"))
    steps = peekable_data_iterator(graph, **NAMED, sharding=rows)(batch_size=6)
    assert isinstance(steps, DALIGenericPeekableIterator)
    assert steps.element_spec["x"] == jax.ShapeDtypeStruct((6, 4), np.uint8)
    real = []
    for _ in range(len(steps)):
        got = ids(steps.peek_async().result())
        assert got == ids(steps.peek()) == ids(next(steps))
        real += np.array(got)[np.asarray(steps.is_nonpadding)].tolist()
    assert sorted(real) == list(range(16)) and steps.is_nonpadding.sharding == rows


def test_a_peek_at_the_end_of_an_epoch_resets_under_auto_reset(graph):
    steps = peekable_data_iterator(graph, **NAMED, auto_reset=True)(batch_size=8)
    for _ in range(2):
        assert ids(steps.peek()) + ids(next(steps)) + ids(next(steps)) == [*range(8), *range(16)]
        with pytest.raises(StopIteration):
            steps.peek()


def test_a_peekable_iterator_refuses_a_batch_of_another_shape():
    batches = [np.zeros((2, 1), np.int32), np.zeros((2, 3), np.int32)]
    pipe = pipeline_def(lambda: external_source(batches), batch_size=2, num_threads=1)()
    with pytest.raises(ValueError, match="needs one shape and type"):
        list(DALIGenericPeekableIterator(pipe, ["x"]))


def test_under_a_sharding_the_decorator_gives_each_gpu_its_own_pipeline(monkeypatch):
    monkeypatch.setattr(_decorator, "first_gpu", lambda devices: devices[0].id)
    shards = _decorator._shards(NamedSharding(MESH, P(("data", "model"))), None, {"batch_size": 8})
    assert [(s["shard_id"], s["device_id"]) for s in shards] == [(n, n) for n in range(4)]


@pytest.mark.parametrize(("default_gpu", "is_committed"), [(1, False), (0, True)])
def test_only_a_batch_on_another_gpu_than_the_default_is_committed(
    graph, monkeypatch, default_gpu, is_committed
):
    monkeypatch.setattr(_adapter.JaxAdapter, "gpu_of", lambda *_: 1)
    monkeypatch.setattr(_adapter.JaxAdapter, "current_gpu", lambda _: default_gpu)
    assert next(DALIGenericIterator(pipelines(graph, 1), **NAMED))["x"].committed == is_committed
